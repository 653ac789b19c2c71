package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
)

const (
	// drainTime is how long open connections may still bring requests after the listener has closed.
	drainTime = 500 * time.Millisecond
	// shutdownTimeout is longer than any call.
	shutdownTimeout = readTimeout + 10*time.Second
)

// Serve answers on listener until ctx ends. Then it refuses new connections,
// finishes the running calls, and ends each listen stream with its closing result.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	// The idle timeout outlasts a proxy's, so that the proxy is the one to close.
	web := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	stopped := make(chan error, 1)
	go func() { stopped <- web.Serve(listener) }()
	for {
		select {
		case <-s.config.Changes:
			s.registerAndNotify()
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return s.shutDown(web, listener)
		}
	}
}

// shutDown does not start with web.Shutdown, because that closes idle connections on which
// a proxy may just be sending, and a proxy does not retry a POST that it has sent. It does
// retry when a connection is refused. So the listener closes first, and for drainTime each
// response carries "Connection: close".
func (s *Server) shutDown(web *http.Server, listener net.Listener) error {
	err := listener.Close()
	s.draining.Store(true)
	s.endListens()
	time.Sleep(drainTime)
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	return errors.Join(err, web.Shutdown(ctx))
}

// Package server serves a library over MCP, to modern and legacy clients on one
// endpoint. It keeps nothing between requests, so any replica answers any of them.
// A mistake that a model can correct is a result with isError, which the model gets to
// read. Other failures are JSON-RPC errors. The server keeps running when its library is missing.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

const (
	listTTL   = 30 * time.Second // short, because the lists change when the library goes or comes back
	keepAlive = 15 * time.Second
	// readTimeout bounds a call's time in the library, including its wait for a database connection.
	readTimeout = 20 * time.Second
)

const instructions = "A library of classical Arabic books. Find a passage with search_library, then read its chapter with " +
	"shamela_get_book_section or the pages around it with shamela_get_pages_range. shamela_get_toc lists a book's contents. " +
	"Quote a passage's citation as it is. Where it gives a range of pages or no page, do not choose one, and never cite a page_id."

// Reader is a library.Library or a library.Follower.
type Reader interface {
	Read(ctx context.Context, read func(library.View) error) error
}

// Config is what a Server needs.
type Config struct {
	Library      Reader
	Changes      <-chan struct{} // receives when the library has changed; may be nil
	CursorSecret []byte          // the same on every replica
	Version      string
	Log          *slog.Logger
}

// Server answers /mcp and /healthz.
type Server struct {
	config   Config
	sdk      *mcp.Server
	routes   *http.ServeMux
	tools    []tool
	draining atomic.Bool

	listening  context.Context // ends at shutdown, which ends the listen streams
	endListens context.CancelFunc
}

// New makes a server.
func New(config Config) *Server {
	s := &Server{config: config, routes: http.NewServeMux(), tools: tools()}
	s.listening, s.endListens = context.WithCancel(context.Background())
	s.sdk = mcp.NewServer(&mcp.Implementation{Name: "toolserver", Title: "Arabic library", Version: config.Version}, &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{
			Tools:     &mcp.ToolCapabilities{ListChanged: true},
			Resources: &mcp.ResourceCapabilities{ListChanged: true},
		},
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { *c = cacheable },
	})
	s.registerAndNotify()
	s.sdk.AddReceivingMiddleware(s.route)
	s.routes.Handle("/mcp", precheck(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.sdk },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, StreamKeepAlive: keepAlive})))
	s.routes.HandleFunc("GET /healthz", s.health)
	return s
}

var (
	cacheable    = mcp.Cacheable{TTLMs: int(listTTL.Milliseconds()), CacheScope: "public"}
	notCacheable = mcp.Cacheable{TTLMs: 0, CacheScope: "private"}
)

// registerAndNotify registers the tools and the books' template. Doing so again makes the
// SDK tell the listen streams that both lists have changed.
func (s *Server) registerAndNotify() {
	for _, t := range s.tools {
		s.sdk.AddTool(t.describe(), s.handler(t))
	}
	s.sdk.AddResourceTemplate(bookTemplate, s.readBook)
}

// route takes over the requests for which the SDK's own answer is not the one that this server needs.
func (s *Server) route(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(httpContext(ctx), cancel)()

		switch request := request.(type) {
		case *mcp.SubscriptionsListenRequest:
			// When its context is cancelled, the SDK's handler sends the stream's closing result.
			// Closing the session instead would end the stream without that result.
			defer context.AfterFunc(s.listening, cancel)()
		case *mcp.ListResourcesRequest:
			return s.listBooks(ctx, request)
		case *mcp.ListToolsRequest:
			if !s.reachable(ctx) {
				return &mcp.ListToolsResult{Tools: []*mcp.Tool{}, Cacheable: notCacheable}, nil
			}
		case *mcp.CallToolRequest:
			if err := s.checkToolName(request); err != nil {
				return nil, err
			}
		}
		return next(ctx, method, request)
	}
}

func (s *Server) read(ctx context.Context, read func(context.Context, library.View) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return s.config.Library.Read(ctx, func(v library.View) error { return read(ctx, v) })
}

func (s *Server) reachable(ctx context.Context) bool {
	return !errors.Is(s.read(ctx, func(context.Context, library.View) error { return nil }), library.ErrUnreachable)
}

// health is 200 without the library too. A proxy that took the replica out would
// replace the message about the outage with a bare 502.
func (s *Server) health(w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write([]byte("ok\n"))
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	s.routes.ServeHTTP(w, r)
}

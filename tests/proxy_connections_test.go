package tests

import (
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// link is one kind of connection from the proxy to a server, with a server and a gate of its own.
type link struct {
	*harness.Caddy
	server *httptest.Server
	// call is a tool call that the proxy sends over this kind of connection.
	call harness.Request

	opened, closed atomic.Int64 // connections, as the server counts them
	handler        atomic.Pointer[http.HandlerFunc]
	seen           sync.Map // the X-Call header of each request
}

type linkKind struct {
	tls, http2, unix bool
	// padding makes the call too large for mcp_proxy's own connection pool.
	padding int
}

var linkKinds = map[string]linkKind{
	"HTTP":                {},
	"HTTP, large request": {padding: 100_000},
	"Unix socket":         {unix: true},
	"TLS":                 {tls: true},
	"TLS and HTTP2":       {tls: true, http2: true},
	"HTTP2 without TLS":   {http2: true},
}

func startLink(t *testing.T, kind linkKind) *link {
	t.Helper()
	l := &link{call: anyCall.Replace("{", "{"+strings.Repeat(" ", kind.padding))}
	l.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := l.seen.LoadOrStore(r.Header.Get("X-Call"), true); again {
			t.Error("a call was sent twice")
		}
		if (r.ProtoMajor == 2) != kind.http2 {
			t.Errorf("the call came over %s", r.Proto)
		}
		(*l.handler.Load())(w, r)
	}))
	l.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			l.opened.Add(1)
		case http.StateClosed, http.StateHijacked:
			l.closed.Add(1)
		}
	}
	address, caFile := kind.start(t, l.server)
	t.Cleanup(func() {
		l.server.CloseClientConnections()
		l.server.Close()
	})
	proxy := "mcp_proxy " + address
	if harness.UsesReverseProxy() {
		proxy = "reverse_proxy " + address
	}
	if kind.tls && harness.UsesReverseProxy() {
		proxy += " {\ntransport http {\ntls_trust_pool file " + caFile + "\n}\n}"
	} else if kind.tls {
		proxy += " {\nca " + caFile + "\n}"
	}
	l.Caddy = harness.StartCaddy(t, harness.Config{Site: "mcp_gate {\ntier anonymous {\nlimit 100/1h\n}\n}\n" + proxy})
	return l
}

func (kind linkKind) start(t *testing.T, server *httptest.Server) (address, caFile string) {
	t.Helper()
	switch {
	case kind.tls:
		server.EnableHTTP2 = kind.http2
		server.StartTLS()
		return server.URL, harness.WriteFile(t, "ca.pem", certificateOf(server))
	case kind.http2:
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		return "h2c://" + server.Listener.Addr().String(), ""
	case kind.unix:
		dir, err := os.MkdirTemp("", "mcp") //nolint:usetesting // The path of t.TempDir may be too long for a socket.
		harness.Must(t, err)
		t.Cleanup(func() { os.RemoveAll(dir) })
		server.Listener.Close()
		server.Listener, err = net.Listen("unix", filepath.Join(dir, "mcp.sock"))
		harness.Must(t, err)
		server.Start()
		return "unix/" + server.Listener.Addr().String(), ""
	}
	server.Start()
	return server.Listener.Addr().String(), ""
}

func certificateOf(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// handle has the server read each request's body and then run handler.
func (l *link) handle(handler http.HandlerFunc) {
	l.handleUnread(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err != nil || string(body) != l.call.Body {
			http.Error(w, "the body did not arrive as it was sent", http.StatusBadRequest)
			return
		}
		handler(w, r)
	})
}

func (l *link) handleUnread(handler http.HandlerFunc) { l.handler.Store(&handler) }

// next returns the call, marked so that the server notices if it comes twice, from a caller who has spent nothing.
func (l *link) next() harness.Request {
	return l.call.With("X-Call", rand.Text()).From(harness.NewIP())
}

func (l *link) wantWorking(t *testing.T) {
	t.Helper()
	l.handle(harness.Answer("{}"))
	l.Send(t, l.next()).WantOK(t)
}

// TestProxyConnections puts every kind of connection through everything that a server or a client may do to it.
func TestProxyConnections(t *testing.T) {
	t.Parallel()
	for name, kind := range linkKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := startLink(t, kind)
			for _, c := range []struct {
				name string
				run  func(*testing.T)
			}{
				{"calls share a connection", l.testReuse},
				{"simultaneous calls get their own answers", l.testSimultaneousCalls},
				{"interim responses", l.testInterimResponses},
				{"events come one by one", l.testEvents},
				{"the server dies before its answer", l.testNoAnswer},
				{"the answer breaks off", l.testBrokenAnswer},
				{"the client hangs up", l.testHangUp},
			} {
				t.Run(c.name, c.run)
				l.wantWorking(t)
			}
			// reverse_proxy may answer the first two with 502, as net/http's races fall, and keeps idle connections for minutes.
			if !harness.UsesReverseProxy() {
				t.Run("the server answers before it has read a large body", l.testEarlyAnswer)
				t.Run("the server closes idle connections", func(t *testing.T) { l.testIdleClose(t, kind) })
				t.Run("nothing is left", l.testNothingIsLeft)
			}
			t.Run("the server is down", l.testDown)
		})
	}
}

func (l *link) testReuse(t *testing.T) {
	const calls = 20
	for range calls {
		l.wantWorking(t)
	}
	// A client can have its answer, and send again, just before the proxy has put the connection back.
	if opened := l.opened.Load(); opened > calls/2 {
		t.Errorf("%d calls opened %d connections", calls, opened)
	}
}

func (l *link) testSimultaneousCalls(t *testing.T) {
	answerTo := func(header http.Header) string { return strings.Repeat(header.Get("X-Call"), 5000) }
	l.handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, answerTo(r.Header)) })
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 5 {
				call := l.next()
				if response, err := l.Try(call); err != nil || response.Body != answerTo(call.Header) {
					t.Errorf("got %v and %.200s", err, response)
				}
			}
		})
	}
	callers.Wait()
}

func (l *link) testInterimResponses(t *testing.T) {
	l.handle(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusProcessing)
		w.WriteHeader(http.StatusEarlyHints)
		harness.Answer("{}")(w, r)
	})
	wantQuota(t, l.Send(t, l.next()).WantOK(t), 100, 99)
}

func (l *link) testEvents(t *testing.T) {
	events := make(chan string)
	defer close(events)
	l.handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		for data := range events {
			harness.SendEvent(w, data)
		}
	})
	stream := l.Open(t, l.next())
	// With its framing, the second event fills the buffer of an idle stream exactly.
	for _, size := range []int{1, 1024 - len("event: message\ndata: \n\n"), 300_000, 2} {
		data := strings.Repeat("x", size)
		events <- data
		if got := stream.Next(t); got != data {
			t.Errorf("sent an event of %d bytes, and got one of %d", size, len(got))
		}
	}
}

func (l *link) testNoAnswer(t *testing.T) {
	for _, header := range []string{"X-Other", "Idempotency-Key"} {
		if header == "Idempotency-Key" && harness.UsesReverseProxy() {
			continue // whether such a call is repeated is then up to Caddy
		}
		l.wantWorking(t) // net/http repeats a request only on a connection that was used before
		l.handle(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		response := l.Send(t, l.next().With(header, "1")).WantRefusal(t, 502, "upstream_unavailable")
		harness.WantContains(t, response.Message, "may have run")
		wantQuota(t, response, 100, 99)
	}
}

func (l *link) testBrokenAnswer(t *testing.T) {
	for _, length := range [][]string{nil, {"100000"}} {
		l.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header()["Content-Length"] = length
			fmt.Fprint(w, `{"jsonrpc":"2.0",`+strings.Repeat(" ", 50_000))
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		if response, err := l.Try(l.next()); err == nil && response.Reason != "upstream_unavailable" {
			t.Errorf("a part of an answer passed for the whole: %.200s", response)
		}
	}
}

func (l *link) testHangUp(t *testing.T) {
	for _, midStream := range []bool{false, true} {
		var reached, cancelled atomic.Bool
		l.handle(func(w http.ResponseWriter, r *http.Request) {
			if midStream {
				harness.SendEvent(w, "progress")
			}
			reached.Store(true)
			<-r.Context().Done()
			cancelled.Store(true)
		})
		var hangUp func()
		if midStream {
			stream := l.Open(t, l.next())
			stream.Next(t)
			hangUp = stream.Close
		} else {
			hangUp = l.Begin(t, l.next()).HangUp
		}
		harness.Eventually(t, "the call to reach the server", reached.Load)
		hangUp()
		harness.Eventually(t, "the server to learn of the hang-up", cancelled.Load)
	}
}

func (l *link) testEarlyAnswer(t *testing.T) {
	for _, size := range []int{30_000, 3 << 20} {
		l.handleUnread(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "too large for me", http.StatusRequestEntityTooLarge)
		})
		response := l.Send(t, l.next().Replace("{", "{"+strings.Repeat(" ", size)))
		harness.WantContains(t, response.WantStatus(t, 413).Body, "too large for me")
		l.wantWorking(t)
	}
}

func (l *link) testIdleClose(t *testing.T, kind linkKind) {
	usesOwnPool := !kind.tls && !kind.http2 && kind.padding == 0
	for range 5 {
		l.wantWorking(t)
		l.server.CloseClientConnections()
		// The pool looks at a connection before it writes. net/http notices a close on a goroutine of its own.
		if !usesOwnPool {
			l.waitForNoClientGoroutine(t)
		}
	}
	l.wantWorking(t)
}

var clientGoroutine = regexp.MustCompile(`mcpgate/internal/upstream|net/http\.\(\*(persistConn|http2ClientConn)\)`)

func (l *link) waitForNoClientGoroutine(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the proxy's goroutines to end", func() bool {
		stacks := l.Admin.Send(t, harness.HTTP(http.MethodGet, "/debug/pprof/goroutine?debug=1")).WantStatus(t, 200)
		return !clientGoroutine.MatchString(stacks.Body)
	})
}

func (l *link) testNothingIsLeft(t *testing.T) {
	harness.Eventually(t, "the proxy to close its idle connections", func() bool { return l.closed.Load() == l.opened.Load() })
	l.waitForNoClientGoroutine(t)
}

func (l *link) testDown(t *testing.T) {
	l.server.Close()
	l.waitForNoClientGoroutine(t)
	response := l.Send(t, l.next()).WantRefusal(t, 502, "upstream_unavailable")
	harness.WantContains(t, response.Message, "did not run")
	wantQuota(t, response, 100, 100)
}

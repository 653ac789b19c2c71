package server

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
	"github.com/caddy-mcpgate/mcpgate/toolserver/sample"
)

type readerFunc func(context.Context, func(library.View) error) error

func (f readerFunc) Read(ctx context.Context, read func(library.View) error) error {
	return f(ctx, read)
}

func failing(err error) Reader {
	return readerFunc(func(context.Context, func(library.View) error) error { return err })
}

func sampleLibrary(t *testing.T) *library.Library {
	t.Helper()
	l, err := sample.Open(t.Context())
	harness.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func newServer(books Reader, secret string) *Server {
	return New(Config{Library: books, CursorSecret: []byte(secret), Version: "test", Log: slog.New(slog.DiscardHandler)})
}

func listen(t *testing.T, s *Server) harness.Endpoint {
	web := httptest.NewServer(s)
	t.Cleanup(web.Close)
	return harness.At(web.Listener.Addr().String())
}

func start(t *testing.T, books Reader) harness.Endpoint { return listen(t, newServer(books, "secret")) }

func wantError(t *testing.T, r harness.Response, status, code int, message ...string) {
	t.Helper()
	if r.Status != status || r.Code != code {
		t.Errorf("want %d / %d, got %s", status, code, r)
	}
	harness.WantContains(t, r.Message, message...)
}

var searchCall = `{"query":"طلب العلم","scope":"lugha"}`

type list struct {
	Tools      []json.RawMessage
	Resources  []struct{ URI, Name string }
	NextCursor string
	TTLMs      *int
	CacheScope string
}

func TestFailures(t *testing.T) {
	working, gone := start(t, sampleLibrary(t)), start(t, failing(library.ErrUnreachable))
	broken := start(t, failing(errors.New("disk I/O error")))
	for era, want := range map[harness.Era]struct {
		notFound, unknownToolStatus, unknownToolCode int
		unreadID                                     string
	}{
		harness.Legacy: {200, 200, -32601, "null"},
		harness.Modern: {404, 400, -32602, ""},
	} {
		t.Run(string(era), func(t *testing.T) {
			call := era.Call("search_library", searchCall)
			wantError(t, gone.Send(t, call), want.notFound, -32601, "temporarily unreachable")
			wantError(t, gone.Send(t, era.Call("shamela_get_toc", `{"depth":0}`)), want.notFound, -32601, "temporarily unreachable")
			if result := broken.Send(t, call).Tool(t); !result.IsError || result.Text() != failedMessage {
				t.Errorf("a failure in mid-call gave %+v", result)
			}
			for _, server := range []harness.Endpoint{working, gone} {
				wantError(t, server.Send(t, era.Call("search", `{}`)), want.unknownToolStatus, want.unknownToolCode, `"search"`, "search_library")
			}
			wantError(t, working.Send(t, era.Request("tools/dance", "")), want.notFound, -32601, "tools/dance")

			for body, code := range map[string]int{
				"": -32700, "{": -32700, call.Body + "x": -32700,
				"[" + call.Body + "]": -32600, "[]": -32600, "7": -32600, "null": -32600, "{}": -32600, `{"jsonrpc":"2.0","id":{},"method":"ping"}`: -32600,
			} {
				bad := call
				bad.Body = body
				r := working.Send(t, bad)
				wantError(t, r, 400, code)
				if r.ID != want.unreadID {
					t.Errorf("%q: the id is %q", body, r.ID)
				}
			}
			for _, bad := range []harness.Request{call.Replace(`"2.0"`, `"1.0"`), call.Replace(`"method"`, `"Method"`)} {
				r := working.Send(t, bad)
				wantError(t, r, 400, -32600)
				if r.ID != "1" {
					t.Errorf("the id is %q", r.ID)
				}
			}
			wantError(t, working.Send(t, call.Replace("طلب", strings.Repeat(" ", 4<<20))), 413, -32600)

			for _, method := range []string{"tools/list", "resources/list"} {
				r := gone.Send(t, era.Request(method, "")).WantOK(t)
				harness.WantContains(t, string(r.Result), `":[]`, `"ttlMs":0`, `"cacheScope":"private"`)
			}
		})
	}
	gone.Send(t, harness.HTTP(http.MethodGet, "/healthz")).WantStatus(t, 200)
	harness.WantContains(t, gone.Send(t, harness.Modern.Request("server/discover", "")).WantOK(t).Body,
		`"2026-07-28"`, `"2025-11-25"`, `"tools":{"listChanged":true}`, `"resources":{"listChanged":true}`)
}

func TestAMissingIDOrParamsIsAJSONRPCError(t *testing.T) {
	server := start(t, sampleLibrary(t))
	for _, era := range harness.Eras {
		for members, message := range map[string]string{
			`"id":null,"method":"tools/list"`:   "needs an id",
			`"method":"tools/call","params":{}`: "needs an id",
			`"id":1,"method":"tools/call"`:      "tools/call needs params",
			`"id":1,"method":"resources/read"`:  "resources/read needs params",
			`"id":1,"method":"initialize"`:      "initialize needs params",
		} {
			bad := era.Request("tools/list", "")
			bad.Body = `{"jsonrpc":"2.0",` + members + `}`
			wantError(t, server.Send(t, bad), 400, -32600, message)
		}
	}
	wantError(t, server.Send(t, harness.Modern.Request("notifications/cancelled", "")), 400, -32600, "no id")
}

func TestThereAreNoSessions(t *testing.T) {
	server := start(t, sampleLibrary(t))
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		server.Send(t, harness.HTTP(method, "/mcp").With("Accept", "text/event-stream")).WantStatus(t, 405).WantHeader(t, "Allow", "POST")
	}
	initialize := harness.Legacy.Request("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t","version":"1"}}`)
	server.Send(t, initialize).WantOK(t).WantHeader(t, "Mcp-Session-Id")
	server.Send(t, harness.Legacy.Request("notifications/initialized", "").ID("")).WantStatus(t, 202)
	for _, era := range harness.Eras {
		server.Send(t, era.Call("search_library", searchCall).With("Mcp-Session-Id", "old").With("Last-Event-ID", "7")).WantOK(t).WantHeader(t, "Mcp-Session-Id")
	}
}

func TestListsMayBeCached(t *testing.T) {
	server := start(t, sampleLibrary(t))
	for _, method := range []string{"server/discover", "tools/list", "resources/list", "resources/templates/list"} {
		got := harness.Decode[list](t, server.Send(t, harness.Modern.Request(method, "")).WantOK(t).Result)
		if got.TTLMs == nil || *got.TTLMs <= 0 || got.CacheScope != "public" {
			t.Errorf("%s: %+v", method, got)
		}
	}
}

func TestWrongHeadersGetJSONRPCErrors(t *testing.T) {
	server := start(t, sampleLibrary(t))
	for _, version := range []string{"2026-01-01", "1999-01-01", "2099-01-01", "latest"} {
		for _, request := range []harness.Request{
			harness.Legacy.Request("tools/list", ""), harness.Modern.Request("tools/list", "").Replace("2026-07-28", version),
		} {
			r := server.Send(t, request.With(versionHeader, version))
			wantError(t, r, 400, -32022)
			harness.WantContains(t, r.Body, `"supported":["2026-07-28"`, `"requested":"`+version+`"`, `"id":1`)
		}
	}
	for _, era := range harness.Eras {
		request := era.Request("tools/list", "")
		wantError(t, server.Send(t, request.With("Accept", "")), 400, -32600, "Accept")
		wantError(t, server.Send(t, request.With("Content-Type", "application/x-www-form-urlencoded")), 415, -32600, "application/json")
		server.Send(t, era.Request("notifications/dance", "").ID("")).WantStatus(t, 202)
	}
}

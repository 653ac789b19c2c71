package tests

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

func wantCodeAndID(t *testing.T, r harness.Response, code int, id string) {
	t.Helper()
	if r.Code != code || r.ID != id || !strings.Contains(r.Body, `"jsonrpc":"2.0"`) {
		t.Errorf("want a JSON-RPC error %d with the id %q, got %s", code, id, r)
	}
}

// unreadID is how each era writes an id that could not be read.
var unreadID = map[harness.Era]string{harness.Modern: "", harness.Legacy: "null"}

func TestErrorTable(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, `
		tier free {
			limit 1/1h for tool:limited
			pool 1/1h for tool:pooled
			deny tool:denied
		}
		max_body 1KiB
		versions 2026-07-28 2025-11-25`+
		harness.KeyLine("good", "acme free")+harness.KeyLine("stopped", "debtor free suspended"))
	gate.Admitted(t, harness.Modern.Call("limited", "").Key("good"))
	gate.Admitted(t, harness.Modern.Call("pooled", "").Key("good"))

	const id = `"\u0041-7"` // The escape shows whether the id is echoed byte for byte.
	for _, era := range harness.Eras {
		tool := func(name string) harness.Request { return era.Call(name, "").ID(id).Key("good").From(harness.NewIP()) }
		call, unread := tool("search"), unreadID[era]
		type row struct {
			reason       string
			status, code int
			id           string
			request      harness.Request
		}
		rows := []row{
			{"invalid_key", 401, -32001, id, call.Key("wrong")},
			{"auth_required", 401, -32001, id, call.With("Authorization")},
			{"suspended", 403, -32003, id, call.Key("stopped")},
			{"forbidden", 403, -32003, id, tool("denied")},
			{"bad_origin", 403, -32003, unread, call.With("Origin", "https://elsewhere.example")},
			{"rate_limited", 429, -32004, id, tool("limited")},
			{"pool_exhausted", 429, -32004, id, tool("pooled")},
			{"parse_error", 400, -32700, unread, call.Replace("{", "<")},
			{"invalid_request", 400, -32600, id, call.Replace(`"2.0"`, `"1.0"`)},
			{"header_mismatch", 400, -32020, id, call.With("Mcp-Name", "other")},
			{"method_not_allowed", 405, -32600, unread, harness.HTTP(http.MethodPut, "/mcp").With("MCP-Protocol-Version", string(era))},
			{"too_large", 413, -32600, unread, call.Replace("{", "{"+strings.Repeat(" ", 1024))},
			{"unsupported_media_type", 415, -32600, unread, call.With("Content-Encoding", "gzip")},
		}
		if era == harness.Modern {
			rows = append(rows,
				row{"invalid_meta", 400, -32602, id, call.Replace("clientCapabilities", "other")},
				row{"unsupported_version", 400, -32022, id, call.Replace(string(era), "2099-01-01").With("MCP-Protocol-Version", "2099-01-01")})
		}
		for _, row := range rows {
			t.Run(string(era)+"/"+row.reason, func(t *testing.T) {
				response := gate.Refused(t, row.request, row.status, row.reason)
				wantCodeAndID(t, response, row.code, row.id)
				challenge := response.Header.Get("WWW-Authenticate")
				if strings.HasPrefix(challenge, "Bearer") != (row.status == 401) || strings.Contains(challenge, "resource_metadata") {
					t.Errorf("wrong challenge in %s", response)
				}
				if row.status == 429 {
					wantWindow(t, response, 1, time.Hour)
				}
			})
		}
	}

	t.Run("ids are echoed byte for byte", func(t *testing.T) {
		for _, id := range []string{`0`, `-1`, `9007199254740993`, `1e2`, `""`, `"<é\/>"`} {
			wantCodeAndID(t, gate.Refused(t, anyCall.ID(id), 401, "auth_required"), -32001, id)
		}
	})
}

// breakStorage restarts Caddy, so that it remembers no verdict, and puts a file where its storage folder was.
func breakStorage(t *testing.T, caddy *harness.Caddy) (repair func()) {
	t.Helper()
	caddy.Stop(t)
	caddy.Start(t)
	storage := filepath.Join(caddy.Config.Home, "caddy")
	harness.Eventually(t, "the storage to be replaced", func() bool {
		// Caddy's own start-up tasks may make the folder anew in between.
		_ = os.Rename(storage, storage+".aside")
		return os.RemoveAll(storage) == nil && os.WriteFile(storage, nil, 0o600) == nil
	})
	return func() {
		harness.Must(t, os.Remove(storage))
		harness.Must(t, os.Rename(storage+".aside", storage))
	}
}

func TestAnUnreadableKeyStoreIs503(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, roomyPolicy+harness.KeyLine("listed", "acme free"))
	key := gate.CreateKey(t, "--account", "reader").Secret
	repair := breakStorage(t, gate.Caddy)

	for era, code := range map[harness.Era]int{harness.Modern: -31503, harness.Legacy: -32002} {
		for range 50 { // An outage is no failure of the caller's, and must not spend the guessing throttle.
			response := gate.Refused(t, era.Call("search", "").Key(key), 503, "unavailable")
			wantCodeAndID(t, response.WantHeader(t, "Retry-After", "30").WantHeader(t, "WWW-Authenticate"), code, "1")
		}
	}
	gate.Admitted(t, anyCall)
	gate.Admitted(t, anyCall.Key("listed"))
	gate.Refused(t, anyCall.Key(key+"x"), 401, "invalid_key")

	repair()
	harness.Eventually(t, "the key to work again", func() bool { return gate.Send(t, anyCall.Key(key)).Status == http.StatusOK })
}

func TestUpstreamFailures(t *testing.T) {
	t.Parallel()
	upstream, nobody := harness.NewUpstream(t), harness.FreeAddr(t)
	upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hangs":
			<-r.Context().Done()
		case "/breaks":
			panic(http.ErrAbortHandler)
		default:
			w.Header().Set("Retry-After", "7")
			http.Error(w, "down for repairs", http.StatusServiceUnavailable)
		}
	})
	gate := harness.StartCaddy(t, harness.Config{Site: fmt.Sprintf(`
		mcp_gate
		reverse_proxy /refuses %[2]s
		reverse_proxy /unhealthy %[1]s {
			health_uri /healthz
			health_interval 100ms
		}
		reverse_proxy /hangs %[1]s {
			transport http {
				response_header_timeout 200ms
			}
		}
		reverse_proxy %[1]s`, upstream.Addr, nobody)})
	harness.Eventually(t, "the health check to fail", func() bool {
		return gate.Send(t, anyList.To("/unhealthy").From(harness.NewIP())).Reason != ""
	})

	for _, c := range []struct {
		path          string
		status, spent int
	}{
		{"/refuses", 502, 0},
		{"/unhealthy", 502, 0},
		{"/breaks", 502, 1},
		{"/hangs", 504, 1},
	} {
		t.Run(c.path, func(t *testing.T) {
			call := anyCall.From(harness.NewIP())
			response := gate.Send(t, call.To(c.path)).WantRefusal(t, c.status, "upstream_unavailable")
			wantCodeAndID(t, response, -32603, "1")
			wantQuota(t, response, 10, 10-c.spent)
			if strings.Contains(response.Body, "127.0.0.1") {
				t.Errorf("the upstream's address shows in %s", response)
			}
			wantQuota(t, gate.Send(t, call), 10, 9-c.spent)
		})
	}
	t.Run("the upstream's own error is relayed", func(t *testing.T) {
		response := gate.Send(t, anyCall).WantStatus(t, 503).WantHeader(t, "Retry-After", "7")
		if response.Body != "down for repairs\n" {
			t.Errorf("got %s", response)
		}
	})
}

func TestErrorOptions(t *testing.T) {
	t.Parallel()
	const oneCall = "tier anonymous {\nlimit 1/1h\n}\ntier free {\nlimit 1/1h\n}\n"

	t.Run("null_id and code give a fixed table", func(t *testing.T) {
		t.Parallel()
		gate := harness.StartGate(t, oneCall+"errors {\nnull_id\ncode unavailable -32002\ncode rate_limited 4290\n}")
		key := gate.CreateKey(t, "--account", "reader").Secret
		breakStorage(t, gate.Caddy)
		gate.Admitted(t, anyCall)
		for _, era := range harness.Eras {
			call := era.Call("search", "")
			wantCodeAndID(t, gate.Refused(t, call, 429, "rate_limited"), 4290, "null")
			wantCodeAndID(t, gate.Refused(t, call.Key(key), 503, "unavailable"), -32002, "null")
			wantCodeAndID(t, gate.Refused(t, call.Key(""), 401, "invalid_key"), -32001, "null")
			wantCodeAndID(t, gate.Refused(t, call.Replace("{", "<"), 400, "parse_error"), -32700, "null")
		}
	})

	t.Run("tool_results answers only a limited call with a result", func(t *testing.T) {
		t.Parallel()
		gate := harness.StartGate(t, oneCall+"errors {\ntool_results\n}")
		gate.Admitted(t, anyCall)
		for _, era := range harness.Eras {
			response := gate.Send(t, era.Call("search", "").ID("8"))
			if result := response.Tool(t); !result.IsError || result.Text() == "" || response.ID != "8" || gate.Upstream.Count() != 1 {
				t.Errorf("want the gate's own isError result, got %s", response)
			}
			wantQuota(t, response, 1, 0)
			gate.Refused(t, era.Request("tools/list", ""), 429, "rate_limited")
			gate.Refused(t, era.Call("search", "").Key("wrong"), 401, "invalid_key")
		}
	})
}

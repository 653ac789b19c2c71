package caddymodule

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"
)

const reloadedConfig = `{
	admin off
	persist_config off
	storage file_system %q
	log {
		level error
	}
}
http://%s {
	bind 127.0.0.1
	mcp_gate {
		tier free {
			limit %d/1h
			concurrency 100
			deny tool:hidden
		}
		key %x acme free
		cache
		capacity 100
		timeout 1m
		audit
	}
	mcp_proxy %s
}`

const (
	reloadKey  = "a-key-for-reloads"
	reloadMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
)

// This test runs Caddy in its own process, so that the race detector sees what
// two configs share. The tests in tests/ run a binary that is built without it.
func TestReloadsUnderLoad(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	upstream := httptest.NewServer(http.HandlerFunc(answerInEvents))
	defer upstream.Close()
	addr, storage := freeAddr(t), t.TempDir()
	const firstLimit = 1_000_000
	load := func(limit int) {
		text := fmt.Sprintf(reloadedConfig, storage, addr, limit, sha256.Sum256([]byte(reloadKey)), upstream.Listener.Addr())
		config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), nil)
		if err == nil {
			err = caddy.Load(config, true)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	load(firstLimit)
	defer caddy.Stop() //nolint:errcheck // it only ever returns nil

	listening, stopListening := context.WithCancel(t.Context())
	defer stopListening()
	listen, err := send(listening, addr, "subscriptions/listen")
	if err != nil {
		t.Fatal(err)
	}
	defer listen.Body.Close()
	listenEnded := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, listen.Body)
		close(listenEnded)
	}()

	var served atomic.Int64
	for reload := range 10 {
		var callers sync.WaitGroup
		for _, method := range []string{"tools/call", "tools/call", "tools/list"} {
			callers.Go(func() {
				for range 20 {
					// A connection that the old server has just accepted may be closed, as in any Caddy.
					if response, err := send(t.Context(), addr, method); err == nil {
						body, _ := io.ReadAll(response.Body)
						response.Body.Close()
						if served.Add(1); !strings.Contains(string(body), `"result"`) {
							t.Errorf("%s got %s", method, body)
						}
					}
				}
			})
		}
		load(firstLimit + reload + 1)
		callers.Wait()
	}
	select {
	case <-listenEnded:
		t.Error("a reload ended the listen stream")
	default:
	}
	if served.Load() < 500 {
		t.Errorf("only %d of 600 requests were answered", served.Load())
	}
}

func freeAddr(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func answerInEvents(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	if r.Header.Get("Mcp-Method") == "subscriptions/listen" {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		return
	}
	fmt.Fprint(w, `data: {"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"hidden"}],"ttlMs":5,"cacheScope":"public"}}`+"\n\n")
}

func send(ctx context.Context, addr, method string) (*http.Response, error) {
	body := `{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":{"name":"search",` + reloadMeta + `}}`
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+"/mcp", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"Authorization": {"Bearer " + reloadKey}, "Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {method}}
	if method == "tools/call" {
		r.Header.Set("Mcp-Name", "search")
	}
	return http.DefaultClient.Do(r)
}

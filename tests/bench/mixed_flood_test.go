package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// benchmarkMixedFlood sends every kind of flood at once, at a Caddy with no memory
// limit set, while a caller with an issued key sends small and large calls.
func benchmarkMixedFlood(b *testing.B, report *table) {
	largeList := strings.NewReplacer("Searches the library.", strings.Repeat("x", 4e6), `"tools":[`, `"tools":[{"name":"hidden"},`).Replace(listAnswer)
	var fixed upstream
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Method") != "tools/list" {
			fixed.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, largeList) // Its clients never read it.
	}))
	b.Cleanup(server.Close)
	config := harness.Gated("tier anonymous {\nlimit 1000/1m\ndeny tool:hidden\n}\ncache\n"+roomyTier, harness.At(server.Listener.Addr().String()))
	config.Global += behindProxy
	caddy := harness.StartCaddy(b, config)
	secret := caddy.CreateKey(b, "--account", "good").Secret
	largeCall := harness.Modern.Call("search_library", `{"query":"`+strings.Repeat("x", 100_000)+`"}`)

	good := newTally()
	stop := every(20*time.Millisecond, func(int) {
		for _, r := range []harness.Request{call, largeCall} {
			good.record(func() (harness.Response, error) { return caddy.Try(r.Key(secret)) })
		}
	})
	hangUp := holdConnections(b, caddy.Addr)
	defer hangUp()
	bad := newTally()
	var senders sync.WaitGroup
	for _, f := range floods() {
		if f.name == "bad-keys" || f.name == "addresses" {
			f.requests = 100_000
			senders.Go(func() { f.send(caddy.Addr, bad) })
		}
	}
	senders.Wait()
	stop()

	bad.want(b, "the flood", quickly, served, "401 invalid_key", "429 too_many_failures", "429 rate_limited")
	finishFlood(b, report, "mixed", caddy, bad, good)
}

// holdConnections opens the part of the flood that sends its request, or half of it, and never reads.
func holdConnections(b *testing.B, addr string) (hangUp func()) {
	largeBody := harness.Modern.Call(slowTool, `{"text":"`+strings.Repeat("x", 4e6)+`"}`)
	largeID := call.ID(`"` + strings.Repeat("x", 4e6) + `"`).Key(harness.UnknownKey())
	var open []*conn
	for _, part := range []struct {
		connections, addresses int
		request                harness.Request
		bodyBytes              int
	}{
		{500, 500, largeBody, 1 << 20},
		{120, 2, list, len(list.Body)},
		{200, 200, list, len(list.Body)},
		{100, 100, largeID, len(largeID.Body)},
		{2000, 200, listen, len(listen.Body)},
	} {
		first := 1_000_000 + len(open)
		for i := range part.connections {
			c, err := dial(addr)
			harness.Must(b, err)
			open = append(open, c)
			// The gate may refuse a request and close its connection while it is being written.
			go func() {
				_, _ = fmt.Fprint(c, head(fromAddress(part.request, first+i%part.addresses), addr))
				_, _ = io.WriteString(c, part.request.Body[:part.bodyBytes])
			}()
		}
	}
	return func() {
		for _, c := range open {
			c.Close()
		}
	}
}

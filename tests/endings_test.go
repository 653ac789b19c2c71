package tests

import (
	"fmt"
	"net"
	"net/http"
	"net/http/fcgi"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

const (
	stillWorking = `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"working"}}`
	twoTiers     = "tier free {\nlimit 1000/1m\n}\ntier pro {\nlimit 2000/1m\n}\n"
)

// answerAsServerOf answers what a client sends to connect, and gives tool calls to onCall.
func answerAsServerOf(era harness.Era, onCall http.HandlerFunc) func(*harness.Upstream) {
	return func(upstream *harness.Upstream) {
		upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
			body := harness.BodyOf(r)
			switch {
			case r.Method != http.MethodPost:
				w.WriteHeader(http.StatusMethodNotAllowed)
			case strings.Contains(body, `"tools/call"`):
				onCall(w, r)
			case strings.Contains(body, `"notifications/`):
				w.WriteHeader(http.StatusAccepted)
			default:
				const result = `{"resultType":"complete","supportedVersions":[%q],"protocolVersion":%[1]q,"capabilities":{"tools":{}},` +
					`"serverInfo":{"name":"mock","version":"1"},"ttlMs":0,"cacheScope":"private","tools":[]}`
				harness.Answer(fmt.Sprintf(result, era))(w, r)
			}
		})
	}
}

// A stream that closes without an answer leaves the official clients waiting, so
// each way in which the gate ends a call must give them an error that says why.
func TestNoEndingLeavesAnOfficialClientWaiting(t *testing.T) {
	t.Parallel()
	forEachOfficialClient(t, func(t *testing.T, client officialClient, era harness.Era) {
		gate := harness.StartGate(t, twoTiers+"timeout 200ms for tool:slow tool:silent tool:slow_in_mid_event")
		key := gate.CreateKey(t, "--account", "acme")
		answerAsServerOf(era, func(w http.ResponseWriter, r *http.Request) {
			tool := harness.Decode[struct{ Params struct{ Name string } }](t, harness.BodyOf(r)).Params.Name
			if tool != "silent" {
				harness.SendEvent(w, stillWorking)
			}
			if strings.HasSuffix(tool, "in_mid_event") {
				fmt.Fprint(w, `data: {"jsonrpc":"2.0","resu`)
				w.(http.Flusher).Flush()
			}
			switch tool {
			case "dies", "dies_in_mid_event":
				panic(http.ErrAbortHandler)
			case "changes_tier":
				gate.CLI(t, "accounts", "set", "acme", "--tier", "pro")
				harness.AnswerSSE(`{"resultType":"complete","content":[{"type":"text","text":"done"}]}`)(w, r)
				return
			case "revokes":
				gate.CLI(t, "keys", "revoke", key.ID)
			}
			<-r.Context().Done()
		})(gate.Upstream)

		endings := []struct{ tool, says string }{
			{"slow", "did not finish within"}, {"silent", "did not finish within"}, {"slow_in_mid_event", "did not finish within"},
			{"dies", "may have run"}, {"dies_in_mid_event", "may have run"}, {"changes_tier", "done"}, {"revokes", "revoked"},
		}
		var calls []mcp.CallToolParams
		for _, ending := range endings {
			calls = append(calls, mcp.CallToolParams{Name: ending.tool})
		}
		for i, call := range client(t, gate.Endpoint, era, key.Secret, calls...).Calls {
			// The Go client does not read the body of a 504, and reports the status's own text.
			said := strings.Replace(call.Text+call.Error, "Gateway Timeout", "did not finish within", 1)
			if !strings.Contains(said, endings[i].says) {
				t.Errorf("%s: got %+v, want %q", endings[i].tool, call, endings[i].says)
			}
		}
	})
}

// holdStreams makes the upstream begin an event stream, and answer calls once release is closed.
func holdStreams(upstream *harness.Upstream, release <-chan struct{}) {
	upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(harness.BodyOf(r), "notifications/cancelled") {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		harness.SendEvent(w, stillWorking)
		select {
		case <-release:
			harness.AnswerSSE(`{"content":[{"type":"text","text":"done"}]}`)(w, r)
		case <-r.Context().Done():
		}
	})
}

func begun(t *testing.T, gate harness.Gate, r harness.Request) *harness.Stream {
	t.Helper()
	stream := gate.Open(t, r)
	stream.Next(t)
	return stream
}

func wantLastEvent(t *testing.T, stream *harness.Stream, parts ...string) {
	t.Helper()
	events := stream.WaitForEnd(t)
	if len(events) != 1 {
		t.Fatalf("want one last event, got %q", events)
	}
	harness.WantContains(t, events[0], parts...)
}

func TestAChangeOfTierEndsListeningButNotACall(t *testing.T) {
	t.Parallel()
	gate, release := harness.StartGate(t, twoTiers), make(chan struct{})
	holdStreams(gate.Upstream, release)
	key := gate.CreateKey(t, "--account", "acme").Secret
	call, listen := begun(t, gate, anyCall.Key(key)), begun(t, gate, listenForTools.Key(key).ID(`"mine"`))

	gate.CLI(t, "accounts", "set", "acme", "--tier", "pro").WantSuccess(t)
	wantLastEvent(t, listen, `"id":"mine","result":{"resultType":"complete"`, `subscriptionId":"mine"`)
	close(release)
	wantLastEvent(t, call, "done")
}

func TestAWithdrawnCallerGetsALastEventAndAnAuditLine(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, twoTiers+"audit\nerrors {\nnull_id\n}")
	holdStreams(gate.Upstream, nil)
	revoked, suspended := gate.CreateKey(t, "--account", "one"), gate.CreateKey(t, "--account", "two")
	first := begun(t, gate, harness.Modern.Call("work", "").Key(revoked.Secret).ID("7"))
	second := begun(t, gate, harness.Legacy.Call("work", "").Key(suspended.Secret).ID("8"))

	gate.CLI(t, "keys", "revoke", revoked.ID).WantSuccess(t)
	wantLastEvent(t, first, `"id":7,"error"`, `"reason":"invalid_key"`)
	gate.WaitForLog(t, `"outcome":"invalid_key"`)

	gate.CLI(t, "accounts", "suspend", "two").WantSuccess(t)
	wantLastEvent(t, second, `"id":8,"error"`, `"reason":"suspended"`)
	gate.WaitForLog(t, `"outcome":"suspended"`)
	// A legacy server does not take a closed connection for a cancellation.
	harness.WantContains(t, gate.Upstream.Last(t).Body, `"notifications/cancelled"`, `"requestId":8`)
}

func TestALastEventArrivesOnASiteThatCompresses(t *testing.T) {
	t.Parallel()
	const encode, policy = "encode gzip\n", "mcp_gate {\n" + twoTiers + "}\n"
	for name, c := range map[string]struct{ directives, coding string }{
		"encode behind the gate": {encode + policy, ""},
		"encode before the gate": {"route {\n" + encode + policy + "}\n", "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream := harness.NewUpstream(t)
			holdStreams(upstream, nil)
			gate := harness.Gate{Caddy: harness.StartCaddy(t, harness.Config{Site: c.directives + upstream.Proxy()}), Upstream: upstream}
			key := gate.CreateKey(t, "--account", "acme")
			stream := begun(t, gate, anyCall.Key(key.Secret).With("Accept-Encoding", "gzip"))
			gate.CLI(t, "keys", "revoke", key.ID).WantSuccess(t)
			wantLastEvent(t, stream, `"reason":"invalid_key"`)
			if header := stream.Header; header.Get("Content-Encoding") != c.coding || strings.Contains(fmt.Sprint(header), "no-transform") {
				t.Errorf("got the header %v", header)
			}
		})
	}
}

func TestAReloadJudgesOpenStreamsByTheNewRules(t *testing.T) {
	t.Parallel()
	const anonymous = "tier anonymous {\nlimit 100/1m\n}\n"
	gate, release := harness.StartGate(t, anonymous+twoTiers), make(chan struct{})
	holdStreams(gate.Upstream, release)
	free, pro := gate.CreateKey(t, "--account", "one").Secret, gate.CreateKey(t, "--account", "two", "--tier", "pro").Secret
	ended := map[string]*harness.Stream{
		"auth_required":      begun(t, gate, listenForTools),
		"forbidden":          begun(t, gate, harness.Modern.Call("work", "").Key(pro)),
		"insufficient_scope": begun(t, gate, harness.Modern.Call("write", "").Key(free)),
	}
	spared := begun(t, gate, harness.Modern.Call("read", "").Key(free))

	gate.Reload(t, harness.Gated("tier free {\nlimit 5/1m\n}\nrequire_scope books:write tool:write", gate.Upstream.Endpoint))
	for reason, stream := range ended {
		wantLastEvent(t, stream, `"reason":"`+reason+`"`)
	}
	close(release)
	wantLastEvent(t, spared, "done")
}

// floodAStream opens a stream that its client does not read, and waits until the upstream has filled every buffer.
func floodAStream(t *testing.T, gate harness.Gate, r harness.Request) (upstreamReleased <-chan struct{}) {
	t.Helper()
	var events atomic.Int64
	released := make(chan struct{})
	gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		defer close(released)
		for event := strings.Repeat(" ", 256<<10) + stillWorking; r.Context().Err() == nil; events.Add(1) {
			harness.SendEvent(w, event)
		}
	})
	response, err := gate.Do(t.Context(), r)
	harness.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	var counts []int64
	harness.Eventually(t, "the stream to stall", func() bool {
		counts = append(counts, events.Load())
		return len(counts) > 8 && counts[len(counts)-8] == events.Load()
	})
	return released
}

func TestAClientThatDoesNotReadKeepsNoStreamAlive(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) harness.Gate {
		upstream := harness.NewUpstream(t)
		config := harness.Gated(twoTiers+"audit", upstream.Endpoint)
		config.Global = "grace_period 1h"
		return harness.Gate{Caddy: harness.StartCaddy(t, config), Upstream: upstream}
	}
	t.Run("revoked", func(t *testing.T) {
		t.Parallel()
		gate := start(t)
		key := gate.CreateKey(t, "--account", "acme")
		released := floodAStream(t, gate, anyCall.Key(key.Secret))
		gate.CLI(t, "keys", "revoke", key.ID).WantSuccess(t)
		gate.WaitForLog(t, `"outcome":"invalid_key"`) // the audit line is written when the request is over
		<-released
	})
	for name, request := range map[string]harness.Request{"a listen stream at shutdown": listenForTools, "a call at shutdown": anyCall} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate := start(t)
			floodAStream(t, gate, request.Key(gate.CreateKey(t, "--account", "acme").Secret))
			if code := gate.Stop(t); code != 0 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}

func TestShutdownClosesAListenStreamWithItsResult(t *testing.T) {
	t.Parallel()
	gate := startHolding(t, "1h", nil)
	listen := begun(t, gate, listenForTools.ID("5"))
	gate.Signal(t, syscall.SIGTERM)
	wantLastEvent(t, listen, `{"jsonrpc":"2.0","id":5,"result":{"resultType":"complete","_meta":{"io.modelcontextprotocol/subscriptionId":5}}}`)
}

// dyingListener closes the connection that it accepted last when die is called.
type dyingListener struct {
	net.Listener
	last atomic.Pointer[net.Conn]
}

func (l *dyingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	l.last.Store(&conn)
	return conn, err
}

func (l *dyingListener) die() { (*l.last.Load()).Close() }

// FastCGI tells Go's HTTP tracing nothing, which must not pass for proof that no request was sent.
func TestOnlyACallThatWasNotSentIsRefunded(t *testing.T) {
	t.Parallel()
	plain, err := net.Listen("tcp", harness.FreeAddr(t))
	harness.Must(t, err)
	listener := &dyingListener{Listener: plain}
	defer listener.Close()
	go fcgi.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends when the listener closes
		harness.BodyOf(r)
		listener.die()
	}))
	gate := harness.StartCaddy(t, harness.Config{
		Site: "mcp_gate {\ntier anonymous {\nlimit 3/1h\n}\n}\nreverse_proxy " + listener.Addr().String() + " {\ntransport fastcgi\n}",
	})
	var remaining []int
	send := func(says string) {
		response := gate.Send(t, anyCall).WantRefusal(t, 502, "upstream_unavailable")
		harness.WantContains(t, response.Message, says)
		remaining = append(remaining, response.Int(t, "RateLimit-Remaining"))
	}
	send("may have run")
	send("may have run")
	listener.Close()
	send("did not run")
	if !slices.Equal(remaining, []int{2, 1, 1}) {
		t.Errorf("remaining: %v, want 2, 1, 1", remaining)
	}
}

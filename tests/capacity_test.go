package tests

import (
	"net/http"
	"slices"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

var tenAnHour = anonymousTier("limit 10/1h")

func TestCapacityIsSharedByAllCallersAndARefusalSpendsNothing(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]string{"no wait": "0", "a wait that runs out": "200ms"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate := startHoldingGate(t, tenAnHour+"capacity 2 wait "+wait)
			first := holdOpen(t, gate, slowCall.From(harness.NewIP()))
			holdOpen(t, gate, slowCall.From(harness.NewIP()))
			ip := harness.NewIP()
			for era, code := range map[harness.Era]int{harness.Modern: -31503, harness.Legacy: -32002} {
				response := gate.Refused(t, era.Call("search", "").From(ip), 503, "busy")
				wantCodeAndID(t, response.WantHeader(t, "Retry-After", "1"), code, "1")
			}

			first.Close()
			var admitted harness.Response
			harness.Eventually(t, "the place to come back", func() bool {
				admitted = gate.Send(t, anyCall.From(ip))
				return admitted.Reason != "busy"
			})
			wantQuota(t, admitted.WantOK(t), 10, 9)
		})
	}
}

func TestCapacityTakesWaitingCallersInTurn(t *testing.T) {
	t.Parallel()
	gate := startHoldingGate(t, tenAnHour+"capacity 1 wait 1m")
	holder := holdOpen(t, gate, slowCall)
	callers := map[byte]string{'a': harness.NewIP(), 'b': harness.NewIP(), 'c': harness.NewIP()}
	waiting := map[string]*harness.Pending{}
	for _, tool := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
		waiting[tool] = gate.Begin(t, harness.Modern.Call(tool, "").From(callers[tool[0]]))
		wantMetric(t, gate.Caddy, float64(len(waiting)), "queue_depth")
	}
	waiting["c1"].HangUp()
	delete(waiting, "c1")
	wantMetric(t, gate.Caddy, float64(len(waiting)), "queue_depth")

	holder.Close()
	for _, call := range waiting {
		call.Wait(t).WantOK(t)
	}
	var order []string
	for _, got := range gate.Upstream.Requests() {
		order = append(order, got.Header.Get("Mcp-Name"))
	}
	if want := []string{"slow", "a1", "b1", "a2", "b2", "a3"}; !slices.Equal(order, want) {
		t.Errorf("the upstream got %v, want %v", order, want)
	}
	wantQuota(t, gate.Send(t, anyCall.From(callers['c'])).WantOK(t), 10, 9)
}

func TestCapacityCountsOnlyWhatItSelects(t *testing.T) {
	t.Parallel()
	gate := startHoldingGate(t, roomyPolicy+"capacity 1 for tool:slow wait 0\ncapacity 2 wait 0")
	holdOpen(t, gate, listenStream)
	holdOpen(t, gate, harness.HTTP(http.MethodGet, "/mcp"))
	holdOpen(t, gate, slowCall)
	gate.Refused(t, slowCall, 503, "busy")

	gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Name") != "" {
			harness.SendEvent(w, "open")
			<-r.Context().Done()
		}
	})
	holdOpen(t, gate, anyCall)
	gate.Refused(t, anyList, 503, "busy")
	// A cancellation must not wait behind the call that it cancels.
	gate.Send(t, harness.Legacy.Request("notifications/cancelled", `{"requestId":1}`).ID("")).WantStatus(t, 200)
}

func TestCapacityStillCountsCallsFromBeforeAReload(t *testing.T) {
	t.Parallel()
	gate := startHoldingGate(t, "capacity 1 wait 0")
	holdOpen(t, gate, slowCall)
	gate.Reload(t, harness.Gated("capacity 2 wait 0", gate.Upstream.Endpoint))
	holdOpen(t, gate, slowCall)
	gate.Refused(t, slowCall, 503, "busy")
}

func TestCapacityComesBackAfterEveryKindOfEnd(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("limit 1/1h for tool:once\nlimit 100/1h")+"capacity 1 wait 1m\ntimeout 100ms for tool:slow")
	gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Mcp-Name") {
		case "slow":
			<-r.Context().Done()
		case "breaks":
			panic(http.ErrAbortHandler)
		default:
			harness.Answer("{}")(w, r)
		}
	})
	gate.Admitted(t, harness.Modern.Call("once", ""))
	for tool, reason := range map[string]string{"slow": "timed_out", "breaks": "upstream_unavailable", "once": "rate_limited"} {
		if response := gate.Send(t, harness.Modern.Call(tool, "")); response.Reason != reason {
			t.Errorf("%s: want %s, got %s", tool, reason, response)
		}
		gate.Send(t, anyCall).WantOK(t)
	}
}

package tests

import (
	"context"
	"net/http"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

func TestFleetSlotComesBackOnEveryPath(t *testing.T) {
	t.Parallel()
	config := func(upstream harness.Endpoint) harness.Config {
		return harness.Gated(anonymousTier("concurrency 1\nconcurrency 1 for subscriptions/listen\nlimit 1/1d for tool:rare"), upstream)
	}
	upstream := harness.NewUpstream(t)
	gate := harness.Gate{Caddy: harness.StartCaddy(t, config(upstream.Endpoint)), Upstream: upstream}
	hold := func(w http.ResponseWriter, r *http.Request) {
		harness.SendEvent(w, "open")
		<-r.Context().Done()
	}

	for name, path := range map[string]func(*testing.T, harness.Request){
		"the upstream answers": func(t *testing.T, r harness.Request) { gate.Send(t, r).WantOK(t) },
		"a limit refuses": func(t *testing.T, r harness.Request) {
			rare := harness.Modern.Call("rare", "").From(r.SourceIP)
			gate.Send(t, rare).WantOK(t)
			harness.Eventually(t, "the limit's refusal", func() bool { return gate.Send(t, rare).Reason == "rate_limited" })
		},
		"the client leaves before the answer": func(t *testing.T, r harness.Request) {
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			upstream.Handle(func(_ http.ResponseWriter, r *http.Request) {
				leave()
				<-r.Context().Done()
			})
			if _, err := gate.Do(ctx, r); err == nil {
				t.Fatal("the request was answered")
			}
		},
		"the client leaves a stream after a reload": func(t *testing.T, r harness.Request) {
			upstream.Handle(hold)
			stream := holdOpen(t, gate, r)
			gate.Reload(t, gate.Config)
			gate.Refused(t, r, 429, "too_many_in_flight")
			stream.Close()
		},
		"the upstream hangs up": func(t *testing.T, r harness.Request) {
			upstream.Handle(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
			gate.Send(t, r).WantRefusal(t, 502, "upstream_unavailable")
		},
		"a stream breaks": func(t *testing.T, r harness.Request) {
			upstream.Handle(func(w http.ResponseWriter, _ *http.Request) {
				harness.SendEvent(w, "open")
				panic(http.ErrAbortHandler)
			})
			if response, err := gate.Try(r); err == nil && response.Reason != "upstream_unavailable" {
				t.Fatalf("the response ended cleanly: %s", response)
			}
		},
		"the upstream is down": func(t *testing.T, r harness.Request) {
			gate.Reload(t, config(harness.At(harness.FreeAddr(t))))
			defer gate.Reload(t, config(upstream.Endpoint))
			gate.Send(t, r).WantRefusal(t, 502, "upstream_unavailable")
		},
	} {
		for kind, request := range map[string]harness.Request{"call": anyCall, "stream": listenStream} {
			t.Run(kind+": "+name, func(t *testing.T) {
				request := request.From(harness.NewIP())
				upstream.Handle(harness.Answer("{}"))
				path(t, request)
				upstream.Handle(hold)
				harness.Eventually(t, "the slot to come back", func() bool { return gate.Open(t, request).Status == http.StatusOK })
				gate.Refused(t, request, 429, "too_many_in_flight") // it came back once only
			})
		}
	}
}

func TestFleetStreamBoundFreesThePlacesOfEndedStreams(t *testing.T) {
	t.Parallel()
	gate := startHoldingGate(t, roomyPolicy)
	for range 2 {
		var streams []*harness.Stream
		for range 100 {
			harness.Eventually(t, "a place for a stream", func() bool {
				streams = append(streams, gate.Open(t, listenStream))
				return streams[len(streams)-1].Status == http.StatusOK
			})
		}
		gate.Refused(t, listenStream, 429, "too_many_in_flight")
		for _, stream := range streams {
			stream.Close()
		}
	}
}

package tests

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

var (
	listTools = harness.Modern.Request("tools/list", "")
	// answerForms are the two ways in which an upstream may send a result.
	answerForms = map[string]func(string) http.HandlerFunc{"JSON": harness.Answer, "SSE": harness.AnswerSSE}
)

// toolsResult is a list that any cache may share for an hour.
func toolsResult(names ...string) string {
	tools := make([]string, len(names))
	for i, name := range names {
		tools[i] = `{"name":"` + name + `","inputSchema":{"type":"object"}}`
	}
	return `{"resultType":"complete","ttlMs":3600000,"cacheScope":"public","tools":[` + strings.Join(tools, ",") + `]}`
}

type listedItem struct{ Name, URI, URITemplate string }

type listResult struct {
	Tools, Prompts, Resources, ResourceTemplates []listedItem
	NextCursor, CacheScope                       string
	TTLMs                                        int
}

func listIn(t *testing.T, r harness.Response) listResult {
	t.Helper()
	return harness.Decode[listResult](t, r.WantOK(t).Result)
}

func listedNames(t *testing.T, r harness.Response) (names []string) {
	t.Helper()
	list := listIn(t, r)
	for _, item := range slices.Concat(list.Tools, list.Prompts, list.Resources, list.ResourceTemplates) {
		names = append(names, cmp.Or(item.URI, item.URITemplate, item.Name))
	}
	return names
}

func wantListed(t *testing.T, r harness.Response, names ...string) listResult {
	t.Helper()
	if got := listedNames(t, r); !slices.Equal(got, names) {
		t.Fatalf("want the list %q, got %s", names, r)
	}
	return listIn(t, r)
}

func answerWith(contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = []string{contentType}
		fmt.Fprint(w, body)
	}
}

func TestListsLoseWhatTheTierIsDenied(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("deny tool:drop prompt:drop resource:file:///drop/*")+withFreeTier("limit 1000/1m"))
	for method, list := range map[string]struct{ items, kept string }{
		"tools/list":               {`"tools":[{"name":"drop"},{"name":"keep"},{"n\u0061me":"\u0064rop"}]`, "keep"},
		"prompts/list":             {`"prompts":[{"name":"drop"},{"name":"keep"},{"name":"dr\u006fp"}]`, "keep"},
		"resources/list":           {`"resources":[{"uri":"file:///drop/a"},{"uri":"file:///keep"},{"uri":"file:///x/../drop/b"}]`, "file:///keep"},
		"resources/templates/list": {`"resourceTemplates":[{"uriTemplate":"file:///drop/{a}"},{"uriTemplate":"file:///keep/{a}"},{"uriTemplate":"file:\/\/\/drop\/{b}"}]`, "file:///keep/{a}"},
	} {
		for form, answer := range answerForms {
			for _, era := range harness.Eras {
				t.Run(fmt.Sprint(method, " ", form, " ", era), func(t *testing.T) {
					whole := `{"cacheScope":"public",` + list.items + `}`
					gate.Upstream.Handle(answer(whole))
					request := era.Request(method, "")
					if scope := wantListed(t, gate.Send(t, request), list.kept).CacheScope; scope != "private" {
						t.Errorf("a changed list has the cacheScope %q", scope)
					}
					wantListed(t, gate.Send(t, request.With("Content-Type", "text/plain").Replace("/list", `\/l\u0069st`)), list.kept)
					// A shared cache must not hand this list to a tier that may not see all of it.
					if era == harness.Modern {
						whole = strings.Replace(whole, "public", "private", 1)
					}
					if got := string(gate.Send(t, request.Key(freeKey)).Result); got != whole {
						t.Errorf("a tier without rules got %s", got)
					}
				})
			}
		}
	}
}

func TestListsKeepTheirPagesAndUnknownFields(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("allow tool:keep*"))
	const kept = `{"name":"keep","x-vendor":{"big":12345678901234567890,"exact":1.10,"text":"<é\ud800>"}}`
	for _, answer := range answerForms {
		gate.Upstream.Handle(answer(`{"tools":[{"name":"a"},{"name":"b"}],"nextCursor":"two"}`))
		emptied := gate.Send(t, listTools)
		harness.WantContains(t, emptied.Body, `"tools":[]`)
		next := harness.Modern.Request("tools/list", `{"cursor":"`+wantListed(t, emptied).NextCursor+`"}`)

		gate.Upstream.Handle(answer(`{"x-first":[null],"tools":[` + kept + `,{"name":"c"}],"_meta":{"x":1e400}}`))
		last := gate.Send(t, next.ID(`"page-2"`))
		wantListed(t, last, "keep")
		harness.WantContains(t, last.Body, kept, `"x-first":[null]`, `"_meta":{"x":1e400}`, `"id":"page-2"`)
		harness.WantContains(t, gate.Upstream.Last(t).Body, `"cursor":"two"`)
	}
}

func TestListsShowEachCallersCaps(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("cap pages count 5\ncap pages depth 9\ncap pages size 7")+withFreeTier("cap pages count 20 default 10"))
	const schema = `{"type":"object","properties":{"count":{"type":"integer","maximum":100},"depth":{"maximum":3},"size":{"type":"integer"}}}`
	for _, answer := range answerForms {
		gate.Upstream.Handle(answer(`{"cacheScope":"public","tools":[{"name":"pages","inputSchema":` + schema + `},{"name":"other","inputSchema":` + schema + `}]}`))
		for want, r := range map[string]harness.Request{"5 3 7": listTools, "20 3 0": listTools.Key(freeKey)} {
			response := gate.Send(t, r)
			tools := harness.Decode[struct {
				Tools []struct{ InputSchema json.RawMessage }
			}](t, response.WantOK(t).Result).Tools
			shown := harness.Decode[struct {
				Properties map[string]struct{ Maximum int }
			}](t, tools[0].InputSchema).Properties
			if got := fmt.Sprint(shown["count"].Maximum, shown["depth"].Maximum, shown["size"].Maximum); got != want ||
				string(tools[1].InputSchema) != schema || listIn(t, response).CacheScope != "private" {
				t.Errorf("want a private list with the maxima %s, got %s", want, response)
			}
		}
	}
}

func TestListsAreFilteredWhateverTheCompression(t *testing.T) {
	t.Parallel()
	upstream := harness.NewUpstream(t)
	long := strings.Repeat("k", 2000) // encode leaves short responses alone
	upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			harness.Answer(toolsResult(long, "drop"))(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		fmt.Fprint(zipped, harness.ResultFor(r, toolsResult(long, "drop")))
	})
	config := harness.Gated(anonymousTier("deny tool:drop"), upstream.Endpoint)
	config.Site += "encode zstd gzip"
	gate := harness.StartCaddy(t, config)
	for _, encodings := range []string{"gzip", "zstd, br, gzip", "*", "identity"} {
		wantListed(t, gate.Send(t, listTools.With("Accept-Encoding", encodings)), long)
	}
}

func TestListsInAStreamKeepTheOtherEvents(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("deny tool:drop"))
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":1}}`
	progressSeen := make(chan struct{})
	gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
		harness.SendEvent(w, progress)
		select {
		case <-progressSeen:
			harness.AnswerSSE(toolsResult("keep"))(w, r)
		case <-r.Context().Done():
		}
	})
	stream := gate.Open(t, listTools)
	if got := stream.Next(t); got != progress {
		t.Errorf("got %s", got)
	}
	close(progressSeen)
	harness.WantContains(t, stream.Next(t), `"keep"`)

	gate.Upstream.Handle(answerWith("text/event-stream; charset=utf-8", "id: 6\r\ndata:\r\n\r\n: alive\r\nid: 7\r\n"+
		`data: {"jsonrpc":"2.0","id":1,`+"\r\n"+`data:"result":{"tools":[{"name":"drop"},{"name":"keep"}]}}`+"\r\n\r\n"))
	response := gate.Send(t, listTools)
	wantListed(t, response, "keep")
	harness.WantContains(t, response.Body, "id: 6", "id: 7")
}

func TestListsThatCannotBeReadAreNeverPassed(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("deny tool:drop"))
	const head = `{"jsonrpc":"2.0","id":1,"result":`
	for name, handler := range map[string]http.HandlerFunc{
		"cut short":      answerWith("application/json", head+`{"tools":[{"name":"drop"}`),
		"trailing data":  answerWith("application/json", head+`{"tools":[]}}`+head+toolsResult("drop")+`}`),
		"a batch":        answerWith("application/json", `[`+head+toolsResult("drop")+`}]`),
		"no array":       harness.Answer(`{"tools":{"drop":{}}}`),
		"a broken event": answerWith("text/event-stream", "data: "+head+`{"tools":[{"name":"drop"}`+"\n\n"),
		"an unknown coding": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "br")
			answerWith("application/json", "drop")(w, r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			gate.Upstream.Handle(handler)
			// A stream's status has left before its events are read, so there the refusal is an event.
			response := gate.Send(t, listTools)
			streamed := strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
			if response.Status != http.StatusBadGateway && !streamed || response.Reason != "upstream_unavailable" || strings.Contains(response.Body, "drop") {
				t.Errorf("got %s", response)
			}
		})
	}
	// Here filtering and refusing are both safe.
	for name, handler := range map[string]http.HandlerFunc{
		"another media type": answerWith("text/plain", head+toolsResult("drop")+`}`),
		"repeated list":      harness.Answer(`{"tools":[],"tools":[{"name":"drop"}]}`),
		"repeated name":      harness.Answer(`{"tools":[{"name":"keep","name":"drop"}]}`),
		"name in capitals":   harness.Answer(`{"tools":[{"NAME":"drop"}]}`),
		"another id":         answerWith("text/event-stream", `data: {"jsonrpc":"2.0","id":1.0,"result":`+toolsResult("drop")+"}\n\n"),
		"unfinished event":   answerWith("text/event-stream", "data: "+head+toolsResult("drop")+"}"),
	} {
		gate.Upstream.Handle(handler)
		if response := gate.Send(t, listTools); strings.Contains(response.Body, "drop") {
			t.Errorf("%s: got %s", name, response)
		}
	}
}

func TestListsAreLeftAloneWhereNoRuleApplies(t *testing.T) {
	t.Parallel()
	const odd = ` { "id" : 1, "result" : { "tools" : [ {"name":"drop"} `
	plain := harness.StartGate(t, roomyPolicy)
	plain.Upstream.Handle(answerWith("application/json", odd))
	if got := plain.Send(t, listTools.With("Accept-Encoding", "zstd")).WantStatus(t, 200).Body; got != odd {
		t.Errorf("a gate without rules changed a list to %s", got)
	}
	harness.WantHeader(t, plain.Upstream.Last(t).Header, "Accept-Encoding", "zstd")

	gate := harness.StartGate(t, anonymousTier("deny tool:drop"))
	gate.Upstream.Handle(answerWith("application/json", odd))
	if got := gate.Send(t, anyCall).WantStatus(t, 200).Body; got != odd {
		t.Errorf("a tool's answer was changed to %s", got)
	}
	gate.Upstream.Handle(harness.Answer(toolsResult("keep")))
	wantListed(t, gate.Send(t, listTools), "keep")

	const rpcError = `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"bad cursor"}}`
	for status, body := range map[int]string{200: rpcError, 400: rpcError, 404: "no such session", 500: ""} {
		gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		})
		if got := gate.Send(t, listTools).WantStatus(t, status).Body; got != body {
			t.Errorf("the upstream's %d became %s", status, got)
		}
	}
}

func TestListsAreFilteredWhenAStreamIsResumed(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("deny tool:drop"))
	gate.Upstream.Handle(answerWith("text/event-stream", "id: 2\n"+`data: {"jsonrpc":"2.0","id":1,"result":`+toolsResult("keep", "drop")+"}\n\n"))
	wantListed(t, gate.Send(t, harness.HTTP(http.MethodGet, "/mcp").With("Last-Event-ID", "1")), "keep")
}

// The specification wants one cacheScope on all pages, and the gate cannot know what the other pages hold.
func TestListsInPagesArePrivateThroughout(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, anonymousTier("deny tool:drop"))
	for params, next := range map[string]string{`{}`: `"nextCursor":"two",`, `{"cursor":"two"}`: ""} {
		gate.Upstream.Handle(harness.Answer(`{` + next + toolsResult("keep")[1:]))
		if scope := wantListed(t, gate.Send(t, harness.Modern.Request("tools/list", params)), "keep").CacheScope; scope != "private" {
			t.Errorf("the page for %s has the cacheScope %q", params, scope)
		}
	}
}

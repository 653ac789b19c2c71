package tests

import (
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// A cache after the gate would hand a public result to every caller.
func TestWhatSomeTierMayNotSeeIsPrivate(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, `
		tier anonymous {
			deny tool:secret resource:file:///secret/* prompts/list
		}
		tier free {
			limit 100/1m
		}`+harness.KeyLine("a-key", "acme free"))
	read := func(uri string) harness.Request { return harness.Modern.Request("resources/read", `{"uri":"`+uri+`"}`) }
	for name, c := range map[string]struct {
		request        harness.Request
		members, scope string
	}{
		"a list with a denied tool": {listTools, `"tools":[{"name":"secret"}]`, "private"},
		"a list without one":        {listTools, `"tools":[{"name":"open"}]`, "public"},
		"a denied list":             {harness.Modern.Request("prompts/list", ""), `"prompts":[]`, "private"},
		"a denied resource":         {read("file:///secret/a"), `"contents":[]`, "private"},
		"an open resource":          {read("file:///open/a"), `"contents":[]`, "public"},
	} {
		for form, answer := range answerForms {
			gate.Upstream.Handle(answer(`{"ttlMs":1000,"cacheScope":"public",` + c.members + `}`))
			want := `{"ttlMs":1000,"cacheScope":"` + c.scope + `",` + c.members + `}`
			if got := gate.Send(t, c.request.Key("a-key")).WantOK(t).Result; string(got) != want {
				t.Errorf("%s as %s: got %s, want %s", name, form, got, want)
			}
		}
	}
}

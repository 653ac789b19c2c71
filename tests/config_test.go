package tests

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

func TestValidateSaysHowToFixAMistake(t *testing.T) {
	t.Parallel()
	oauth := "oauth {\nresource https://mcp.example/mcp\nissuer " + harness.NewUpstream(t).URL + "\ntier free\n}\n"
	for name, c := range map[string]struct {
		policy string
		says   []string
	}{
		"a misspelt method":       {anonymousTier("limit 1/1m for tool/call"), []string{"tool/call", "tools/call"}},
		"a misspelt selector":     {anonymousTier("limit 1/1m for tools:search"), []string{"tools:search", "tool:"}},
		"a misspelt option":       {"max_bdy 1MiB", []string{"max_bdy", "max_body", "Caddyfile:7"}},
		"a misspelt rule":         {anonymousTier("limt 1/1m"), []string{"limt", "limit", "Caddyfile:8"}},
		"a rate without a window": {anonymousTier("limit 10"), []string{"10", "Caddyfile:8"}},
		"an unknown unit":         {anonymousTier("limit 10/fortnight"), []string{"fortnight"}},
		"an empty window":         {anonymousTier("limit 10/0s"), []string{"window"}},
		"a negative limit":        {anonymousTier("limit -1/1m"), []string{"-1"}},
		"for with no selector":    {anonymousTier("limit 1/1m for"), []string{"selector"}},
		"a tier declared twice":   {anonymousTier("limit 1/1m") + anonymousTier("limit 2/1m"), []string{"anonymous"}},
		"a key's undeclared tier": {anonymousTier("limit 1/1m") + harness.KeyLine("k", "acme free"), []string{"free", "anonymous"}},
		"a passthrough's tier":    {"auth_passthrough members", []string{"members"}},
		"a key that is no hash":   {"key not-a-hash acme free", []string{"keys hash"}},
		"an impossible cost":      {anonymousTier("limit 5/1m") + "cost 6 tool:export", []string{"cost", "6", "5"}},
		"a cost above a pool":     {anonymousTier("pool 5/1m") + "cost 6 tool:export", []string{"cost", "6", "5"}},
		"a default above its cap": {anonymousTier("cap pages count 5 default 6"), []string{"default", "5"}},
		"a cap below 1":           {anonymousTier("cap pages count 0"), []string{"count"}},
		"a bad network":           {anonymousTier("networks 10.0.0.0/33"), []string{"10.0.0.0/33"}},
		"an origin with no https": {"origins app.example", []string{"app.example", "https://"}},
		"a long verify_cache":     {"verify_cache 61s", []string{"verify_cache"}},
		"an unknown reason":       {"errors {\ncode ratelimited 1\n}", []string{"ratelimited", "rate_limited"}},
		"oauth without tiers":     {oauth, []string{"tier"}},
		"passthrough with oauth":  {roomyPolicy + oauth + "auth_passthrough free", []string{"auth_passthrough", "oauth"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out := harness.Validate(t, harness.Config{Site: "mcp_gate {\n" + c.policy + "\n}"})
			out.WantFailure(t)
			harness.WantContains(t, out.Stderr[max(0, strings.LastIndex(out.Stderr, "Error: ")):], c.says...)
		})
	}
}

func TestWindowSpellings(t *testing.T) {
	t.Parallel()
	windows := map[string]time.Duration{
		"m": time.Minute, "min": time.Minute, "90s": 90 * time.Second, "h": time.Hour, "1h30m": 90 * time.Minute,
		"day": 24 * time.Hour, "d": 24 * time.Hour, "7d": 7 * 24 * time.Hour,
	}
	var rules string
	for spelling := range windows {
		rules += fmt.Sprintf("limit 1/%s for tool:%[1]s\n", spelling)
	}
	gate := harness.StartGate(t, anonymousTier(rules))
	for spelling, window := range windows {
		gate.Admitted(t, harness.Modern.Call(spelling, ""))
		wantWindow(t, gate.Refused(t, harness.Modern.Call(spelling, ""), 429, "rate_limited"), 1, window)
	}
}

func TestTheJSONFormCarriesEverything(t *testing.T) {
	t.Parallel()
	upstream := harness.NewUpstream(t)
	config := harness.Gated(`
		tier anonymous {
			limit 7/1h for tools/call
			cap pages count 5 default 2 header Count
		}
		tier pro {
			limit 50/1h except ping per account
			pool 3/1h for tool:pooled
			networks 127.2.0.0/16
		}
		cost 3 tool:pooled
		key_header X-Api-Key
		signup_url {env.SIGNUP}
		origins https://app.example
		versions 2026-07-28 2025-11-25
		max_body 1KiB
		housekeeping 9/1h
		verify_cache 5s
		errors {
			code rate_limited 4290
			null_id
		}`+fmt.Sprintf("\nkey %X acme pro", sha256.Sum256([]byte("good"))), upstream.Endpoint)
	config.Addr = harness.FreeAddr(t)
	document := harness.Adapt(t, config).WantSuccess(t).Stdout
	harness.WantContains(t, document, `"handler":"mcp_gate"`)
	gate := harness.Gate{Upstream: upstream, Caddy: harness.StartCaddy(t, harness.Config{
		JSON: document, Addr: config.Addr, Env: []string{"SIGNUP=https://example.com/keys"},
	})}

	capped := gate.Admitted(t, harness.Modern.Call("pages", "").With("Origin", "https://app.example"))
	harness.WantHeader(t, capped.Header, "Mcp-Param-Count", "2")
	gate.Spend(t, 6, anyCall)
	limited := gate.Refused(t, anyCall, 429, "rate_limited")
	wantCodeAndID(t, limited, 4290, "null")
	harness.WantContains(t, limited.Message, "https://example.com/keys")

	pooled := harness.Modern.Call("pooled", "")
	wantQuota(t, gate.Send(t, pooled.With("X-Api-Key", "good")).WantOK(t), 50, 47)
	gate.Refused(t, pooled.From("127.2.0.1"), 429, "pool_exhausted")
	wantQuota(t, gate.Send(t, harness.HTTP("GET", "/mcp")), 9, 8)
	gate.Refused(t, harness.Era("2025-03-26").Call("search", ""), 400, "unsupported_version")
	gate.Refused(t, harness.Post(strings.Repeat(" ", 1025)), 413, "too_large")

	harness.Validate(t, harness.Config{JSON: strings.Replace(document, "tools/call", "tool/call", 1)}).WantFailure(t, "tool/call")
}

func TestGatesWithOneNameAreOneGate(t *testing.T) {
	t.Parallel()
	upstream := harness.NewUpstream(t)
	named := func(name, limit string) string {
		return "mcp_gate " + name + " {\n" + anonymousTier("limit "+limit) + "}\n"
	}
	route := func(path string, gates ...string) string {
		return "route " + path + " {\n" + strings.Join(gates, "") + upstream.Proxy() + "}\n"
	}
	wiki := named("wiki", "10/1h")
	gate := harness.StartCaddy(t, harness.Config{Site: route("/a", wiki) + route("/b", wiki) + route("/twice", wiki, wiki) + route("/c", named("mail", "10/1h"))})

	for i, path := range []string{"/a", "/b", "/twice"} {
		wantQuota(t, gate.Send(t, anyCall.To(path)).WantOK(t), 10, 9-i)
	}
	wantQuota(t, gate.Send(t, anyCall.To("/c")).WantOK(t), 10, 9)
	harness.Validate(t, harness.Config{Site: route("/a", wiki) + route("/b", named("wiki", "11/1h"))}).WantFailure(t, "wiki")
}

func TestTheGateRunsBeforeHandleBlocksWhereverItIsWritten(t *testing.T) {
	t.Parallel()
	upstream := harness.NewUpstream(t)
	gate := harness.StartCaddy(t, harness.Config{Site: "handle /a {\n" + upstream.Proxy() + "}\nhandle_path /b/* {\n" + upstream.Proxy() + "}\nmcp_gate"})
	wantQuota(t, gate.Send(t, anyCall.To("/a")).WantOK(t), 10, 9)
	wantQuota(t, gate.Send(t, anyCall.To("/b/mcp")).WantOK(t), 10, 8)
}

func TestValidateBesideARunningCaddyDisturbsNothing(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, "")
	call := anyCall.Key(gate.CreateKey(t, "--account", "acme").Secret)
	gate.Spend(t, 3, call)
	harness.Validate(t, gate.Config).WantSuccess(t)
	wantQuota(t, gate.Send(t, call).WantOK(t), 60, 56)
}

func TestTheExampleWorksAsAnEditorOnWindowsSavesIt(t *testing.T) {
	t.Parallel()
	example := harness.ReadFile(t, harness.Path("Caddyfile.example"))
	config := harness.Config{Caddyfile: example, Addr: harness.FreeAddr(t)}
	clean := harness.Adapt(t, config).WantSuccess(t).Stdout
	config.Caddyfile = "\uFEFF" + strings.ReplaceAll(example, "\n", "\r\n")
	if saved := harness.Adapt(t, config).WantSuccess(t).Stdout; saved != clean {
		t.Errorf("with a BOM and CRLF:\n%s\nwithout:\n%s", saved, clean)
	}
}

func TestTheExampleListensOnLoopbackUnlessASiteIsNamed(t *testing.T) {
	t.Parallel()
	example := harness.ReadFile(t, harness.Path("Caddyfile.example"))
	adapt := func(env ...string) string {
		return harness.Command{Path: harness.CaddyBinary(t), Args: []string{"adapt", "--adapter", "caddyfile", "--config", "-"}, Stdin: example, Env: env}.
			Run(t).WantSuccess(t).Stdout
	}
	harness.WantContains(t, adapt(), `"listen":["127.0.0.1:8080"]`, `"url":"127.0.0.1:8081"`)
	harness.WantContains(t, adapt("MCPGATE_SITE=mcp.example.com"), `"listen":[":443"]`, `"host":["mcp.example.com"]`)
}

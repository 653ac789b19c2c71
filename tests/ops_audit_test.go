package tests

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

const auditLogger = "http.handlers.mcp_gate.audit"

// operationsExample returns the code block of docs/operations.md that holds a text.
func operationsExample(t *testing.T, text string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```[a-z]+\n(.*?)```").FindAllStringSubmatch(harness.ReadFile(t, harness.Path("docs/operations.md")), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("docs/operations.md has no example with %q", text)
	return ""
}

type auditLine struct {
	Gate, Account, Address, Tier, Method, Tool, Outcome string
	KeyID                                               string `json:"key_id"`
	Cost, Status                                        int
}

func TestTheAuditLog(t *testing.T) {
	t.Parallel()
	folder, upstream := t.TempDir(), harness.NewUpstream(t)
	file := filepath.Join(folder, "audit.log")
	config := harness.Gated("audit\ncost 3 tool:export\n"+anonymousTier("limit 3/1h")+"tier free {\nlimit 100/1h\n}", upstream.Endpoint)
	config.Global = fmt.Sprintf("log audit {\ninclude %s\noutput file %s\n}", auditLogger, file)
	gate := harness.StartCaddy(t, config)
	key, ip := gate.CreateKey(t, "--account", "Acme Inc."), harness.NewIP()

	search, export := harness.Modern.Call("search", `{"query":"s3cret"}`).From(ip), harness.Legacy.Call("export", "{}").From(ip)
	keyed := func(method, tool string, cost int) auditLine {
		return auditLine{"default", "Acme Inc.", ip, "free", method, tool, "admitted", key.ID, cost, 200}
	}
	var log string
	for i, c := range []struct {
		request harness.Request
		want    auditLine
	}{
		{search.Key(key.Secret), keyed("tools/call", "search", 1)},
		{search.Key(key.Secret), keyed("tools/call", "search", 1)},
		{anyList.From(ip).Key(key.Secret), keyed("prompts/list", "", 1)},
		{export, auditLine{"default", "", ip, "anonymous", "tools/call", "export", "admitted", "", 3, 200}},
		{search, auditLine{"default", "", ip, "anonymous", "tools/call", "search", "rate_limited", "", 0, 429}},
		{search.Key("s3cret"), auditLine{"default", "", ip, "", "tools/call", "search", "invalid_key", "", 0, 401}},
	} {
		gate.Send(t, c.request)
		gate.WaitUntil(t, "the request's line", func() bool {
			log = harness.ReadFile(t, file)
			return strings.Count(log, "\n") > i
		})
		lines := slices.Collect(strings.Lines(log))
		if got := harness.Decode[auditLine](t, lines[i]); got != c.want || len(lines) != i+1 || harness.Decode[struct{ Duration float64 }](t, lines[i]).Duration <= 0 {
			t.Errorf("request %d: want one more line, with %+v and a duration, got\n%s", i+1, c.want, log)
		}
	}
	if strings.Contains(log, "s3cret") || strings.Contains(log, key.Secret) || strings.Contains(gate.Logs(), `"outcome"`) {
		t.Errorf("the audit log holds a secret or an argument, or went to the main log too:\n%s", log)
	}
}

func TestTheAuditLogIsOffUnlessAsked(t *testing.T) {
	t.Parallel()
	gate := startGateWith(t, "debug", threeTiers)
	gate.Admitted(t, anyCall)
	gate.Stop(t)
	if strings.Contains(gate.Logs(), auditLogger) {
		t.Errorf("a gate without `audit` wrote to its logger:\n%s", gate.Logs())
	}
}

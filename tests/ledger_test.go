package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// farFromMidnight returns a time_zone line under which no day ends during a test.
func farFromMidnight() string {
	if hour := time.Now().UTC().Hour(); hour >= 4 && hour < 16 {
		return "time_zone UTC\n"
	}
	return "time_zone Pacific/Kiritimati\n"
}

func withLedger(policy string) string { return "ledger\n" + farFromMidnight() + policy }

func reportLines(t *testing.T, caddy *harness.Caddy, flags string) []string {
	t.Helper()
	out := caddy.CLI(t, strings.Fields("report --csv "+flags)...).WantSuccess(t)
	return strings.Split(strings.TrimSpace(out.Stdout), "\n")[1:]
}

// wantReport compares the lines of a report in CSV, after the header.
func wantReport(t *testing.T, caddy *harness.Caddy, flags string, want ...string) {
	t.Helper()
	if got := reportLines(t, caddy, flags); !slices.Equal(got, want) {
		t.Errorf("report %s:\n got %q\nwant %q", flags, got, want)
	}
}

// flood is burst with at most 100 calls in flight, which leaves this process's mock servers time to answer.
func flood(fleet []harness.Gate, calls int, request func(i int) harness.Request) *outcomes {
	var got outcomes
	var callers errgroup.Group
	callers.SetLimit(100)
	for i := range calls {
		callers.Go(func() error {
			got.record(fleet[i%len(fleet)].Try(request(i)))
			return nil
		})
	}
	_ = callers.Wait() // The outcomes have the errors.
	return &got
}

func TestTheReportCountsCallsUnitsErrorsAndRefusals(t *testing.T) {
	t.Parallel()
	onMemoryAndRedis(t, func(t *testing.T, global string) {
		gate := startGateWith(t, global, withLedger("cost 20 tool:export\n"+anonymousTier("limit 2/1h for tool:search")+withFreeTier("deny tool:erase")))
		search := harness.Modern.Call("search", "{}")
		gate.Spend(t, 2, search.Key(freeKey))
		gate.Admitted(t, harness.Legacy.Call("export", "{}").Key(freeKey))
		gate.Admitted(t, anyList.Key(freeKey))
		gate.Refused(t, harness.Modern.Call("erase", "{}").Key(freeKey), 403, "forbidden")
		gate.Admitted(t, search.Key(gate.CreateKey(t, "--account", "=1+1").Secret))
		gate.Admitted(t, search.From(harness.NewIP()))
		gate.Spend(t, 2, search)
		gate.Refused(t, search, 429, "rate_limited")
		gate.Refused(t, search.Key("wrong"), 401, "invalid_key")
		for _, failure := range []http.HandlerFunc{
			harness.Answer(`{"content":[],"isError":true}`),
			harness.AnswerSSE(`{"content":[],"isError":true}`),
			func(w http.ResponseWriter, _ *http.Request) {
				harness.SendEvent(w, `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}`)
			},
			func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "broken", http.StatusInternalServerError) },
			func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			gate.Upstream.Handle(failure)
			gate.Send(t, harness.Modern.Call("fragile", "{}").Key(freeKey))
		}

		wantReport(t, gate.Caddy, "", "(keyless),3,3,0,2", "'=1+1,1,1,0,0", "acme,8,27,5,1")
		wantReport(t, gate.Caddy, "--by tool,gate --account acme",
			"erase,default,0,0,0,1", "export,default,1,20,0,0", "fragile,default,5,5,5,0", "search,default,2,2,0,0")
		type row struct {
			Account      string
			Calls, Units int
		}
		rows := harness.Decode[[]row](t, gate.CLI(t, "report", "--json", "--account", "=1+1").WantSuccess(t).Stdout)
		if !slices.Equal(rows, []row{{"=1+1", 1, 1}}) {
			t.Errorf("the JSON has %+v", rows)
		}
		harness.WantContains(t, gate.CLI(t, "report").WantSuccess(t).Stdout, "ACCOUNT", "REFUSED", "12 calls, 31 units, 5 errors, 3 refused")
	})
}

func TestARefundedCallIsNotInTheReport(t *testing.T) {
	t.Parallel()
	gate := harness.StartCaddy(t, harness.Gated(withLedger(withFreeTier("quota 1/month")), harness.At(harness.FreeAddr(t))))
	for range 2 {
		gate.Send(t, anyCall.Key(freeKey)).WantRefusal(t, 502, "upstream_unavailable")
	}
	wantReport(t, gate, "")
	if got := strings.TrimSpace(gate.CLI(t, "report", "--json").WantSuccess(t).Stdout); got != "[]" {
		t.Errorf("an empty report is %q in JSON", got)
	}
}

func TestACallThroughTwoGatesIsOneCall(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ outer, inner, want string }{
		{"ledger", "ledger", "inner,1,3,0,1"},
		{"ledger", "", "outer,1,2,0,1"},
		{"", "ledger", "inner,1,3,0,1"},
	} {
		t.Run(c.outer+"/"+c.inner, func(t *testing.T) {
			t.Parallel()
			gateOf := func(name, policy string) string {
				return fmt.Sprintf("mcp_gate %s {\n%s%s\n}\n", name, farFromMidnight(), policy)
			}
			gate := harness.StartCaddy(t, harness.Config{Site: "route {\n" +
				gateOf("outer", "cost 2 tools/call\n"+anonymousTier("limit 100/1h")+c.outer) +
				gateOf("inner", "cost 3 tools/call\n"+anonymousTier("limit 3/1h")+c.inner) +
				harness.NewUpstream(t).Proxy() + "\n}"})
			gate.Spend(t, 1, anyCall)
			gate.Send(t, anyCall).WantRefusal(t, 429, "rate_limited")
			wantReport(t, gate, "--by gate", c.want)
		})
	}
}

func TestInventedToolNamesDoNotGrowTheLedger(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, withLedger(withFreeTier("limit 1000/1h")))
	flood([]harness.Gate{gate}, 2000, func(i int) harness.Request {
		return harness.Modern.Call(fmt.Sprint("invented_", i), "{}").Key(freeKey)
	}).wantOnly(t, "admitted", "rate_limited")
	if rows := len(reportLines(t, gate.Caddy, "--by tool")); rows > 133 {
		t.Errorf("2,000 names made %d rows", rows)
	}
	wantReport(t, gate.Caddy, "", "acme,1000,1000,0,1000")

	gate.CLI(t, "reset", "--account", "acme").WantSuccess(t)
	gate.Upstream.Handle(harness.Answer(`{"tools":[{"name":"real","inputSchema":{"type":"object"}}]}`))
	gate.Admitted(t, listTools.Key(freeKey))
	gate.Admitted(t, harness.Modern.Call("real", "{}").Key(freeKey))
	if lines := reportLines(t, gate.Caddy, "--by tool"); !slices.Contains(lines, "real,1,1,0,0") {
		t.Errorf("a tool that the server lists has no row: %q", lines)
	}
}

func TestAWrongReportOrZoneGetsTheRemedy(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, withLedger(threeTiers))
	gate.Admitted(t, anyCall)
	for flags, says := range map[string]string{
		"--month 2026-13":                   "YYYY-MM",
		"--month=":                          "--month is empty",
		"--from 11/03/2026":                 "YYYY-MM-DD",
		"--from 2026-11-02 --to 2026-11-01": "earlier day",
		"--month 2026-11 --to 2026-11-01":   "not both",
		"--by team":                         "account, tool, day and gate",
		"--csv --json":                      "either",
	} {
		if out := gate.CLI(t, strings.Fields("report "+flags)...); out.ExitCode != 2 || out.Stdout != "" || !strings.Contains(out.Stderr, says) {
			t.Errorf("report %s: want exit code 2 and %q, got %+v", flags, says, out)
		}
	}
	harness.WantContains(t, gate.CLI(t, "report", "--account", "acne").WantSuccess(t).Stderr, "check the spelling")
	for line, says := range map[string]string{"time_zone CEST": "Europe/Berlin", "ledger 1h": "90d"} {
		gate.TryReload(t, harness.Gated(line, gate.Upstream.Endpoint)).WantFailure(t, says)
	}
	wantReport(t, gate.Caddy, "", "(keyless),1,1,0,0")

	gate.Reload(t, harness.Gated(threeTiers, gate.Upstream.Endpoint))
	gate.CLI(t, "report").WantFailure(t, "add the line `ledger`")
}

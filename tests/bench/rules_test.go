package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// These modes send one call, which every rule matches and admits, so they differ only in their rules.
func init() {
	var ten strings.Builder
	for i := range 5 {
		fmt.Fprintf(&ten, "require tool:write_file path under /srv/other%d /srv/data\n", i)
		fmt.Fprintf(&ten, "require tool:write_file repo in sandbox%d-* acme/*\n", i)
	}
	withRules := func(rules string) func(testing.TB, *upstream) *subject {
		return func(t testing.TB, u *upstream) *subject {
			const arguments = `{"path":"/srv/data/reports/2026.txt","repo":"acme/web","owner":"account-0","limit":20,"content":"a short text"}`
			s := startCaddy(t, u.gated(roomyTier+keyLines(1, "free")+rules))
			s.request = harness.Modern.Call("write_file", arguments).Key(keyFormat)
			// A refused argument gets HTTP 200 too, and would be measured as a fast success.
			if s.Send(t, s.request.Key(key(0))).Tool(t).IsError {
				t.Fatal("the rules refuse the call")
			}
			return s
		}
	}
	modes = append(modes,
		mode{"rules-none", withRules("")},
		mode{"rules-ten", withRules(ten.String())},
		mode{"rules-expression", withRules("require tool:write_file `args.limit <= 100 && args.owner == caller.account`\n")},
	)
}

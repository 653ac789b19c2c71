package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

const module = "github.com/caddy-mcpgate/mcpgate"

// layers lists the plugin's packages from the top down. Each may import only those of later layers.
var layers = [][]string{
	{"cmd/caddy"},
	{"caddymodule"},
	{"internal/cli"},
	{"internal/admin", "internal/doctor"},
	{"internal/upstream/bridge", "internal/upstream/merge", "internal/upstream/translate"},
	{"internal/upstream/link"},
	{"internal/upstream/call", "internal/upstream/percaller", "internal/upstream/stdio"},
	{"internal/gate", "internal/upstream"},
	{"internal/listing", "internal/streams", "internal/auth", "internal/assertion", "internal/metrics", "internal/policy", "internal/ledger"},
	{"internal/limit/redislimit", "internal/limit/snapshot"},
	{"internal/limit/memory"},
	{"internal/limit/tally"},
	{"internal/toolslock", "internal/keys", "internal/limit", "internal/admission", "internal/refusallog"},
	{"internal/fleet", "internal/message"},
	{"internal/address", "internal/budget", "internal/capacity", "internal/refusal", "internal/sse"},
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	list := harness.Command{Path: "go", Args: append([]string{"list"}, args...), Dir: harness.Path()}
	return strings.Fields(list.Run(t).WantSuccess(t).Stdout)
}

func layerOf(path string) int {
	return slices.IndexFunc(layers, func(layer []string) bool {
		return slices.ContainsFunc(layer, func(name string) bool { return strings.HasPrefix(path+"/", module+"/"+name+"/") })
	})
}

func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	for _, line := range goList(t, "-deps", "-f", `{{range .Imports}}{{$.ImportPath}}>{{.}} {{end}}`, "./cmd/caddy") {
		from, to, _ := strings.Cut(line, ">")
		if strings.HasPrefix(to, module) && !strings.HasPrefix(to, from+"/") && layerOf(to) <= layerOf(from) {
			t.Errorf("%s imports %s, which is not below it in layers", from, to)
		}
	}
}

func TestWhatEachPartMayLink(t *testing.T) {
	t.Parallel()
	const caddy = "github.com/caddyserver/"
	for path, forbidden := range map[string][]string{
		"cmd/caddy":       {"modernc.org/sqlite", "github.com/modelcontextprotocol/"},
		"internal/...":    {caddy + "caddy"},
		"internal/policy": {"github.com/redis/"},
		"cmd/toolserver":  {caddy, module + "/internal/"},
	} {
		for _, dependency := range goList(t, "-deps", "./"+path) {
			isForbidden := slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) })
			if isForbidden && dependency != module+"/internal/message" {
				t.Errorf("%s links %s", path, dependency)
			}
		}
	}
}

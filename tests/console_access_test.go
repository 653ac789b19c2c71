package tests

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// consoleOptions returns the `admin` block of docs/operations.md, for this Caddy's admin address.
func consoleOptions(t *testing.T, caddy *harness.Caddy) string {
	block := regexp.MustCompile(`(?s)admin .*?\}`).FindString(operationsExample(t, "origins "))
	return strings.ReplaceAll(block, "localhost:2019", caddy.Admin.Addr) + "\n"
}

func TestConsoleCommandRelaysOnlyTheConsoleAndOnlyUnderItsSecret(t *testing.T) {
	t.Parallel()
	gate := harness.StartGate(t, threeTiers)
	relay := harness.At(harness.FreeAddr(t))
	url := gate.StartConsole(t, "--port", relay.Port())
	secret := strings.TrimPrefix(url, relay.URL)

	harness.WantContains(t, relay.Send(t, harness.HTTP(http.MethodGet, secret).With("Sec-Fetch-Mode", "navigate")).WantStatus(t, 200).Body, "Create key")
	for _, path := range []string{"/", "/keys", "/mcp-gate/keys", "//keys", strings.ToLower(secret), secret + "config", secret + "../config/", secret + "%2e%2e/config/"} {
		relay.Send(t, harness.HTTP(http.MethodGet, path)).WantStatus(t, 404)
	}
	create := harness.Post(`{"account":"acme"}`).To(secret+"keys").With("Referer", url)
	relay.Send(t, create.With("Origin", "http://127.0.0.1:1")).WantStatus(t, 403)
	relay.Send(t, create.With("Content-Type", "text/plain")).WantStatus(t, 415)
	key := harness.Decode[harness.Key](t, relay.Send(t, create.With("Origin", relay.URL)).WantStatus(t, 200).Body)
	gate.Admitted(t, anyCall.Key(key.Secret))
	gate.CLI(t, "console", "--port", relay.Port()).WantFailure(t, "choose another --port")

	gate.Stop(t)
	if strings.Contains(gate.Logs(), secret) {
		t.Error("Caddy logged the relay's secret")
	}
	harness.WantContains(t, relay.Send(t, create).WantStatus(t, 502).Body, "cannot reach Caddy")
	gate.CLI(t, "console").WantFailure(t, "start Caddy")
}

func TestConsoleCannotBeDrivenFromAnotherOrigin(t *testing.T) {
	t.Parallel()
	stranger, listed := harness.NewUpstream(t), harness.NewUpstream(t)
	for _, site := range []*harness.Upstream{stranger, listed} {
		site.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><title>elsewhere</title>") })
	}
	upstream := harness.NewUpstream(t)
	gate := harness.Gate{Caddy: harness.NewCaddy(t, harness.Gated(threeTiers, upstream.Endpoint)), Upstream: upstream}
	// Caddy itself lets the listed site in, so only the API's own checks stand in its way.
	gate.Config.Global = strings.Replace(consoleOptions(t, gate.Caddy), `""`, `"" `+listed.Addr, 1)
	gate.Start(t)
	key, direct := gate.CreateKey(t, "--account", "acme"), gate.Admin.URL+"/mcp-gate/"
	harness.Browse(t, direct, "services", nil, "Redis not used")

	harness.Browse(t, gate.StartConsole(t), "foreign", nil, "keys/revoke", `{"id":"`+key.ID+`"}`, stranger.URL)
	harness.Browse(t, direct, "foreign", nil, "keys/revoke", `{"id":"`+key.ID+`"}`, stranger.URL, listed.URL)
	gate.Admitted(t, anyCall.Key(key.Secret))

	// The empty origin must not open Caddy's own routes either.
	harness.Browse(t, direct, "foreign", nil, "/stop", "", stranger.URL)
	gate.Admitted(t, anyCall.Key(key.Secret))
}

package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

func TestOAuthClaimOptions(t *testing.T) {
	t.Parallel()
	issuer, cognito := startIssuer(t, ""), startIssuer(t, "/pool")
	gate := harness.StartGate(t, threeTiers+issuer.block("account_claim sub client_id")+cognito.block("audience agent\naudience_claim client_id")+
		"require_scope books:read tool:read\nrequire_scope books:admin tool:drop\nscope_implies books:write books:read")

	t.Run("a scope implies another, for tokens and keys", func(t *testing.T) {
		for _, writer := range []string{
			issuer.token(t, tokenClaims{"scope": "books:write"}), gate.CreateKey(t, "--account", "acme", "--scope", "books:write").Secret,
		} {
			harness.WantHeader(t, gate.Admitted(t, harness.Modern.Call("read", "").Key(writer)).Header, "X-Mcp-Gate-Scopes", "books:write books:read")
			gate.Refused(t, harness.Modern.Call("drop", "").Key(writer), 403, "insufficient_scope")
		}
	})
	t.Run("a machine's token needs no subject", func(t *testing.T) {
		token := issuer.token(t, tokenClaims{"sub": nil, "client_id": "robot"})
		harness.WantHeader(t, gate.Admitted(t, anyCall.Key(token)).Header, "X-Mcp-Gate-Account", "robot")
		gate.Refused(t, anyCall.Key(issuer.token(t, tokenClaims{"sub": nil})), 401, "invalid_key")
	})
	t.Run("the audience is in another claim, and an ID token is refused", func(t *testing.T) {
		gate.Admitted(t, anyCall.Key(cognito.token(t, tokenClaims{"aud": nil, "client_id": "agent", "token_use": "access"})))
		gate.Refused(t, anyCall.Key(cognito.token(t, tokenClaims{"aud": "agent", "client_id": "other"})), 401, "invalid_key")
		response := gate.Refused(t, anyCall.Key(cognito.token(t, tokenClaims{"client_id": "agent", "token_use": "id"})), 401, "invalid_key")
		harness.WantContains(t, response.Message, "ID token")
	})
	t.Run("equal URLs are one audience", func(t *testing.T) {
		gate.Admitted(t, anyCall.Key(issuer.token(t, tokenClaims{"aud": "https://MCP.example.com:443/mcp"})))
	})
}

func TestDocsKeyLinesAdmitNobodyWithoutAKey(t *testing.T) {
	t.Parallel()
	examples := blocksIn(pages(t)["docs/keys.md"], "caddyfile")
	example := examples[slices.IndexFunc(examples, func(block string) bool { return strings.Contains(block, "\tkey ") })]
	_, site, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(example), "}"), "{")
	upstream := harness.NewUpstream(t)
	caddy := harness.StartCaddy(t, harness.Config{Site: strings.Replace(site, "127.0.0.1:8081", upstream.Addr, 1)})
	gate := harness.Gate{Caddy: caddy, Upstream: upstream}
	gate.Refused(t, anyCall, 401, "auth_required")
	gate.Admitted(t, anyCall.Key("test")) // The example's first line has the hash of this word.
}

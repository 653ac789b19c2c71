package tests

import (
	"context"
	"net/http"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// signInAs connects the official Go client, which signs the person in, and returns the person's token.
func signInAs(t *testing.T, person, url string) string {
	t.Helper()
	redirect := "http://" + harness.FreeAddr(t) + "/callback"
	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{RedirectURIs: []string{redirect}, TokenEndpointAuthMethod: "none"},
		},
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			return browseToRedirect(args.URL+"&login_hint="+person, redirect)
		},
	})
	harness.Must(t, err)
	client := mcp.NewClient(&mcp.Implementation{Name: "mcpgate-tests", Version: "1"}, nil)
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url, OAuthHandler: handler}, nil)
	harness.Must(t, err)
	defer session.Close()
	tokens, err := handler.TokenSource(t.Context())
	harness.Must(t, err)
	token, err := tokens.Token()
	harness.Must(t, err)
	return token.AccessToken
}

func TestOAuthSignInPutsTwoPeopleInOneTeam(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"jwt", "opaque"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			issuer := harness.At(harness.FreeAddr(t))
			gate := harness.StartGate(t, `
				tier free {
					limit 2/1h for tools/call
					limit 4/1d for tools/call per account
				}
				bind_sessions `+sessionSecret+`
				oauth {
					resource {$SITE_URL}/mcp
					issuer `+issuer.URL+`
					scopes_supported books:read
					account_claim team
					tier free
				}
				introspect `+issuer.URL+`/token/introspection {
					client_id gate
					client_secret "p:+ /%"
					audience {$SITE_URL}/mcp
					account_claim team
				}`)
			serveSignInTools(gate.Upstream)
			resource := gate.URL + "/mcp"
			harness.Node(t, "oauth-server.mjs", issuer.URL, resource, format).Start(t).WaitForLog(t, "listening")
			alice, bob, carol := signInAs(t, "alice", resource), signInAs(t, "bob", resource), signInAs(t, "carol", resource)
			aliceAgain, teamKey := signInAs(t, "alice", resource), gate.CreateKey(t, "--account", "search").Secret
			gate.Upstream.Handle(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Mcp-Session-Id", "session")
				harness.Answer(`{}`)(w, r)
			})

			list := harness.Legacy.Request("tools/list", "")
			inSession := list.With("Mcp-Session-Id", gate.Send(t, list.Key(alice)).WantOK(t).Header.Get("Mcp-Session-Id"))
			gate.Admitted(t, inSession.Key(aliceAgain))
			gate.Refused(t, inSession.Key(bob), 404, "unknown_session")

			gate.Spend(t, 2, anyCall.Key(alice))
			harness.WantContains(t, gate.Refused(t, anyCall.Key(aliceAgain), 429, "rate_limited").Message, "per hour")
			for _, credential := range []string{bob, teamKey} {
				harness.WantHeader(t, gate.Admitted(t, anyCall.Key(credential)).Header, "X-Mcp-Gate-Account", "search")
			}
			for _, credential := range []string{bob, teamKey} {
				harness.WantContains(t, gate.Refused(t, anyCall.Key(credential), 429, "rate_limited").Message, "per day")
			}
			harness.WantContains(t, gate.CLI(t, "usage", "--account", "search").WantSuccess(t).Stdout, "alice", "bob")

			gate.CLI(t, "accounts", "suspend", "search").WantSuccess(t)
			gate.Refused(t, list.Key(alice), 403, "suspended")
			gate.Refused(t, list.Key(bob), 403, "suspended")
			harness.WantHeader(t, gate.Admitted(t, anyCall.Key(carol)).Header, "X-Mcp-Gate-Account", "ads")
		})
	}
}

package gate

import (
	"net/http"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/address"
	"github.com/caddy-mcpgate/mcpgate/internal/auth"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// identify finds the caller and its tier. A credential that was sent is
// verified or refused, never taken as absent.
func (x *Exchange) identify() *refusal.Refusal {
	g := x.gate
	x.identified = true
	var denial *auth.Denial
	if x.token, denial = x.credential(); denial != nil {
		return x.denied(denial)
	}
	if x.token != "" {
		if x.caller, denial = g.Verifier.Verify(x.request.Context(), x.token, x.from); denial != nil {
			return x.denied(denial)
		}
		x.tier = g.Policy.Tier(x.caller.Tier)
		return nil
	}
	if g.Passthrough != nil && len(x.request.Header["Authorization"]) > 0 {
		x.tier, x.passthrough = g.Passthrough, true
		return nil
	}
	if x.tier = g.Policy.KeylessTier(x.from); x.tier == nil {
		return x.authRequired("This MCP server", nil)
	}
	return nil
}

func (x *Exchange) credential() (string, *auth.Denial) {
	header, keyHeader := x.request.Header, x.gate.KeyHeader
	if x.gate.Passthrough != nil {
		header = http.Header{keyHeader: header[keyHeader]}
	}
	token, denial := auth.Credential(header, keyHeader)
	if token == "" && denial == nil && x.outer != nil && x.gate.Passthrough == nil {
		return x.outer.token, nil // the outer gate took it off the request
	}
	return token, denial
}

func (x *Exchange) denied(denial *auth.Denial) *refusal.Refusal {
	if x.caller = denial.Caller; x.caller != nil {
		x.tier = x.gate.Policy.Tier(x.caller.Tier)
	}
	refused := &refusal.Refusal{Reason: refusal.InvalidKey, Message: denial.Message}
	switch denial.Kind {
	case auth.Suspended:
		refused.Reason = refusal.Suspended
	case auth.Forbidden:
		refused.Reason = refusal.Forbidden
	case auth.Throttled:
		refused.Reason, refused.RetryAfter = refusal.TooManyFailures, denial.RetryAfter
		refused.Message += " Retry in " + string(appendCount(nil, refusal.Seconds(denial.RetryAfter), "second")) + "."
		refused.Limit, refused.Window = auth.GuessLimit, auth.GuessWindow
	case auth.Unavailable:
		refused.Reason, refused.RetryAfter = refusal.Unavailable, unavailableWait
	}
	return refused
}

func (x *Exchange) authRequired(what string, scopes []string) *refusal.Refusal {
	how := "Send a key as Authorization: Bearer <key>."
	if len(x.gate.Verifier.Resources()) > 0 {
		how = "Sign in, or send a key as Authorization: Bearer <key>."
	}
	refused := refusal.New(refusal.AuthRequired, "%s needs a credential. %s%s", what, how, x.gate.signupHint())
	refused.Scopes = scopes
	return refused
}

func (g *Gate) signupHint() string {
	if g.SignupURL == "" {
		return ""
	}
	return " Get a key at " + g.SignupURL
}

// keyless is false for a passthrough caller, who has a credential of the upstream's.
func (x *Exchange) keyless() bool { return x.caller == nil && !x.passthrough }

// subject is who the request is counted against.
func (x *Exchange) subject() limit.Subject {
	if x.caller != nil {
		return x.caller.Subject()
	}
	return limit.Subject{Gate: x.gate.Name, Addr: address.Counted(x.from)}
}

// passIdentity tells the upstream what the gate knows of the caller.
func (x *Exchange) passIdentity(header http.Header) {
	x.setHeader(header, "X-Mcp-Gate-Tier", message.EncodeHeaderValue(x.tier.Name))
	if c := x.caller; c != nil {
		for _, h := range [...]struct{ name, value string }{
			{"X-Mcp-Gate-Account", c.Account}, {"X-Mcp-Gate-Key", c.KeyID}, {"X-Mcp-Gate-Scopes", c.ScopeList},
		} {
			if h.value != "" {
				x.setHeader(header, h.name, message.EncodeHeaderValue(h.value))
			}
		}
	}
}

// CGI-style servers read these as hyphens.
var hyphenLookalikes = strings.NewReplacer("_", "-", ".", "-")

func isIdentityHeader(name string) bool {
	const prefix = "X-Mcp-Gate-"
	return len(name) >= len(prefix) && name[0]|0x20 == 'x' && strings.EqualFold(hyphenLookalikes.Replace(name[:len(prefix)]), prefix)
}

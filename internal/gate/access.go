package gate

import (
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

func (x *Exchange) checkAccess() *refusal.Refusal {
	p := x.gate.Policy
	refused := x.accessRefusal()
	switch {
	case refused != nil && p.DryRun:
		x.dryRun(refused.Reason, "access")
		return nil
	case refused == nil && x.tier.WouldDeny(&x.asks):
		reason := refusal.Forbidden
		if x.keyless() && p.CredentialHelps(&x.asks) {
			reason = refusal.AuthRequired
		}
		x.dryRun(reason, "deny "+x.tier.DryDeny.String())
	}
	return refused
}

func (x *Exchange) accessRefusal() *refusal.Refusal {
	p := x.gate.Policy
	permitted, needed := x.tier.Permits(&x.asks), p.NeededScopes(&x.asks)
	switch {
	case permitted && x.hasScopes(needed):
		return nil
	case x.keyless() && (permitted || p.CredentialHelps(&x.asks)):
		return x.authRequired(x.wanted(), needed) // a 401 is what starts a client's sign-in
	case !permitted || x.passthrough:
		return refusal.New(refusal.Forbidden, "%s is not available in your tier, %s. Retrying will not help.", x.wanted(), x.tier.Name)
	}
	refused := refusal.New(refusal.InsufficientScope, "%s needs a credential with the scope %s. Sign in again to grant it, or use a key that has it.",
		x.wanted(), strings.Join(needed, " and "))
	refused.Scopes = needed
	return refused
}

func (x *Exchange) hasScopes(needed []string) bool {
	return !slices.ContainsFunc(needed, func(scope string) bool {
		return x.caller == nil || !slices.Contains(x.caller.Scopes, scope)
	})
}

// wanted names what the request asks for, to start a sentence.
func (x *Exchange) wanted() string {
	m := &x.message
	switch kind := message.KindUsedBy(m.Method); {
	case kind != "":
		return "The " + string(kind) + " " + message.Quote(m.Name)
	case len(m.Mentions) == 1:
		return m.Method + " of the " + string(m.Mentions[0].Kind) + " " + message.Quote(m.Mentions[0].Name)
	case len(m.Mentions) > 1:
		return m.Method + " of something that you named"
	case m.Method != "":
		return "The method " + message.Quote(m.Method)
	}
	return "This MCP server"
}

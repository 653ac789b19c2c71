package gate

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/auth"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

const unavailableWait = 30 * time.Second

func unavailable(cause string) *refusal.Refusal {
	refused := refusal.New(refusal.Unavailable, "%s Retry in %d seconds.", cause, unavailableWait/time.Second)
	refused.RetryAfter = unavailableWait
	return refused
}

// refuse answers with a JSON-RPC error.
func (x *Exchange) refuse(refused *refusal.Refusal) {
	x.outcome = string(refused.Reason)
	x.message.ReadEra(x.request.Header)
	if !x.identified {
		x.identify() // only for the caller's RateLimit headers
	}
	x.look()
	if x.upstream.cancel == nil {
		x.outer.refund()
	}

	header := x.response.Header()
	switch refused.Reason {
	case refusal.InvalidKey, refusal.AuthRequired, refusal.InsufficientScope:
		header.Set("WWW-Authenticate", x.challenge(refused))
	case refusal.MethodNotAllowed:
		header.Set("Allow", x.gate.allowedMethods())
	}
	if refused.RetryAfter > 0 {
		x.setHeader(header, "Retry-After", strconv.FormatInt(refusal.Seconds(refused.RetryAfter), 10))
	}
	if !x.bodyRead && x.request.ContentLength != 0 && x.request.ProtoMajor == 1 {
		header.Set("Connection", "close") // or net/http waits for the rest before it answers
	}
	x.answer(x.gate.Style.Render(x.message.ForRefusal(), refused))
}

// answer sends the gate's own response, in place of any that the upstream had begun.
func (x *Exchange) answer(status int, body []byte) {
	header := x.response.Header()
	if x.upstream.cancel != nil {
		for _, name := range []string{"Content-Encoding", "Etag", "Last-Modified", "Cache-Control", "Trailer"} {
			delete(header, name)
		}
	}
	x.setHeader(header, "Content-Type", "application/json")
	x.setHeader(header, "Content-Length", strconv.Itoa(len(body)))
	x.response.send(status)
	_, _ = x.response.ResponseWriter.Write(body) // it fails only if the client has gone
}

// challenge follows RFC 6750 and RFC 9728. It names resource metadata only where
// a sign-in can work, since clients start one when they see it.
func (x *Exchange) challenge(refused *refusal.Refusal) string {
	var parameters []string
	add := func(name, value string) { parameters = append(parameters, name+"="+strconv.Quote(value)) }
	switch refused.Reason {
	case refusal.InvalidKey:
		add("error", "invalid_token")
	case refusal.InsufficientScope:
		add("error", "insufficient_scope")
	}
	scopes := refused.Scopes
	resource, hasOAuth := ResourceFor(x.gate.Verifier.Resources(), x.request.Host)
	if hasOAuth {
		add("resource_metadata", resource.MetadataURL)
		if len(scopes) == 0 {
			scopes = x.scopesToAskFor(resource)
		}
	}
	if len(scopes) > 0 {
		add("scope", strings.Join(scopes, " "))
	}
	if !hasOAuth {
		add("realm", x.gate.Name)
	}
	return "Bearer " + strings.Join(parameters, ", ")
}

func (x *Exchange) scopesToAskFor(resource auth.Resource) []string {
	p := x.gate.Policy
	scopes := p.NeededScopes(&x.asks)
	if len(scopes) == 0 {
		scopes = resource.Scopes
	}
	if len(scopes) > 0 {
		return scopes
	}
	for _, need := range p.ScopeRules {
		scopes = append(scopes, need.Scope)
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// ResourceFor returns the first resource on a request's host, or else the first of all.
func ResourceFor(resources []auth.Resource, host string) (resource auth.Resource, found bool) {
	if len(resources) == 0 {
		return auth.Resource{}, false
	}
	return resources[max(0, slices.IndexFunc(resources, func(r auth.Resource) bool { return IsOnHost(r, host) }))], true
}

// IsOnHost reports whether a resource's URL has the host of a request.
func IsOnHost(resource auth.Resource, host string) bool {
	u, err := url.Parse(resource.URL)
	if err != nil {
		return false
	}
	port := defaultPorts[u.Scheme]
	return strings.EqualFold(strings.TrimSuffix(u.Host, port), strings.TrimSuffix(host, port))
}

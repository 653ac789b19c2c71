// Package gate takes a request from the client to the upstream, or refuses it.
//
// Its guarantee: a refused request reaches no upstream and spends nothing, and
// a forwarded one is the very message that the rules were applied to.
// [Exchange.Serve] is the way of a request.
package gate

import (
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/caddy-mcpgate/mcpgate/internal/auth"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// Config is everything that a gate works with.
type Config struct {
	Name     string
	Policy   *policy.Policy
	Verifier *auth.Verifier
	Limiter  limit.Limiter
	State    *State
	Bodies   *Bodies
	Logger   *slog.Logger

	Origins Origins
	// Versions, if any, are the only MCP revisions admitted.
	Versions []string
	MaxBody  int64
	// KeyHeader is a second header that may hold a key, in canonical spelling.
	KeyHeader string
	// Passthrough is the tier of callers whose Authorization is the upstream's business.
	Passthrough *policy.Tier
	// SessionSecret, if any, signs Mcp-Session-Id.
	SessionSecret []byte
	// CacheSize is in bytes. Zero is no cache.
	CacheSize int64
	SignupURL string
	Style     refusal.Style

	// StatusOf returns the HTTP status that an error from Next stands for.
	StatusOf func(error) int
}

// Gate is one gate on one route.
type Gate struct {
	Config

	cache      *cache
	modernOnly bool
	// logBudget keeps a flood of requests from becoming a flood of log lines.
	logBudget *rate.Limiter
}

// Next is the handler behind the gate.
type Next interface {
	ServeHTTP(http.ResponseWriter, *http.Request) error
}

// New returns a gate. Close it when its configuration is unloaded.
func New(config Config) *Gate {
	g := &Gate{Config: config, logBudget: rate.NewLimiter(10, 100)}
	g.modernOnly = len(g.Versions) > 0 && !slices.ContainsFunc(g.Versions, message.IsLegacy)
	if g.CacheSize > 0 {
		g.cache = newCache(g.CacheSize)
	}
	return g
}

// Close frees the cache. Requests in flight go on.
func (g *Gate) Close() {
	if g.cache != nil {
		g.cache.close()
	}
}

// Begin starts the exchange for a request from the client at an address. It
// returns nil if the request has already passed a gate of this name.
func (g *Gate) Begin(w http.ResponseWriter, r *http.Request, from netip.Addr) *Exchange {
	outer, _ := r.Context().Value(exchangeKey{}).(*Exchange)
	for passed := outer; passed != nil; passed = passed.outer {
		if passed.gate.Name == g.Name {
			return nil
		}
	}
	x := &Exchange{gate: g, request: r, from: from, started: time.Now(), outer: outer}
	x.response = response{ResponseWriter: w, x: x}
	if outer != nil {
		outer.inner = x
	}
	return x
}

// Serve answers the request, itself or through next. It returns only those of
// next's errors that are not the gate's to word, such as another handler's 404.
func (x *Exchange) Serve(next Next) error {
	defer x.finish()
	dropHopHeaders(x.request.Header)
	if refused := x.checkOrigin(); refused != nil {
		x.refuse(refused)
		return nil
	}
	if x.answerPreflight() {
		return nil
	}
	if refused := x.admit(); refused != nil {
		x.refuse(refused)
		return nil
	}
	if x.answerFromCache() {
		return nil
	}
	return x.forward(next)
}

// steps is the steps that may refuse a request. The first refusal ends it.
var steps = [...]func(*Exchange) *refusal.Refusal{
	(*Exchange).checkTransport,
	(*Exchange).readBody,
	(*Exchange).identify,
	(*Exchange).validate,
	(*Exchange).checkSession,
	(*Exchange).checkAccess,
	(*Exchange).applyCaps,
	(*Exchange).takeSlots,
	(*Exchange).charge,
}

func (x *Exchange) admit() *refusal.Refusal {
	for _, step := range steps {
		if refused := step(x); refused != nil {
			return refused
		}
	}
	x.outcome = Admitted
	return nil
}

func (x *Exchange) validate() *refusal.Refusal {
	if x.unreadable != nil {
		return x.unreadable
	}
	return x.message.Check(x.request.Header, x.gate.Versions)
}

package gate

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// price fills in what the request would spend, and returns a dry-run pool that
// has to be tried apart because an enforced one applies too.
func (x *Exchange) price() (tried *limit.Pool) {
	p := x.gate.Policy
	x.spend = limit.Charge{Subject: x.subject(), Tier: x.tier.Name, Cost: 1}
	if window := p.HousekeepingWindow(x.request.Method, &x.message); window != nil {
		x.spend.Windows = append(x.windows[:0], window)
		return nil
	}
	x.spend.Cost, x.spend.Windows = p.Cost(&x.asks), x.tier.AppendWindows(x.windows[:0], &x.asks)
	if x.spend.Pool, tried = x.tier.PoolsFor(&x.asks); x.spend.Pool == nil {
		x.spend.Pool, tried = tried, nil
	}
	return tried
}

func (x *Exchange) charge() *refusal.Refusal {
	ctx, limiter, tried := x.request.Context(), x.gate.Limiter, x.price()
	verdict, err := limiter.Charge(ctx, x.spend)
	x.asked = true
	if err != nil {
		return unavailable("The gateway cannot check its limits right now.")
	}
	if x.standing = verdict; !verdict.Admitted() {
		return x.overLimit()
	}
	x.charged = true
	if verdict.WouldRefuse != nil {
		x.dryRun(refusal.RateLimited, "limit "+strconv.FormatInt(verdict.WouldRefuse.Units, 10)+"/"+verdict.WouldRefuse.Name)
	}
	if tried != nil {
		// A dry run that fails refuses nothing.
		verdict, _ = limiter.Charge(ctx, limit.Charge{Subject: x.spend.Subject, Tier: x.spend.Tier, Cost: x.spend.Cost, Pool: tried})
	}
	if verdict.PoolWouldRefuse {
		x.dryRun(refusal.PoolExhausted, "pool "+cmp.Or(tried, x.spend.Pool).Name)
	}
	return nil
}

// look learns the standing of a caller whose request was refused before its charge.
func (x *Exchange) look() {
	if x.asked || x.tier == nil {
		return
	}
	x.price()
	x.spend.Cost, x.spend.Pool, x.asked = 0, nil, true
	x.standing, _ = x.gate.Limiter.Charge(x.request.Context(), x.spend) // unknown: no headers
}

// refund gives back what the request spent, here and at the gates before.
func (x *Exchange) refund() {
	for ; x != nil; x = x.outer {
		if !x.charged {
			continue
		}
		if standing, err := x.gate.Limiter.Refund(context.WithoutCancel(x.request.Context()), x.spend, x.standing); err == nil {
			x.standing, x.charged = standing, false
		}
	}
}

func (x *Exchange) overLimit() *refusal.Refusal {
	refused := &refusal.Refusal{RetryAfter: max(x.standing.RetryAfter, time.Millisecond)}
	text := make([]byte, 0, 256)
	if window := x.standing.Refused; window != nil {
		refused.Reason, refused.Limit, refused.Window = refusal.RateLimited, window.Units, window.Span
		text = x.appendRate(append(text, "Rate limit reached: you may use "...), window.Units, window.Span)
		if _, scope, scoped := strings.Cut(window.Name, " "); scoped {
			text = append(append(text, ' '), scope...)
		}
		if window.PerAccount && x.caller != nil {
			text = append(text, ", over all your account's keys"...)
		}
	} else {
		pool := x.spend.Pool
		refused.Reason, refused.Limit, refused.Window = refusal.PoolExhausted, pool.Units, pool.Span
		text = append(text, "The capacity shared by all callers in the "+x.tier.Name+" tier, "...)
		text = append(x.appendRate(text, pool.Units, pool.Span), ", is used up for the moment; your own limits are not"...)
	}
	if x.spend.Cost > 1 {
		text = strconv.AppendInt(append(text, ". This request costs "...), x.spend.Cost, 10)
	}
	text = append(appendCount(append(text, ". Retry in "...), refusal.Seconds(refused.RetryAfter), "second"), '.')
	if x.keyless() {
		text = append(append(text, " An API key lifts this limit."...), x.gate.signupHint()...)
	}
	refused.Message = string(text)
	return refused
}

var spanNames = map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", 24 * time.Hour: "day"}

func (x *Exchange) appendRate(text []byte, units int64, span time.Duration) []byte {
	unit := "request"
	if len(x.gate.Policy.Costs) > 0 {
		unit = "unit"
	}
	name, named := spanNames[span]
	if !named {
		name = policy.SpanText(span)
	}
	return append(append(appendCount(text, units, unit), " per "...), name...)
}

func appendCount(text []byte, n int64, noun string) []byte {
	if text = append(append(strconv.AppendInt(text, n, 10), ' '), noun...); n != 1 {
		return append(text, 's')
	}
	return text
}

func (x *Exchange) setRateLimitHeaders(header http.Header) {
	standing := &x.standing
	if standing.Tightest == nil {
		return
	}
	for inner := x.inner; inner != nil; inner = inner.inner {
		if inner.standing.Tightest != nil && inner.standing.Remaining <= standing.Remaining {
			return // the tighter gate has set them
		}
	}
	var buffer [64]byte
	digits := strconv.AppendInt(buffer[:0], standing.Tightest.Units, 10)
	remaining := len(digits)
	digits = strconv.AppendInt(digits, standing.Remaining, 10)
	reset := len(digits)
	all := string(strconv.AppendInt(digits, refusal.Seconds(standing.Reset), 10)) // one allocation for the three
	x.setHeader(header, "Ratelimit-Limit", all[:remaining])
	x.setHeader(header, "Ratelimit-Remaining", all[remaining:reset])
	x.setHeader(header, "Ratelimit-Reset", all[reset:])
}

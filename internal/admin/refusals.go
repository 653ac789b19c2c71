package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/metrics"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

func init() {
	serve(ListRefusals, Backend.listRefusals)
}

// maxThrottledShown keeps strangers' addresses from burying a named caller's own refusals.
const maxThrottledShown = 5

func (b Backend) listRefusals(ctx context.Context, q RefusalQuery) ([]Refusal, error) {
	if err := checkTop(q.Top); err != nil {
		return nil, err
	}
	t, err := b.resolve(ctx, q.Selection)
	if err != nil {
		return nil, err
	}
	own, throttled := b.refusalsOf(t)
	if t.unknown != nil && len(own) == 0 {
		if _, err := b.usageOf(ctx, t); err != nil {
			return nil, err
		}
	}
	if !t.namesCaller() {
		own = own[:min(len(own), cmp.Or(q.Top, DefaultTop))]
	}
	var list []Refusal
	for _, run := range slices.Concat(own, throttled[:min(len(throttled), maxThrottledShown)]) {
		list = append(list, Refusal{
			Gate: run.Gate, Account: run.Account, Key: run.KeyID, IP: addressText(run.Address), Tier: run.Tier,
			Reason: run.Reason, Count: run.Count, First: run.First.UTC().Truncate(time.Second), Last: run.Last.UTC().Truncate(time.Second),
		})
	}
	return list, nil
}

// refusalsOf returns a target's recent refusals. For a key or an account it also
// returns those of the throttle on wrong keys, which refuses before it knows
// whose key it has, so that any of them may be the target's.
func (b Backend) refusalsOf(t target) (own, throttled []metrics.Run) {
	for _, run := range b.Metrics.Refusals.Recent(time.Now()) {
		switch {
		case !slices.ContainsFunc(t.gates, func(gate Gate) bool { return gate.Name == run.Gate }):
		case t.covers(run.Refusal):
			own = append(own, run)
		case run.Reason == refusal.TooManyFailures && !t.filter.Addr.IsValid():
			throttled = append(throttled, run)
		}
	}
	return own, throttled
}

func (t target) covers(r metrics.Refusal) bool {
	switch f := t.filter; {
	case f.Addr.IsValid():
		return r.Address == f.Addr
	case f.Key != "":
		return r.KeyID == f.Key || slices.ContainsFunc(t.named, func(key credential) bool { return key.ID == r.KeyID })
	}
	return t.filter.Account == "" || t.filter.Account == r.Account
}

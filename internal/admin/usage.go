package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/internal/auth"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

func init() {
	serve(GetUsage, Backend.usage)
}

const (
	// DefaultTop is how many callers are shown when none is named.
	DefaultTop = 20
	// maxTop is also how many of the busiest are candidates for the fullest.
	maxTop = 5000

	guessesWindow = "wrong keys"
)

// ledger is the live counters of some callers, the busiest first.
type ledger struct {
	subjects []limit.Subject
	counters map[limit.Subject][]limit.Usage
}

func (b Backend) readLedger(ctx context.Context, t target) (*ledger, error) {
	counters, err := b.Limiter.Usage(ctx, t.filter, t.expected()...)
	l := &ledger{counters: map[limit.Subject][]limit.Usage{}}
	for _, counter := range counters {
		l.add(counter.Subject, counter)
	}
	return l, err
}

func (l *ledger) add(s limit.Subject, counters ...limit.Usage) {
	if _, listed := l.counters[s]; !listed {
		l.subjects = append(l.subjects, s)
	}
	l.counters[s] = append(l.counters[s], counters...)
}

// holder returns whose counter a subject's window is.
func holder(s limit.Subject, w *limit.Window) limit.Subject {
	if w.PerAccount && !s.KeyOnly {
		s.Key = ""
	}
	return s
}

func (l *ledger) window(s limit.Subject, w *limit.Window) Window {
	shown := Window{Name: w.Name, Seconds: w.Span.Seconds(), PerAccount: w.PerAccount, DryRun: w.DryRun, Limit: w.Units}
	for _, counter := range l.counters[holder(s, w)] {
		if counter.Window == w.Name && counter.PerAccount == w.PerAccount {
			shown.Spent, shown.ResetSeconds = counter.Spent, refusal.Seconds(counter.Reset)
		}
	}
	shown.Remaining = max(shown.Limit-shown.Spent, 0)
	return shown
}

// describe sets a subject's counters beside the limits of each of its tiers. The
// key is the zero value for an address, and for a credential that is issued elsewhere.
// With ownOnly, it leaves out unspent windows and those of the key's account.
func (l *ledger) describe(s limit.Subject, rules *policy.Policy, key Key, ownOnly bool) (callers []Caller) {
	for _, tier := range l.tiersOf(s, rules, key) {
		callers = append(callers, l.describeIn(tier, s, rules, key, ownOnly))
	}
	return callers
}

// tiersOf finds several where only the counters tell: an address spends in one
// tier without a token and in another with it, and a token's tier can change.
func (l *ledger) tiersOf(s limit.Subject, rules *policy.Policy, key Key) []string {
	if tier := cmp.Or(key.AccountTier, key.Tier); tier != "" {
		return []string{tier}
	}
	var tiers []string
	for _, counter := range l.counters[s] {
		if rules.Tier(counter.Tier) != nil && !slices.Contains(tiers, counter.Tier) {
			tiers = append(tiers, counter.Tier)
		}
	}
	switch {
	case len(tiers) > 0:
		return tiers
	case s.Addr.IsValid() && rules.KeylessTier(s.Addr) != nil:
		return []string{rules.KeylessTier(s.Addr).Name}
	case len(l.counters[s]) > 0:
		return []string{l.counters[s][0].Tier}
	}
	return []string{""}
}

func (l *ledger) describeIn(tier string, s limit.Subject, rules *policy.Policy, key Key, ownOnly bool) Caller {
	caller := Caller{Gate: s.Gate, Account: s.Account, Key: cmp.Or(key.ID, s.Key), IP: addressText(s.Addr), Tier: tier, State: key.State}
	if rules.Tier(caller.Tier) == nil && (caller.State == "" || caller.State == Active) {
		caller.State = NoTier
	}
	limits := rules.Windows(caller.Tier)
	for i, w := range slices.Concat(limits, rules.HousekeepingWindows()) {
		always := i < len(limits) && !ownOnly
		if shown := l.window(s, w); always || shown.Spent > 0 && holder(s, w) == s {
			caller.Windows = append(caller.Windows, shown)
		}
	}
	return caller
}

func checkTop(top int) error {
	if top < 0 || top > maxTop {
		return Invalid("top is %d, but must be from 1 to %d", top, maxTop)
	}
	return nil
}

func (b Backend) usage(ctx context.Context, q UsageQuery) ([]Caller, error) {
	if err := checkTop(q.Top); err != nil {
		return nil, err
	}
	t, err := b.resolve(ctx, q.Selection)
	if err != nil {
		return nil, err
	}
	if t.namesCaller() {
		return b.usageOf(ctx, t)
	}
	return b.busiest(ctx, t, cmp.Or(q.Top, DefaultTop), q.Fullest)
}

func (b Backend) usageOf(ctx context.Context, t target) ([]Caller, error) {
	l, err := b.readLedger(ctx, t)
	if err != nil {
		return nil, err
	}
	if len(l.subjects) == 0 && t.unknown != nil {
		// A token that a pool refused has spent nothing, but is not misspelt.
		if own, _ := b.refusalsOf(t); len(own) == 0 {
			return nil, t.unknown
		}
	}
	for _, gate := range t.gates {
		if t.filter.Addr.IsValid() {
			l.add(limit.Subject{Gate: gate.Name, Addr: t.filter.Addr})
		}
		for _, key := range t.named {
			if key.opens(gate) && (key.live() || t.filter.Key != "") {
				l.add(limit.Subject{Gate: gate.Name, Account: key.Account, Key: key.counter})
			}
		}
	}
	// An account's own counters show among the windows of its keys.
	shownWithKeys := map[limit.Subject]bool{}
	for _, s := range l.subjects {
		if s.Key != "" && !s.KeyOnly {
			shownWithKeys[limit.Subject{Gate: s.Gate, Account: s.Account}] = true
		}
	}
	l.subjects = slices.DeleteFunc(l.subjects, func(s limit.Subject) bool { return shownWithKeys[s] })

	callers, err := b.describeAll(ctx, l, t.named, false)
	if err != nil || !t.filter.Addr.IsValid() {
		return callers, err
	}
	for i, caller := range callers {
		gate := t.gates[slices.IndexFunc(t.gates, func(g Gate) bool { return g.Name == caller.Gate })]
		if wait := gate.Throttle.Wait(t.filter.Addr); wait > 0 {
			callers[i].Windows = append(callers[i].Windows, Window{
				Name: guessesWindow, Seconds: auth.GuessWindow.Seconds(),
				Limit: auth.GuessLimit, Spent: auth.GuessLimit, ResetSeconds: refusal.Seconds(wait),
			})
		}
	}
	return callers, nil
}

func (b Backend) busiest(ctx context.Context, t target, top int, fullest bool) ([]Caller, error) {
	if t.filter.Busiest = top; fullest {
		t.filter.Busiest = maxTop
	}
	l, err := b.readLedger(ctx, t)
	if err != nil {
		return nil, err
	}
	if fullest {
		// By the tier last charged, so that only the callers who are shown are looked up in the store.
		shares := map[limit.Subject]float64{}
		for _, s := range l.subjects {
			if gates, err := b.gatesNamed(s.Gate); err == nil {
				for _, caller := range l.describe(s, gates[0].Policy, Key{}, true) {
					for _, w := range caller.Windows {
						shares[s] = max(shares[s], min(float64(w.Spent)/float64(w.Limit), 1))
					}
				}
			}
		}
		slices.SortStableFunc(l.subjects, func(a, b limit.Subject) int { return cmp.Compare(shares[b], shares[a]) })
		l.subjects = l.subjects[:min(top, len(l.subjects))]
	}
	known, err := b.credentialsOf(ctx, l.subjects)
	if err != nil {
		return nil, err
	}
	callers, err := b.describeAll(ctx, l, known, true)
	return slices.DeleteFunc(callers, func(caller Caller) bool { return len(caller.Windows) == 0 }), err
}

func (b Backend) describeAll(ctx context.Context, l *ledger, known []credential, ownOnly bool) ([]Caller, error) {
	var callers []Caller
	for _, s := range l.subjects {
		gates, err := b.gatesNamed(s.Gate)
		if err != nil {
			continue // a gate of an earlier config, or of another fleet on this Redis
		}
		key := keyOf(s, gates[0], known)
		if key.ID == "" && s.Account != "" {
			if key, err = b.withAccount(ctx, Key{Account: s.Account}); err != nil {
				return nil, err
			}
		}
		callers = append(callers, l.describe(s, gates[0].Policy, key, ownOnly)...)
	}
	return callers, nil
}

// keyOf returns the key that spends as a subject. Rotation leaves several, in
// the order of their creation, and the last is the current one.
func keyOf(s limit.Subject, gate Gate, known []credential) Key {
	for _, key := range slices.Backward(known) {
		if key.Account == s.Account && key.counter == s.Key && key.opens(gate) {
			return key.Key
		}
	}
	return Key{}
}

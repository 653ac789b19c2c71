package limit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
)

// ErrNoCaller is the answer to a reset that names no caller.
var ErrNoCaller = errors.New("name a key, an account or an address to reset")

func (f Filter) namesCaller() bool { return f.Account != "" || f.Key != "" || f.Addr.IsValid() }

// covers reports whether a subject's counters are the filter's own.
func (f Filter) covers(s Subject) bool {
	return (f.Gate == "" || f.Gate == s.Gate) &&
		(f.Account == "" || f.Account == s.Account) &&
		(f.Key == "" || f.Key == s.Key) &&
		(!f.Addr.IsValid() || s.Account == "" && addressOf(f.Addr) == addressOf(s.Addr))
}

// scanner yields the live counters of the wanted subjects, one at a time and
// perhaps more than once. It may use the filter's Gate, Account and Addr to
// look in fewer places.
type scanner func(ctx context.Context, f Filter, wanted func(Subject) bool, yield func(Usage)) error

// usage implements [Limiter.Usage] over a scanner.
func (scan scanner) usage(ctx context.Context, f Filter) ([]Usage, error) {
	wanted, err := scan.subjects(ctx, f)
	if err != nil {
		return nil, err
	}
	counters := map[Usage]Usage{}
	busiest := map[Subject]int64{}
	err = scan(ctx, f, wanted, func(u Usage) {
		counters[Usage{Subject: u.Subject, Window: u.Window, Span: u.Span, PerAccount: u.PerAccount}] = u
		busiest[u.Subject] = max(busiest[u.Subject], u.Spent)
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(counters), func(a, b Usage) int {
		return cmp.Or(cmp.Compare(busiest[b.Subject], busiest[a.Subject]), a.Subject.compare(b.Subject),
			cmp.Compare(a.Span, b.Span), cmp.Compare(a.Window, b.Window))
	}), nil
}

func (s Subject) compare(o Subject) int {
	return cmp.Or(cmp.Compare(s.Gate, o.Gate), cmp.Compare(s.Account, o.Account), cmp.Compare(s.Key, o.Key), s.Addr.Compare(o.Addr))
}

// subjects decides whose counters a filter's usage shows, which can take a scan
// of its own.
func (scan scanner) subjects(ctx context.Context, f Filter) (wanted func(Subject) bool, err error) {
	chosen := map[Subject]int64{}
	isChosen := func(s Subject) bool { _, ok := chosen[s]; return ok }
	switch {
	case f.Key != "" && f.Account != "":
		account := Filter{Gate: f.Gate, Account: f.Account}
		return func(s Subject) bool { return f.covers(s) || s.Key == "" && account.covers(s) }, nil
	case f.Key != "":
		err = scan(ctx, f, f.covers, func(u Usage) { chosen[u.Subject.Holder(&Window{PerAccount: true})] = 0 })
		return func(s Subject) bool { return f.covers(s) || isChosen(s) }, err
	case f.namesCaller() || f.Busiest <= 0:
		return f.covers, nil
	}
	var floor int64 // what it takes to be among the busiest so far
	trim := func() {
		ranked := slices.SortedFunc(maps.Keys(chosen), func(a, b Subject) int {
			return cmp.Or(cmp.Compare(chosen[b], chosen[a]), a.compare(b))
		})
		for _, s := range ranked[min(f.Busiest, len(ranked)):] {
			floor = max(floor, chosen[s])
			delete(chosen, s)
		}
	}
	err = scan(ctx, f, f.covers, func(u Usage) {
		if u.Spent > floor {
			chosen[u.Subject] = max(chosen[u.Subject], u.Spent)
		}
		if len(chosen)/2 > f.Busiest {
			trim()
		}
	})
	trim()
	return isChosen, err
}

// Usage implements [Limiter].
func (m *Memory) Usage(ctx context.Context, f Filter, _ ...Expected) ([]Usage, error) {
	return scanner(m.scan).usage(ctx, f)
}

func (m *Memory) scan(_ context.Context, f Filter, wanted func(Subject) bool, yield func(Usage)) error {
	now := m.now()
	m.eachShardOf(f, func(t *table, sh *shard) {
		m.walkLocked(t, sh, now, func(s Subject, c *counter) {
			if wanted(s) {
				yield(c.label.Value().usage(s, c.spent(), c.reset(now)))
			}
		})
	})
	return nil
}

func (l label) usage(s Subject, spent int64, reset micros) Usage {
	return Usage{Subject: s, Tier: l.Tier, Window: l.Window, Span: l.Span, PerAccount: l.PerAccount, Spent: spent, Reset: reset.duration()}
}

// eachShardOf is eachShard for the shards that can hold a filter's callers.
func (m *Memory) eachShardOf(f Filter, fn func(*table, *shard)) {
	caller := Subject{Account: f.Account, Addr: f.Addr}
	m.eachShard(f.Gate, func(t *table, sh *shard) {
		if caller == (Subject{}) || t.shard(&caller) == sh {
			fn(t, sh)
		}
	})
}

// Reset implements [Limiter].
func (m *Memory) Reset(_ context.Context, f Filter, _ ...Expected) (dropped int, err error) {
	if !f.namesCaller() {
		return 0, ErrNoCaller
	}
	now := m.now()
	m.lineage.noteReset(f, now)
	m.eachShardOf(f, func(t *table, sh *shard) {
		m.walkLocked(t, sh, now, func(s Subject, c *counter) {
			if f.covers(s) {
				c.newest, c.older = entry{}, nil
				dropped++
			}
		})
		if f.Addr.IsValid() {
			delete(sh.guesses, addressOf(f.Addr))
		}
		sh.changed = true
	})
	return dropped, nil
}

package redislimit

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/caddy-mcpgate/mcpgate/internal/address"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/limit/tally"
)

const (
	scanPage = 1000
	// samplePages is how much of each server a list of the busiest looks at, beside
	// the ranking. That makes the list complete and current while Redis is small.
	samplePages = 5
	allPages    = -1
)

// counters lists the windows to look at for each holder.
type counters map[limit.Subject][]*limit.Window

// Usage implements [limit.Limiter]. See [Limiter.find] for what it costs.
func (l *Limiter) Usage(ctx context.Context, f limit.Filter, expected ...limit.Expected) ([]limit.Usage, error) {
	l.reportBusiest()
	found, err := l.find(ctx, f, expected, samplePages)
	if err != nil {
		return nil, err
	}
	usage, err := l.read(f, found)
	if err != nil || f.NamesCaller() || len(expected) == 0 {
		return usage, err
	}
	// The ranking may hold only some of a busy caller's counters.
	chosen := counters{}
	for _, u := range usage {
		chosen[u.Subject] = found[u.Subject]
	}
	for _, e := range expected {
		for holder := range chosen {
			if holder.Gate == e.Gate {
				chosen.add(holder, slices.DeleteFunc(slices.Clone(e.Windows), func(w *limit.Window) bool { return holder.Holder(w) != holder }))
			}
		}
	}
	return l.read(f, chosen)
}

func (c counters) add(s limit.Subject, windows []*limit.Window) {
	for _, w := range windows {
		c[s.Holder(w)] = append(c[s.Holder(w)], w)
	}
}

// read returns the usage that a filter asks for, out of some counters.
func (l *Limiter) read(f limit.Filter, found counters) ([]limit.Usage, error) {
	var steps []*step
	for holder, windows := range found {
		steps = append(steps, &step{charge: limit.Charge{Subject: holder, Windows: windows}})
	}
	if err := cmp.Or(l.runAll(steps)...); err != nil {
		return nil, err
	}
	return tally.Scanner(func(wanted func(limit.Subject) bool, yield func(limit.Usage)) error {
		for _, s := range steps {
			for i, t := range s.tallies {
				if t.Spent > 0 && wanted(s.charge.Subject) {
					yield(t.Usage(s.charge.Subject, s.tiers[i]))
				}
			}
		}
		return nil
	}).Usage(f)
}

// find returns the counters that may belong to a filter's usage.
//
// Given the expected gates, its cost does not depend on the number of callers: an
// address's counters follow from the windows, an account's are in its index, and the
// busiest are in the ranking. Without them, for a key without its account, and for a
// list of all callers, it scans every key in Redis.
//
// It also scans so many pages for the busiest, and for an account that has neither
// keys nor an index, whose counters an earlier release may have written.
func (l *Limiter) find(ctx context.Context, f limit.Filter, expected []limit.Expected, pages int) (counters, error) {
	if err := l.writeBack(); err != nil && l.link.Healthy() {
		return nil, err
	}
	found, wider := counters{}, f
	wider.Key = "" // a key's usage includes its account's counters
	addKeys := func(keys []string) {
		for _, key := range keys {
			if holder, w, ok := l.keys.parseCounter(key); ok && wider.Covers(holder) {
				found[holder] = append(found[holder], w)
			}
		}
	}
	ranked := !f.NamesCaller() && f.Busiest > 0
	if direct := f.Account != "" || f.Addr.IsValid() || ranked; !direct || len(expected) == 0 {
		return found, l.scan(ctx, allPages, addKeys)
	}
	known := f.Addr.IsValid()
	for _, e := range expected {
		if f.Gate != "" && f.Gate != e.Gate {
			continue
		}
		if f.Addr.IsValid() {
			found.add(limit.Subject{Gate: e.Gate, Addr: address.Counted(f.Addr)}, e.Windows)
			continue
		}
		set := l.keys.busiest(e.Gate)[0]
		if !ranked {
			set = l.keys.index(e.Gate, f.Account)
			for _, s := range append(slices.Clip(e.Subjects), limit.Subject{Gate: e.Gate, Account: f.Account, Key: f.Key}) {
				found.add(s, e.Windows)
			}
		}
		members := redis.NewStringSliceCmd(ctx, "zrange", set, 0, -1)
		if err := l.link.Send(members); err != nil {
			return nil, err
		}
		addKeys(members.Val())
		known = known || len(members.Val())+len(e.Subjects) > 0
	}
	if ranked || !known {
		return found, l.scan(ctx, pages, addKeys)
	}
	return found, nil
}

// scan shows the keys of counters to fn, never concurrently. It looks at so many
// pages on each server.
func (l *Limiter) scan(ctx context.Context, pages int, fn func(keys []string)) error {
	var turn sync.Mutex
	return l.link.ForEachMaster(ctx, func(ctx context.Context, node redis.Cmdable) error {
		turn.Lock()
		defer turn.Unlock()
		for page, cursor := 1, uint64(0); ; page++ {
			var keys []string
			err := l.link.DoSlow(ctx, func(ctx context.Context) (err error) {
				keys, cursor, err = node.Scan(ctx, cursor, l.keys.counterPattern(), scanPage).Result()
				return err
			})
			if fn(keys); err != nil || cursor == 0 || page == pages {
				return err
			}
		}
	})
}

// Reset implements [limit.Limiter]. Other instances may go on refusing the caller
// for refusalMemory.
func (l *Limiter) Reset(ctx context.Context, f limit.Filter, expected ...limit.Expected) (dropped int, err error) {
	if !f.NamesCaller() {
		return 0, limit.ErrNoCaller
	}
	found, err := l.find(ctx, f, expected, allPages)
	if err != nil {
		return 0, err
	}
	defer l.refusals.forgetAll()
	var deletions []redis.Cmder
	for holder, windows := range found {
		for _, w := range windows {
			if f.Covers(holder) {
				deletions = append(deletions, redis.NewIntCmd(ctx, "del", l.keys.counter(holder, w, w.Name), l.keys.counter(holder, w, cmp.Or(w.FormerName, w.Name))))
			}
		}
	}
	if err := l.link.Send(deletions...); err != nil {
		return 0, err
	}
	for _, deletion := range deletions {
		dropped += int(deletion.(*redis.IntCmd).Val())
	}
	_, err = l.local.counters.Reset(ctx, f)
	return dropped, err
}

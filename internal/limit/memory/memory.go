// Package memory is the limiter of one process.
//
// Each gate has a table of callers, cut into shards. A charge takes the lock of its
// caller's shard, and that of its pool, so it is exact without anything to undo. It
// allocates only when a counter needs room for more entries.
//
// Memory follows use: a caller is freed within seconds of its last unit coming back.
// Nothing is ever evicted, since that would refill a limit. When the table is full,
// new addresses share one counter instead.
package memory

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"golang.org/x/time/rate"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/limit/tally"
)

const (
	defaultMaxCallers = 1 << 20
	sweepInterval     = 10 * time.Second
	// usualCounters sizes the buffers that keep a charge off the heap.
	usualCounters = 6
)

// Options may all be left out.
type Options struct {
	// Now is by default a monotonic clock, so that setting the system's refills nothing.
	Now func() time.Time
	// MaxCallers is the size at which new addresses start to share one overflow
	// counter. Accounts always get their own.
	MaxCallers int
	Logger     *slog.Logger
}

// Limiter implements [limit.Limiter]. Its only errors are those that package limit declares.
type Limiter struct {
	clock func() time.Time
	// born divides the entries into those inherited from snapshots, which are
	// dated before it, and those that this process spent.
	born       micros
	maxCallers int64
	log        *slog.Logger
	warnFull   rate.Sometimes

	tables  sync.Map // gate to *table
	resets  sync.Map // limit.Filter to the time.Time of its latest reset
	callers atomic.Int64
	stop    context.CancelFunc
}

// New starts a limiter that frees idle counters by itself until Close.
func New(o Options) *Limiter {
	if o.Now == nil {
		start := time.Now()
		o.Now = func() time.Time { return start.Add(time.Since(start)) }
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Limiter{
		clock:      o.Now,
		maxCallers: int64(cmp.Or(o.MaxCallers, defaultMaxCallers)),
		log:        cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		warnFull:   rate.Sometimes{Interval: time.Minute},
		stop:       stop,
	}
	m.born = m.now()
	go func() {
		for ticks := time.Tick(sweepInterval); ; m.Sweep() {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	}()
	return m
}

// Now reads the limiter's clock.
func (m *Limiter) Now() time.Time { return m.now().time() }

func (m *Limiter) now() micros { return micros(m.clock().UnixMicro()) }

// Close stops the sweeping. Requests still in flight may go on charging.
func (m *Limiter) Close() { m.stop() }

// Callers returns the number of addresses, keys and accounts in the table.
func (m *Limiter) Callers() int { return int(m.callers.Load()) }

func (m *Limiter) table(gate string) *table {
	t, ok := m.tables.Load(gate)
	if !ok {
		t, _ = m.tables.LoadOrStore(gate, &table{gate: gate})
	}
	return t.(*table)
}

// lock returns a subject's shard, locked.
func (m *Limiter) lock(s *limit.Subject) *shard {
	sh := m.table(s.Gate).shard(s)
	sh.mu.Lock()
	return sh
}

// Charge implements [limit.Limiter].
func (m *Limiter) Charge(_ context.Context, c limit.Charge) (limit.Verdict, error) {
	if len(c.Windows) > limit.MaxWindows {
		return limit.Verdict{}, limit.ErrTooManyWindows
	}
	sh := m.lock(&c.Subject)
	overflows := len(c.Windows) > 0 && m.overflowsLocked(sh, &c.Subject)
	if overflows {
		sh.mu.Unlock()
		m.warnFull.Do(func() {
			m.log.Warn("the table of callers is full: new addresses share one counter until some expire", "callers", m.maxCallers)
		})
		c.Subject.Addr = netip.Addr{}
		sh = m.lock(&c.Subject)
	}
	defer sh.mu.Unlock()
	v := m.chargeLocked(sh, &c)
	v.Receipt.Overflow = overflows
	return v, nil
}

func (m *Limiter) overflowsLocked(sh *shard, s *limit.Subject) bool {
	return s.Account == "" && m.callers.Load() >= m.maxCallers && sh.addresses.counters[AddressOf(s.Addr)] == nil
}

func (m *Limiter) chargeLocked(sh *shard, c *limit.Charge) limit.Verdict {
	tallies := tally.Plan(make([]tally.Tally, 0, usualCounters), c.Windows)
	now := m.now()
	at := max(now, m.born) // entries stay in order if the clock steps back
	admitted := c.Cost > 0
	for i := range tallies {
		t := &tallies[i]
		counter := sh.findLocked(&c.Subject, t.Window)
		read(t, counter, c.Cost, now)
		if counter != nil {
			at = max(at, counter.newest.at)
		}
		admitted = admitted && (t.Wait == 0 || t.Window.DryRun)
	}

	var pool tally.Pool
	if c.Pool != nil && c.Cost > 0 {
		p := m.table(c.Subject.Gate).lockPool(c.Pool)
		pool.Wait = p.wait(c.Pool, c.Cost, now)
		if pool.Taken = admitted && pool.Wait == 0; pool.Taken {
			p.take(c.Pool, float64(c.Cost), now)
		}
		p.mu.Unlock()
		admitted = admitted && (pool.Taken || c.Pool.DryRun)
	}

	for i := range tallies {
		if t := &tallies[i]; admitted && t.Wait == 0 {
			counter := m.openLocked(sh, &c.Subject, t.Window, c.Tier, len(tallies))
			counter.add(at, c.Cost, m.born)
			t.Taken, t.Spent, t.Reset = c.Cost, counter.spent(), counter.until(1, now).duration()
		}
	}
	sh.changed = sh.changed || admitted
	return tally.Judge(c, tallies, pool, at.time())
}

// read fills a tally from a counter, which may be nil.
func read(t *tally.Tally, c *counter, cost int64, now micros) {
	if c != nil {
		c.expire(now)
		t.Spent, t.Reset = c.spent(), c.until(1, now).duration()
	}
	switch w := t.Window; {
	case cost == 0 || cost <= w.Units-t.Spent:
	case cost <= w.Units:
		t.Wait = c.until(cost-(w.Units-t.Spent), now).duration()
	default:
		t.Wait = w.Expiry(now.time()).Sub(now.time())
	}
}

// openLocked finds or creates a subject's counter for a window, and brings its tier
// and time zone up to date. A new caller gets room for that many counters.
func (m *Limiter) openLocked(sh *shard, s *limit.Subject, w *limit.Window, tier string, room int) *counter {
	c, isNew := sh.findLocked(s, w), false
	if c == nil {
		c, isNew = sh.createLocked(s, w, tier, room)
	} else if l := c.label.Value(); l.tier != tier || l.zone != w.Zone {
		c.label = unique.Make(labelOf(w, tier))
	}
	if isNew {
		m.callers.Add(1)
	}
	return c
}

// Refund implements [limit.Limiter].
func (m *Limiter) Refund(_ context.Context, c limit.Charge, v limit.Verdict) (limit.Verdict, error) {
	if v.Receipt.Overflow {
		c.Subject.Addr = netip.Addr{}
	}
	tallies := tally.Plan(nil, c.Windows)
	sh := m.lock(&c.Subject)
	defer sh.mu.Unlock()
	now := m.now()
	for i := range tallies {
		counter := sh.findLocked(&c.Subject, tallies[i].Window)
		if counter != nil && v.Receipt.Counters&(1<<i) != 0 {
			counter.refund(micros(v.Receipt.At.UnixMicro()), c.Cost)
			sh.sweepAt = 0
		}
		read(&tallies[i], counter, 0, now)
	}
	if v.Receipt.Pool {
		p := m.table(c.Subject.Gate).lockPool(c.Pool)
		p.take(c.Pool, -float64(c.Cost), now)
		p.mu.Unlock()
	}
	sh.changed = true
	return tally.Remaining(tallies), nil
}

// Usage implements [limit.Limiter].
func (m *Limiter) Usage(_ context.Context, f limit.Filter, _ ...limit.Expected) ([]limit.Usage, error) {
	return tally.Scanner(func(wanted func(limit.Subject) bool, yield func(limit.Usage)) error {
		now := m.now()
		for t, sh := range m.shards(f) {
			m.walkLocked(t, sh, now, func(s limit.Subject, c *counter) {
				if l := c.label.Value(); wanted(s) {
					w := l.asWindow()
					yield(tally.Tally{Window: &w, Spent: c.spent(), Reset: c.until(1, now).duration()}.Usage(s, l.tier))
				}
			})
		}
		return nil
	}).Usage(f)
}

// Reset implements [limit.Limiter].
func (m *Limiter) Reset(_ context.Context, f limit.Filter, _ ...limit.Expected) (dropped int, err error) {
	if !f.NamesCaller() {
		return 0, limit.ErrNoCaller
	}
	now := m.now()
	m.resets.Store(f, now.time())
	for t, sh := range m.shards(f) {
		m.walkLocked(t, sh, now, func(s limit.Subject, c *counter) {
			if f.Covers(s) {
				c.newest, c.older = entry{}, nil
				dropped++
			}
		})
		sh.changed = true
	}
	return dropped, nil
}

// shards yields the shards that can hold a filter's callers, each locked in turn.
// The loop over them must not be left early.
func (m *Limiter) shards(f limit.Filter) func(func(*table, *shard) bool) {
	caller := limit.Subject{Account: f.Account, Addr: f.Addr}
	return func(yield func(*table, *shard) bool) {
		for _, value := range m.tables.Range {
			t := value.(*table)
			for i := 0; i < shardsPerGate && (f.Gate == "" || f.Gate == t.gate); i++ {
				if sh := &t.shards[i]; caller == (limit.Subject{}) || t.shard(&caller) == sh {
					sh.mu.Lock()
					yield(t, sh)
					sh.mu.Unlock()
				}
			}
		}
	}
}

// walkLocked shows a shard's live counters to visit, and frees those that are
// empty before or after it.
func (m *Limiter) walkLocked(t *table, sh *shard, now micros, visit func(limit.Subject, *counter)) {
	sh.sweepAt = math.MaxInt64
	gone := sh.pruneLocked(t.gate, func(s limit.Subject, c *counter) bool {
		if c.expire(now); c.spent() > 0 {
			visit(s, c)
		}
		if c.spent() == 0 {
			return false
		}
		sh.sweepAt = min(sh.sweepAt, c.expiry(c.newest.at))
		return true
	})
	m.callers.Add(-int64(gone))
}

// Sweep frees the callers whose units have all come back. It runs by itself every few seconds.
func (m *Limiter) Sweep() {
	now := m.now()
	for t, sh := range m.shards(limit.Filter{}) {
		if sh.sweepAt <= now {
			m.walkLocked(t, sh, now, func(limit.Subject, *counter) {})
		}
	}
}

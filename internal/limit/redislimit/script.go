package redislimit

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/fleet"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/limit/tally"
)

var (
	//go:embed charge.lua
	chargeSource string
	chargeScript = fleet.NewScript(chargeSource)
)

// chargeLifetime is how late Redis may run a charge. It is shorter than the link
// waits, so a Redis that wakes from a hang skips the charges that were given up on.
const chargeLifetime = 500 * time.Millisecond

var errClock = errors.New("the clock of Redis keeps jumping")

// role is what charge.lua does with a counter or a pool.
type role int64

const (
	roleRead     role = iota // reports its state
	roleDryRun               // takes the cost if it fits, and refuses nothing
	roleEnforced             // takes the cost, or refuses the whole charge
	roleRefunded             // gives the cost back
	roleAdded                // takes the cost even if it does not fit
)

// step is one run of charge.lua.
type step struct {
	charge limit.Charge
	// role is that of the counters and the pool. For dry runs, roleEnforced means roleDryRun.
	role role
	// only, if it is not 0, has a bit for each counter that the role is for.
	only uint64
	// peekPool asks for the pool's wait, and takes nothing from it.
	peekPool bool
	// spentAt dates the units that are refunded or added.
	spentAt time.Time
	// once, if set, is a key that stops the step from counting twice.
	once string

	// Filled in by run.
	keys    []string // the counters' come first
	tallies []tally.Tally
	tiers   []string // the tier last charged in each counter, if the cost is 0
	pool    tally.Pool
	at      time.Time
}

// run runs a step, and calls answered as [fleet.Redis.Run] does.
//
// A charge says between which times it is valid: within its quotas' periods, which
// Redis cannot work out itself, and at first only for chargeLifetime. Outside them
// Redis does nothing but tell its time, so the charge can safely be sent again.
func (l *Limiter) run(s *step, answered func()) error {
	s.tallies = tally.Plan(nil, s.charge.Windows)
	for try := range 3 {
		keys, numbers := l.arguments(s, try == 0)
		s.keys = keys
		ran := false
		err := l.link.Run(chargeScript, keys, []any{numbers, s.charge.Tier}, func(text string) {
			r := reply(text)
			l.clockOffset.Store(int64(time.UnixMicro(r.number()).Sub(l.local.counters.Now())))
			if ran = r != ""; ran {
				s.read(r)
				answered()
			}
		})
		if err != nil || ran {
			return err
		}
	}
	return errClock
}

// now estimates the time on Redis's clock.
func (l *Limiter) now() time.Time {
	return l.local.counters.Now().Add(time.Duration(l.clockOffset.Load()))
}

func (l *Limiter) arguments(s *step, firstTry bool) (keys []string, numbers []byte) {
	c, at := &s.charge, s.spentAt
	var spentAt, validFrom, validUntil int64 = 0, 0, math.MaxInt64
	if at.IsZero() {
		at = l.now()
	} else {
		spentAt = at.UnixMicro()
	}
	if s.role == roleEnforced && firstTry {
		validUntil = at.Add(chargeLifetime).UnixMicro()
	}
	keys = make([]string, len(s.tallies), len(s.tallies)+2)
	addKey := func(key string) (position int64) {
		keys = append(keys, key)
		return int64(len(keys))
	}
	roleOf := func(dryRun bool) int64 {
		if dryRun && s.role == roleEnforced {
			return int64(roleDryRun)
		}
		return int64(s.role)
	}

	details := make([]int64, 0, 32)
	for i, t := range s.tallies {
		w, holder := t.Window, c.Subject.Holder(t.Window)
		keys[i] = l.keys.counter(holder, w, w.Name)
		role := roleOf(w.DryRun)
		if s.only != 0 && s.only&(1<<i) == 0 {
			role = int64(roleRead)
		}
		var periodEnd, formerKey int64
		if w.Period != "" {
			start, end := w.Period.Bounds(at, w.Zone)
			periodEnd = end.UnixMicro()
			if s.role == roleEnforced {
				validFrom, validUntil = max(validFrom, start.UnixMicro()), min(validUntil, periodEnd)
			}
		}
		if w.FormerName != "" {
			formerKey = addKey(l.keys.counter(holder, w, w.FormerName))
		}
		details = append(details, microseconds(w.Span), w.Units, role, periodEnd, formerKey)
	}

	var poolKey, indexKey, onceKey int64
	if p := c.Pool; p != nil {
		role := roleOf(p.DryRun)
		if s.peekPool {
			role = int64(roleRead)
		}
		poolKey, details = addKey(l.keys.pool(c.Subject.Gate, p)), append(details, microseconds(p.Span), p.Units, role)
	}
	if c.Subject.Account != "" && len(s.tallies) > 0 {
		indexKey = addKey(l.keys.index(c.Subject.Gate, c.Subject.Account))
	}
	if s.once != "" {
		onceKey = addKey(s.once)
	}
	var now int64
	if l.options.Now != nil {
		now = l.options.Now().UnixMicro()
	}
	numbers = appendNumbers(make([]byte, 0, 8*(9+len(details))), now, c.Cost, spentAt, validFrom, validUntil, int64(len(s.tallies)), poolKey, indexKey, onceKey)
	return keys, appendNumbers(numbers, details...)
}

func microseconds(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }

// appendNumbers writes numbers as Lua holds them, which spares Redis parsing and printing.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

// reply is the part of the script's answer that has not been read yet.
type reply string

func (r *reply) text(length int64) string {
	text := string((*r)[:min(int(length), len(*r))])
	*r = (*r)[len(text):]
	return text
}

func (r *reply) number() int64 {
	var bytes [8]byte
	copy(bytes[:], r.text(8))
	return int64(math.Float64frombits(binary.LittleEndian.Uint64(bytes[:])))
}

func (r *reply) duration() time.Duration { return time.Duration(r.number()) * time.Microsecond }

func (s *step) read(r reply) {
	s.at, s.pool = time.UnixMicro(r.number()), tally.Pool{Taken: r.number() > 0, Wait: r.duration()}
	for i := range s.tallies {
		t := &s.tallies[i]
		t.Taken, t.Spent, t.Reset, t.Wait = r.number(), r.number(), r.duration(), r.duration()
		if tier := r.text(r.number()); s.charge.Cost == 0 {
			s.tiers = append(s.tiers, tier)
		}
	}
}

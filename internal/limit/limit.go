// Package limit counts what callers spend, in memory or in Redis.
//
// Its guarantee: a window never admits more than its units in any interval of
// its span, a unit comes back at most a thousandth of a span late, and the
// windows of one charge are charged together or not at all. The price is up to
// a thousand small entries for a counter in constant use, whatever its units.
//
// Pools and the guessing throttle are token buckets (GCRA), which are cheaper
// and looser: they can admit twice their units in one span.
package limit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// An address may fail GuessLimit times in a burst, and regains that many
// attempts in each GuessWindow.
const (
	GuessLimit  = 30
	GuessWindow = time.Minute
)

// MaxWindows is the most windows that one charge may have.
const MaxWindows = 64

var errTooManyWindows = fmt.Errorf("more than %d limits apply to one request", MaxWindows)

// Limiter is implemented by [Memory] and [Redis]. It is safe for concurrent use.
type Limiter interface {
	// Charge spends the cost in every window and then in the pool, or nowhere.
	Charge(context.Context, Charge) (Verdict, error)
	// Refund gives back the charge that got the verdict, and returns the
	// caller's standing afterwards. Call it at most once for a verdict.
	Refund(context.Context, Charge, Verdict) (Verdict, error)
	// Usage lists live counters, those of the busiest caller first.
	Usage(context.Context, Filter, ...Expected) ([]Usage, error)
	// Reset drops the counters of the caller that the filter names, and returns
	// how many there were.
	Reset(context.Context, Filter, ...Expected) (int, error)
	// Throttled returns how long an address must wait before it may try another
	// credential, or 0. It spends nothing.
	Throttled(ctx context.Context, gate string, addr netip.Addr) time.Duration
	// Failed records one definite failure of an address's credential.
	Failed(ctx context.Context, gate string, addr netip.Addr)
}

// Subject is who spends.
type Subject struct {
	Gate    string
	Account string
	Key     string
	// KeyOnly counts per-account windows per Key too. It is for OAuth subjects,
	// whose Key is their issuer: two issuers' "alice" are different people.
	KeyOnly bool
	// Addr identifies a caller without an Account. IPv6 counts per /64.
	Addr netip.Addr
}

// keyFor returns the key whose counter a window is: none for a per-account
// window, which the account itself holds.
func (s *Subject) keyFor(w *Window) string {
	if w.PerAccount && !s.KeyOnly {
		return ""
	}
	return s.Key
}

// Holder returns the subject whose counter a window is.
func (s Subject) Holder(w *Window) Subject {
	s.Key = s.keyFor(w)
	return s
}

// Window is one sliding limit. It is built once for a configuration and never
// changed.
type Window struct {
	// Name is the canonical text of the span and selectors. With the subject and
	// PerAccount it identifies the counter, so Units can change and keep it.
	Name string
	// FormerName is the second result of [Names].
	FormerName string
	// Span is the length of a sliding window, and 0 for a quota.
	Span time.Duration
	// Period makes the window a quota, which counts within a calendar period of
	// Zone. A nil Zone is UTC.
	Period     Period
	Zone       *time.Location
	Units      int64
	PerAccount bool
	DryRun     bool
}

// Length returns the span of a sliding window, or the length of the quota's
// period that contains t.
func (w *Window) Length(t time.Time) time.Duration {
	if w.Period == "" {
		return w.Span
	}
	start, end := w.Period.Bounds(t, w.Zone)
	return end.Sub(start)
}

// maxName is the most bytes in a window's name, which Redis stores for every caller.
const maxName = 200

// Names returns the Name and FormerName of the window that a text describes. A
// long text is cut short and ends in its hash. Earlier releases named the counter
// with the whole text, which is then the former name.
func Names(text string) (name, former string) {
	if len(text) <= maxName {
		return text, ""
	}
	hash := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%s… #%x", strings.ToValidUTF8(text[:maxName/2], ""), hash[:12]), text
}

// Expected says under which subject and windows a caller is known to spend.
type Expected struct {
	Subject Subject
	Windows []*Window
}

// Pool is capacity that a tier's callers share.
type Pool struct {
	// Name identifies the pool within its gate.
	Name   string
	Span   time.Duration
	Units  int64
	DryRun bool
}

// Charge is what one request asks to spend.
type Charge struct {
	Subject Subject
	// Tier is only remembered, for Usage.
	Tier string
	// Cost 0 only looks: it is never refused and creates no state.
	Cost int64
	// Windows may share a counter, which is then charged once. The slice is not
	// retained.
	Windows []*Window
	Pool    *Pool
}

// Verdict is the answer to a charge.
type Verdict struct {
	// Refused is the enforced window with the longest wait, or nil.
	Refused     *Window
	PoolRefused bool
	// RetryAfter is when the same charge passes if nobody else spends. A cost
	// above a limit's units never passes, and is told the limit's span.
	RetryAfter time.Duration
	// Renews is the end of the period, in the quota's zone, if Refused is a quota.
	Renews time.Time

	// Tightest is the enforced window with the fewest units left after the
	// charge or its refusal, or nil if there is none.
	Tightest  *Window
	Remaining int64
	// Reset is the time until a unit comes back in Tightest, 0 if none is spent.
	Reset time.Duration

	// WouldRefuse and PoolWouldRefuse are the refusals of dry runs.
	WouldRefuse     *Window
	PoolWouldRefuse bool

	receipt receipt
}

// Admitted reports whether the request may go on.
func (v Verdict) Admitted() bool { return v.Refused == nil && !v.PoolRefused }

// receipt says what a charge took, for its refund.
type receipt struct {
	at        micros
	counters  uint64 // a bit for each counter of the plan that was charged
	pool      bool
	overflow  bool // charged to the overflow counter
	inRedis   bool
	poolEmpty bool // a window in Redis refused, and the pool would have too
}

// Filter names the callers of [Limiter.Usage] and [Limiter.Reset].
type Filter struct {
	// Gate is empty for all gates.
	Gate string
	// Account covers all the account's keys. Key may come without it. A key's
	// usage includes its account's per-account counters; its reset leaves them.
	Account, Key string
	// Addr's reset also clears its guessing throttle.
	Addr netip.Addr
	// Busiest, where no caller is named, keeps that many callers: those with the
	// most units in one counter. 0 keeps all.
	Busiest int
}

// Usage is the state of one counter.
type Usage struct {
	// Subject has no Key for an account's own counter, and neither Account nor
	// Addr for the overflow counter.
	Subject Subject
	// Tier is the one last charged.
	Tier       string
	Window     string
	Span       time.Duration
	PerAccount bool
	Spent      int64
	// Reset is the time until a unit comes back.
	Reset time.Duration
}

// micros is a time since 1970, or a duration, at the resolution of Redis's clock.
type micros int64

func toMicros(d time.Duration) micros    { return micros((d + time.Microsecond - 1) / time.Microsecond) }
func (m micros) duration() time.Duration { return time.Duration(m) * time.Microsecond }
func (m micros) time() time.Time         { return time.UnixMicro(int64(m)) }

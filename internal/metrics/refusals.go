package metrics

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

const (
	// RefusalMemory is how long a run of refusals is kept after its last.
	RefusalMemory = time.Hour
	// maxRuns bounds the runs of accounts, and apart from them those of
	// addresses, so that a keyless flood cannot push a customer's out.
	maxRuns = 4096
)

// Refusal says who was turned away, and why. Address is set where Account is not.
type Refusal struct {
	Gate, Account, KeyID, Tier string
	Address                    netip.Addr
	Reason                     refusal.Reason
}

// Run is equal refusals with less than [RefusalMemory] between one and the next.
type Run struct {
	Refusal
	Count       int64
	First, Last time.Time
}

// Refusals remembers who was refused lately: a pool has refilled and a call has
// finished long before an operator looks. The zero value is ready to use.
type Refusals struct{ accounts, addresses runs }

type runs struct {
	mu  sync.Mutex
	all map[Refusal]*Run
}

// Note counts a refusal. In a full table, a new run takes the place of any other.
func (r *Refusals) Note(refused Refusal, at time.Time) {
	table := &r.accounts
	if refused.Account == "" {
		table = &r.addresses
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	run := table.all[refused]
	if run == nil {
		run = table.openLocked(refused)
	}
	if at.Sub(run.Last) >= RefusalMemory {
		*run = Run{Refusal: refused, First: at}
	}
	run.Count, run.Last = run.Count+1, at
}

func (t *runs) openLocked(refused Refusal) *Run {
	if t.all == nil {
		t.all = make(map[Refusal]*Run)
	}
	// The oldest of a few, since finding the oldest of all would slow a flood's refusals.
	if len(t.all) >= maxRuns {
		var oldest *Run
		tried := 0
		for _, run := range t.all {
			if oldest == nil || run.Last.Before(oldest.Last) {
				oldest = run
			}
			if tried++; tried == 8 {
				break
			}
		}
		delete(t.all, oldest.Refusal)
	}
	t.all[refused] = new(Run)
	return t.all[refused]
}

// Recent returns the runs that are still remembered, the latest first.
func (r *Refusals) Recent(now time.Time) []Run {
	var recent []Run
	for _, table := range []*runs{&r.accounts, &r.addresses} {
		table.mu.Lock()
		for _, run := range table.all {
			if now.Sub(run.Last) < RefusalMemory {
				recent = append(recent, *run)
			}
		}
		table.mu.Unlock()
	}
	slices.SortFunc(recent, func(a, b Run) int { return b.Last.Compare(a.Last) })
	return recent
}

package gate

import (
	"hash/maphash"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// slot names one count of requests in flight: a caller's, under one rule.
type slot struct {
	subject limit.Subject
	rule    string
}

// inFlight holds the counts, in shards so that callers share no lock.
type inFlight [shardCount]struct {
	sync.Mutex
	counts map[slot]int64
}

const shardCount = 32

var shardSeed = maphash.MakeSeed()

// add changes a count by delta, unless that takes it over most. It returns what the count would be.
func (f *inFlight) add(s slot, delta, most int64) int64 {
	shard := &f[maphash.Comparable(shardSeed, s)%shardCount]
	shard.Lock()
	defer shard.Unlock()
	count := shard.counts[s] + delta
	switch {
	case count > most:
	case count == 0:
		delete(shard.counts, s)
	case shard.counts == nil:
		shard.counts = map[slot]int64{s: count}
	default:
		shard.counts[s] = count
	}
	return count
}

const unbounded = 1 << 62

// takeSlots comes before the charge, so that its refusal has nothing to give back.
func (x *Exchange) takeSlots() *refusal.Refusal {
	// A full caller must still be able to cancel or answer what is in flight.
	if x.request.Method != http.MethodGet && x.gate.Policy.HousekeepingWindow(x.request.Method, &x.message) != nil {
		return nil
	}
	var buffer [4]*policy.Concurrency
	bounds := x.tier.AppendConcurrency(buffer[:0], &x.asks, x.standsOpen())
	for _, bound := range bounds {
		s := slot{x.subject(), bound.Name()}
		if slices.Contains(x.slots, s) {
			continue
		}
		enforced, tried := tightestBounds(bounds, s.rule)
		count := x.gate.State.inFlight.add(s, 1, enforced)
		if count > enforced {
			refused := refusal.New(refusal.TooManyInFlight, "You already have %d %s, the most allowed. Retry when one has finished.", enforced, s.rule)
			refused.RetryAfter, refused.Limit = time.Second, enforced
			return refused
		}
		x.slots = append(x.slots, s)
		if count > tried {
			x.dryRun(refusal.TooManyInFlight, "concurrency: "+s.rule)
		}
	}
	return nil
}

// tightestBounds returns the lowest enforced and the lowest dry-run bound on one count.
func tightestBounds(bounds []*policy.Concurrency, rule string) (enforced, tried int64) {
	enforced, tried = unbounded, unbounded
	for _, bound := range bounds {
		switch {
		case bound.Name() != rule:
		case bound.DryRun:
			tried = min(tried, bound.Max)
		default:
			enforced = min(enforced, bound.Max)
		}
	}
	return enforced, tried
}

func (x *Exchange) releaseSlots() {
	for _, s := range x.slots {
		x.gate.State.inFlight.add(s, -1, unbounded)
	}
	x.slots = nil
}

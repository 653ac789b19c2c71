package redislimit

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/caddy-mcpgate/mcpgate/internal/fleet"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
)

const (
	// rankingSize is how many counters Redis ranks for each gate.
	rankingSize = 5000
	// reportSize is how many of them an instance reports at a time.
	reportSize = 500
)

// rankScript adds counters to a gate's ranking, then drops those that have expired and
// those that do not fit. ARGV is the time, the size, and triples of key, units and expiry.
var rankScript = fleet.NewScript(`
local call, units, expiry = redis.call, KEYS[1], KEYS[2]
for i = 3, #ARGV, 3 do
  call('ZADD', units, ARGV[i + 1], ARGV[i])
  call('ZADD', expiry, ARGV[i + 2], ARGV[i])
end
local function drop(keys)
  for _, key in ipairs(keys) do call('ZREM', units, key); call('ZREM', expiry, key) end
end
drop(call('ZRANGEBYSCORE', expiry, 0, ARGV[1]))
drop(call('ZRANGE', units, 0, -ARGV[2] - 1))
local latest = call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2]
if latest then call('PEXPIRE', units, latest - ARGV[1]); call('PEXPIRE', expiry, latest - ARGV[1]) end
return ''`)

// busiest collects the counters that this instance has charged since its last report.
//
// The reports keep a ranking in Redis, so that the busiest callers can be listed
// without reading every counter. The ranking only proposes candidates: the units
// that an operator is shown are read from the counters themselves.
type busiest struct {
	mu      sync.Mutex
	charged map[string]candidate // by the counter's key
}

type candidate struct {
	key, gate string
	window    *limit.Window
	units     int64
}

func (b *busiest) note(s *step) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charged == nil {
		b.charged = map[string]candidate{}
	}
	for i, t := range s.tallies {
		if t.Spent > 0 {
			b.charged[s.keys[i]] = candidate{s.keys[i], s.charge.Subject.Gate, t.Window, t.Spent}
		}
	}
}

func (l *Limiter) reportBusiest() {
	l.busiest.mu.Lock()
	charged := l.busiest.charged
	l.busiest.charged = nil
	l.busiest.mu.Unlock()

	now, reports := l.now(), map[string][]any{}
	for _, c := range slices.SortedFunc(maps.Values(charged), func(a, b candidate) int { return cmp.Compare(b.units, a.units) }) {
		if len(reports[c.gate]) < 3*reportSize {
			reports[c.gate] = append(reports[c.gate], c.key, c.units, c.window.Expiry(now).UnixMilli())
		}
	}
	for gate, report := range reports {
		// After a failure the callers are reported again when they next call.
		_ = l.link.Run(rankScript, l.keys.busiest(gate), append([]any{now.UnixMilli(), rankingSize}, report...), func(string) {})
	}
}

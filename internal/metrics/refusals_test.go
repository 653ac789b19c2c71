package metrics

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

var (
	noon     = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)
	customer = Refusal{Gate: "main", Account: "acme", Reason: refusal.PoolExhausted}
)

func TestARunOfRefusalsEndsAfterAQuietHour(t *testing.T) {
	var r Refusals
	want := func(now time.Time, runs ...Run) {
		t.Helper()
		if got := r.Recent(now); !slices.Equal(got, runs) {
			t.Errorf("at %s: got %+v, want %+v", now, got, runs)
		}
	}
	last := noon.Add(59 * time.Minute)
	r.Note(customer, noon)
	r.Note(customer, last)
	want(last.Add(59*time.Minute), Run{customer, 2, noon, last})

	later := last.Add(time.Hour)
	want(later)
	r.Note(customer, later)
	want(later, Run{customer, 1, later, later})
}

func TestAKeylessFloodIsBoundedAndLeavesAccountsRefusals(t *testing.T) {
	var r Refusals
	r.Note(customer, noon)
	address := netip.MustParseAddr("10.0.0.0")
	for i := range 5 * maxRuns {
		address = address.Next()
		r.Note(Refusal{Gate: "main", Address: address, Reason: refusal.RateLimited}, noon.Add(time.Duration(i+1)))
	}
	recent := r.Recent(noon.Add(time.Minute))
	if len(recent) != maxRuns+1 || recent[0].Address != address || recent[maxRuns].Refusal != customer {
		t.Errorf("%d runs, from %+v to %+v", len(recent), recent[0], recent[len(recent)-1])
	}
}

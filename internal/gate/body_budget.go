package gate

import (
	"net/netip"
	"sync"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/address"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

const (
	// A body up to this size costs no more than its connection, and is not
	// counted: a flood of large bodies cannot shut out ordinary calls.
	smallBody = 16 << 10
	// The bounds on larger bodies. They rise for a gate with a large MaxBody.
	bytesPerAddress = 32 << 20
	bytesOverall    = 96 << 20
)

// Bodies bounds the bytes of request bodies that a process holds at once.
// The zero value is ready to use.
type Bodies struct {
	all, ofStreams budget
}

func (g *Gate) bodyBounds() (perAddress, overall int64) {
	perAddress = max(bytesPerAddress, 3*g.MaxBody)
	return perAddress, max(bytesOverall, 2*perAddress)
}

// holdBody raises the bytes that the request holds to size. They stay held
// until it ends, since the proxy keeps the body for as long.
func (x *Exchange) holdBody(size int64) *refusal.Refusal {
	if size <= smallBody {
		return nil
	}
	perAddress, overall := x.gate.bodyBounds()
	refused := x.gate.Bodies.all.take(x.from, size-x.bodyHeld, perAddress, overall)
	if refused == nil {
		x.bodyHeld = size
	}
	return refused
}

// holdStreamBody keeps streams to half of each bound. They never end, so they
// could otherwise shut out large calls for good.
func (x *Exchange) holdStreamBody() *refusal.Refusal {
	if x.bodyHeld == 0 || !x.standsOpen() {
		return nil
	}
	perAddress, overall := x.gate.bodyBounds()
	refused := x.gate.Bodies.ofStreams.take(x.from, x.bodyHeld, perAddress/2, overall/2)
	if refused == nil {
		x.streamHeld = x.bodyHeld
	}
	return refused
}

func (x *Exchange) releaseBody() {
	x.gate.Bodies.all.giveBack(x.from, x.bodyHeld)
	x.gate.Bodies.ofStreams.giveBack(x.from, x.streamHeld)
	x.bodyHeld, x.streamHeld = 0, 0
}

type budget struct {
	mu        sync.Mutex
	total     int64
	byAddress map[netip.Addr]int64
}

func (b *budget) take(from netip.Addr, size, perAddress, overall int64) *refusal.Refusal {
	addr := address.Counted(from)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byAddress[addr]+size > perAddress {
		refused := refusal.New(refusal.TooManyInFlight, "Your address has too many large requests in flight: together they may hold %d bytes. Retry when one has finished.", perAddress)
		refused.RetryAfter, refused.Limit = time.Second, perAddress
		return refused
	}
	if b.total+size > overall {
		return unavailable("The gateway holds as many large requests as it can.")
	}
	if b.byAddress == nil {
		b.byAddress = make(map[netip.Addr]int64)
	}
	b.byAddress[addr] += size
	b.total += size
	return nil
}

func (b *budget) giveBack(from netip.Addr, size int64) {
	if size == 0 {
		return
	}
	addr := address.Counted(from)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= size
	if b.byAddress[addr] -= size; b.byAddress[addr] == 0 {
		delete(b.byAddress, addr)
	}
}

package memory

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync"
	"unique"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
)

// shardsPerGate leaves the maps of a full table just short of doubling, which
// saves a fifth of its memory.
const shardsPerGate = 320

// Address is a caller's address in 8 bytes, and is stored so in snapshots. It is
// an IPv6 address's /64, or an IPv4 address inside 0:ffff::/32,
// which IPv6 reserves.
type Address uint64

const (
	ipv4Block Address = 0xffff << 32
	// overflow, in reserved space too, stands for the addresses that are not told
	// apart: those that found the table full, and callers that have none.
	overflow Address = 1
)

// AddressOf packs an address.
func AddressOf(addr netip.Addr) Address {
	bytes := addr.As16()
	switch {
	case !addr.IsValid():
		return overflow
	case addr.Unmap().Is4():
		return ipv4Block | Address(binary.BigEndian.Uint32(bytes[12:]))
	}
	return Address(binary.BigEndian.Uint64(bytes[:]))
}

// Addr unpacks an address.
func (a Address) Addr() netip.Addr {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:], uint64(a))
	switch {
	case a == overflow:
		return netip.Addr{}
	case a&^math.MaxUint32 == ipv4Block:
		return netip.AddrFrom4([4]byte(bytes[4:8]))
	}
	return netip.AddrFrom16(bytes)
}

// table is one gate's state in memory.
type table struct {
	gate   string
	shards [shardsPerGate]shard
	pools  sync.Map // Pool.Name to *pool
}

var seed = maphash.MakeSeed()

// shard is the same for all of an account's keys, so that one lock covers a
// charge to both a key and its account.
func (t *table) shard(s *limit.Subject) *shard {
	if s.Account != "" {
		return &t.shards[maphash.String(seed, s.Account)%shardsPerGate]
	}
	return &t.shards[maphash.Comparable(seed, AddressOf(s.Addr))%shardsPerGate]
}

// name identifies a key, or an account if key is empty.
type name struct {
	account, key string
	keyOnly      bool
}

type shard struct {
	mu        sync.Mutex
	addresses callers[Address]
	names     callers[name]
	// sweepAt is no later than the time at which the first counter empties.
	sweepAt micros
	// changed is set by every change that a snapshot should hold.
	changed bool
}

func nameOf(s *limit.Subject, w *limit.Window) name {
	return name{s.Account, s.Holder(w).Key, s.KeyOnly}
}

// getLocked returns all the counters of whoever holds a subject's window.
func (sh *shard) getLocked(s *limit.Subject, w *limit.Window) []counter {
	if s.Account == "" {
		return sh.addresses.counters[AddressOf(s.Addr)]
	}
	return sh.names.counters[nameOf(s, w)]
}

// findLocked returns a subject's counter for a window, or nil. The pointer is
// good until the subject gets another counter.
func (sh *shard) findLocked(s *limit.Subject, w *limit.Window) *counter {
	counters := sh.getLocked(s, w)
	for i := range counters {
		if counters[i].label.Value().counts(w) {
			return &counters[i]
		}
	}
	return nil
}

// createLocked adds an empty counter, and reports whether its holder is new. A
// new holder gets room for that many counters.
func (sh *shard) createLocked(s *limit.Subject, w *limit.Window, tier string, room int) (c *counter, isNew bool) {
	counters := sh.getLocked(s, w)
	if isNew = counters == nil; isNew {
		counters = make([]counter, 0, room)
	}
	counters = append(counters, counter{label: unique.Make(labelOf(w, tier))})
	if s.Account == "" {
		sh.addresses.put(AddressOf(s.Addr), counters)
	} else {
		sh.names.put(nameOf(s, w), counters)
	}
	sh.sweepAt = 0
	return &counters[len(counters)-1], isNew
}

// pruneLocked shows every counter to keep, and drops those that it rejects. It
// returns how many callers are gone.
func (sh *shard) pruneLocked(gate string, keep func(limit.Subject, *counter) bool) int {
	return sh.addresses.prune(func(a Address, c *counter) bool {
		return keep(limit.Subject{Gate: gate, Addr: a.Addr()}, c)
	}) + sh.names.prune(func(n name, c *counter) bool {
		return keep(limit.Subject{Gate: gate, Account: n.account, Key: n.key, KeyOnly: n.keyOnly}, c)
	})
}

// callers is a map that gives its memory back, which Go's never does.
type callers[K comparable] struct {
	counters map[K][]counter
	peak     int
}

func (m *callers[K]) put(key K, counters []counter) {
	if m.counters == nil {
		m.counters = map[K][]counter{}
	}
	m.counters[key] = counters
	m.peak = max(m.peak, len(m.counters))
}

func (m *callers[K]) prune(keep func(K, *counter) bool) (gone int) {
	for key, counters := range m.counters {
		before := len(counters)
		for i := before - 1; i >= 0; i-- {
			if !keep(key, &counters[i]) {
				counters = slices.Delete(counters, i, i+1)
			}
		}
		if len(counters) == 0 {
			delete(m.counters, key)
			gone++
		} else if len(counters) < before {
			m.counters[key] = counters
		}
	}
	if left := len(m.counters); left < m.peak/2 {
		smaller := make(map[K][]counter, left)
		maps.Copy(smaller, m.counters)
		m.counters, m.peak = smaller, left
	}
	return gone
}

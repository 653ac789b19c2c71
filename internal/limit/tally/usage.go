package tally

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
)

// Scanner yields the live counters of the wanted subjects, one at a time and
// perhaps more than once.
type Scanner func(wanted func(limit.Subject) bool, yield func(limit.Usage)) error

// Usage implements [limit.Limiter.Usage] over a scanner.
func (scan Scanner) Usage(f limit.Filter) ([]limit.Usage, error) {
	wanted, err := scan.choose(f)
	if err != nil {
		return nil, err
	}
	counters := map[limit.Usage]limit.Usage{}
	most := map[limit.Subject]int64{}
	err = scan(wanted, func(u limit.Usage) {
		counters[limit.Usage{Subject: u.Subject, Window: u.Window, Span: u.Span, PerAccount: u.PerAccount}] = u
		most[u.Subject] = max(most[u.Subject], u.Spent)
	})
	return slices.SortedFunc(maps.Values(counters), func(a, b limit.Usage) int {
		return cmp.Or(busierFirst(most, a.Subject, b.Subject), cmp.Compare(a.Span, b.Span), cmp.Compare(a.Window, b.Window))
	}), err
}

func busierFirst(spent map[limit.Subject]int64, a, b limit.Subject) int {
	return cmp.Or(cmp.Compare(spent[b], spent[a]),
		cmp.Compare(a.Gate, b.Gate), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Key, b.Key), a.Addr.Compare(b.Addr))
}

// choose decides whose counters a filter's usage shows, which can take a scan of its own.
func (scan Scanner) choose(f limit.Filter) (wanted func(limit.Subject) bool, err error) {
	chosen := map[limit.Subject]int64{}
	isChosen := func(s limit.Subject) bool { _, ok := chosen[s]; return ok }
	switch {
	case f.Key != "" && f.Account != "":
		account := limit.Filter{Gate: f.Gate, Account: f.Account}
		return func(s limit.Subject) bool { return f.Covers(s) || s.Key == "" && account.Covers(s) }, nil
	case f.Key != "":
		err = scan(f.Covers, func(u limit.Usage) { chosen[u.Subject.Holder(&limit.Window{PerAccount: true})] = 0 })
		return func(s limit.Subject) bool { return f.Covers(s) || isChosen(s) }, err
	case f.NamesCaller() || f.Busiest <= 0:
		return f.Covers, nil
	}
	var floor int64 // what it takes to be among the busiest so far
	trim := func() {
		ranked := slices.SortedFunc(maps.Keys(chosen), func(a, b limit.Subject) int { return busierFirst(chosen, a, b) })
		for _, s := range ranked[min(f.Busiest, len(ranked)):] {
			floor = max(floor, chosen[s])
			delete(chosen, s)
		}
	}
	err = scan(f.Covers, func(u limit.Usage) {
		if u.Spent > floor {
			chosen[u.Subject] = max(chosen[u.Subject], u.Spent)
		}
		if len(chosen)/2 > f.Busiest {
			trim()
		}
	})
	trim()
	return isChosen, err
}

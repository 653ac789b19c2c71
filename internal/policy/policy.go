// Package policy decides what a tier may do and what a request costs it.
//
// Its guarantee: a decision depends only on the configuration and the message.
// The package does no I/O, and a Policy never changes once it is made.
package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/message"
)

// Anonymous is the tier of keyless callers outside every tier's networks.
const Anonymous = "anonymous"

// Rules is a gate's policy as the operator wrote it.
type Rules struct {
	Tiers        []*Tier
	Costs        []Cost
	Requirements []Requirement
	Housekeeping Rate
	// DryRun makes every limit, pool, cap and access rule a dry run.
	DryRun bool
}

// Tier is what one class of callers may do.
type Tier struct {
	Name        string
	Limits      []Limit
	Pools       []Pool
	Concurrency []Concurrency
	Caps        []Cap
	Allow       Selectors
	Deny        Selectors
	DryDeny     Selectors
	Networks    []netip.Prefix
}

// Cost weighs the requests that it selects.
type Cost struct {
	Units     int64
	Selectors Selectors
}

// Requirement is an OAuth scope that the selected requests need.
type Requirement struct {
	Scope     string
	Selectors Selectors
}

// Policy is a checked set of Rules.
type Policy struct {
	Rules

	tiers        map[string]*Tier
	networks     []network // the narrowest first
	housekeeping [choreCount]*limit.Window
	capped       []string
}

type network struct {
	prefix netip.Prefix
	tier   *Tier
}

// New checks rules and takes them over. Its errors say how to mend them.
func New(rules Rules) (*Policy, error) {
	p := &Policy{Rules: rules, tiers: make(map[string]*Tier)}
	for _, tier := range p.Tiers {
		p.tiers[tier.Name] = tier
		tier.prepareLimits(p.DryRun)
		for _, prefix := range tier.Networks {
			p.networks = append(p.networks, network{prefix.Masked(), tier})
		}
		for _, c := range tier.Caps {
			p.capped = append(p.capped, c.Argument)
		}
	}
	slices.SortStableFunc(p.networks, func(a, b network) int { return cmp.Compare(b.prefix.Bits(), a.prefix.Bits()) })
	slices.Sort(p.capped)
	p.capped = slices.Compact(p.capped)
	p.prepareHousekeeping()
	return p, p.validate()
}

// Tier returns the tier of that name, or nil.
func (p *Policy) Tier(name string) *Tier { return p.tiers[name] }

// TierNames returns the tiers' names, sorted.
func (p *Policy) TierNames() []string { return slices.Sorted(maps.Keys(p.tiers)) }

// KeylessTier returns the tier of a caller without a credential, or nil if it needs one.
func (p *Policy) KeylessTier(addr netip.Addr) *Tier {
	addr = addr.Unmap().WithZone("")
	for _, n := range p.networks {
		if n.prefix.Contains(addr) {
			return n.tier
		}
	}
	return p.tiers[Anonymous]
}

// CappedArguments returns every argument name that some cap reads.
func (p *Policy) CappedArguments() []string { return p.capped }

// NamedTools returns the tools that the rules name outright.
func (p *Policy) NamedTools() []string {
	var tools []string
	for _, s := range p.selectors() {
		if s.kind == message.Tool && len(s.pattern) == 1 {
			tools = append(tools, s.text)
		}
	}
	for _, tier := range p.Tiers {
		for _, c := range tier.Caps {
			tools = append(tools, c.Tool)
		}
	}
	return tools
}

// selectors returns every selector of every rule.
func (p *Policy) selectors() Selectors {
	var all Selectors
	for _, cost := range p.Costs {
		all = append(all, cost.Selectors...)
	}
	for _, requirement := range p.Requirements {
		all = append(all, requirement.Selectors...)
	}
	for _, tier := range p.Tiers {
		all = slices.Concat(all, tier.Allow, tier.Deny, tier.DryDeny)
		for _, l := range tier.Limits {
			all = append(all, l.Selectors...)
		}
		for _, pool := range tier.Pools {
			all = append(all, pool.Selectors...)
		}
		for _, c := range tier.Concurrency {
			all = append(all, c.Selectors...)
		}
	}
	return all
}

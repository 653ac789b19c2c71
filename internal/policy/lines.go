package policy

import (
	"fmt"

	"github.com/caddy-mcpgate/mcpgate/internal/toolslock"
)

// line is a rule of any kind that has selectors. Checks that concern all such
// rules go through [Policy.lines], so that a new kind of rule is added in one place.
type line struct {
	// tier is empty for a rule of the gate.
	tier string
	// option is the word that the rule starts with in a Caddyfile, and text is the whole rule.
	option, text string
	// Selection shares its selectors with the rule.
	Selection
	dryRun bool
}

func (l line) String() string {
	if l.tier == "" {
		return "`" + l.text + "`"
	}
	return "`" + l.text + "` in tier " + l.tier
}

// lines returns the rules. Those of one kind are in the order of the config.
func (p *Policy) lines() (all []line) {
	tier := ""
	add := func(option, text string, selection Selection, dryRun bool) {
		all = append(all, line{tier, option, text, selection, dryRun})
	}
	addArgumentRules := func(rules []*ArgumentRule) {
		for _, rule := range rules {
			add("require", rule.String(), Selection{Selectors: rule.selectors}, rule.dryRun)
		}
	}
	// A tier's allow and deny lines add up to one list each, so each selector stands for a line.
	addEach := func(option string, selectors Selectors, dryRun bool) {
		for i := range selectors {
			add(option, option+" "+selectors[i].String(), Selection{Selectors: selectors[i : i+1]}, dryRun)
		}
	}
	for _, c := range p.Costs {
		add("cost", fmt.Sprintf("cost %d %s", c.Units, c.Selectors.brief()), Selection{Selectors: c.Selectors}, false)
	}
	for _, rule := range p.ScopeRules {
		add("require_scope", "require_scope "+rule.Scope+" "+rule.Selectors.brief(), Selection{Selectors: rule.Selectors}, false)
	}
	for _, t := range p.Timeouts {
		add("timeout", t.String(), t.Selection, false)
	}
	for _, c := range p.Capacities {
		add("capacity", c.String(), c.Selection, false)
	}
	addArgumentRules(p.ArgumentRules)
	for _, t := range p.Tiers {
		tier = t.Name
		addEach("allow", t.Allow, false)
		addEach("deny", t.Deny, false)
		addEach("deny", t.DryDeny, true)
		for _, l := range t.Limits {
			add(l.option(), l.String(), l.Selection, l.DryRun)
		}
		for _, pool := range t.Pools {
			add("pool", pool.String(), pool.Selection, pool.DryRun)
		}
		for _, c := range t.Concurrency {
			add("concurrency", c.String(), c.Selection, c.DryRun)
		}
		addArgumentRules(t.ArgumentRules)
	}
	return all
}

// bindHints gives each hint: selector the lock from which it reads a tool's hints.
func (p *Policy) bindHints() error {
	for _, l := range p.lines() {
		for i := range l.Selectors {
			s := &l.Selectors[i]
			if s.hint == 0 {
				continue
			}
			if p.Lock == nil {
				return fmt.Errorf("%s: hints are read from a lock file, so that a server cannot promote its own tools. "+
					"Make one with `%s`, and add `tools_lock tools.lock` to the gate", l, toolslock.Command)
			}
			s.lock = p.Lock
		}
	}
	return nil
}

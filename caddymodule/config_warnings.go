package caddymodule

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
)

// logWarnings reports the lines of a config that do not do what they seem to, and
// says who gets in without a credential. A void line is not an error, because a
// config that an earlier release loaded must go on loading.
func (c *Config) logWarnings(p *policy.Policy, logger *slog.Logger) {
	for _, warning := range c.warnings(p) {
		logger.Warn(warning, "gate", c.Name)
	}
	logger.Info(c.whoIsAdmitted(p), "gate", c.Name)
}

// smallestUsefulBody is about the size of an initialize request.
const smallestUsefulBody = 256

func (c *Config) warnings(p *policy.Policy) []string {
	warnings := p.Warnings()
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	for _, origin := range c.Origins {
		scheme, host, _ := strings.Cut(origin, "://")
		if meant, distance := policy.Nearest(scheme, []string{"https", "http"}); distance == 1 || distance == 2 {
			warn("`origins %s`: no browser sends the scheme %s. Write %s://%s", origin, scheme, meant, host)
		}
	}
	if c.MaxBody > 0 && c.MaxBody < smallestUsefulBody {
		warn("`max_body %d`: that is %[1]d bytes, less than a client needs to connect. Write the unit too, as in `max_body %[1]dMiB`", c.MaxBody)
	}
	for _, version := range c.Versions {
		if isDate(version) && version < firstModernVersion && !message.IsLegacy(version) {
			warn("`versions %s`: MCP has no such revision. Write any of %s %s", version, strings.Join(message.LegacyVersions, " "), firstModernVersion)
		}
	}
	for _, o := range c.OAuth {
		if at := slices.IndexFunc(o.ScopesSupported, func(scope string) bool { return strings.ContainsAny(scope, ",;") }); at >= 0 {
			warn("`scopes_supported %s`: that is taken for one scope, with its punctuation. Write spaces alone between scopes", o.ScopesSupported[at])
		}
	}
	if len(c.Keys) > 0 && len(c.Tiers) == 0 {
		warn("`key … %s %s`: the gate declares no tier, so it has the default ones, and callers without a key are admitted too, in tier anonymous. "+
			"To require a key, write `tier %[2]s { … }` and no tier anonymous", c.Keys[0].Account, c.Keys[0].Tier)
	}
	return warnings
}

const firstModernVersion = "2026-07-28"

func (c *Config) whoIsAdmitted(p *policy.Policy) string {
	var ways []string
	for _, t := range p.Tiers {
		switch {
		case t.Name == policy.Anonymous:
			ways = append(ways, "from any address, in tier "+t.Name)
		case len(t.Networks) > 0:
			ways = append(ways, "from the networks of tier "+t.Name)
		}
	}
	if c.AuthPassthrough != "" {
		ways = append(ways, "with any Authorization header, which the upstream must check, in tier "+c.AuthPassthrough)
	}
	if len(ways) == 0 {
		return "every caller needs a key or token"
	}
	return "keyless callers are admitted " + strings.Join(ways, "; ")
}

package caddymodule

import (
	"log/slog"

	"github.com/caddy-mcpgate/mcpgate/internal/policy"
)

// logWarnings reports the lines of a config that do not do what they seem to.
// They are not errors, because a config that once loaded must go on loading.
func (c *Config) logWarnings(p *policy.Policy, logger *slog.Logger) {
	for _, warning := range p.Warnings() {
		logger.Warn(warning, "gate", c.Name)
	}
}

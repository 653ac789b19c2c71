package caddymodule

import (
	"errors"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-mcpgate/mcpgate/internal/upstream"
)

func (p *Proxy) newBridge(caddy.Context) (upstream.Backend, error) {
	return nil, errors.New("command, server and translate are not in this build")
}

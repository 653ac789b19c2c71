// Package caddymodule is the Caddy plugin: the mcp_gate and mcp_gate_metadata
// handlers, the app for what gates share, the admin routes and the mcp-gate commands.
//
// Its guarantee: a configuration with a mistake does not load, and says how to
// mend it; loading one, or only validating it, loses no counter and no key.
package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-mcpgate/mcpgate/internal/gate"
)

func init() { caddy.RegisterModule(new(Handler)) }

// Handler is a gate in front of an MCP server. It checks each message against
// its headers, verifies the caller, applies the tier's rules and limits, and
// refuses with JSON-RPC errors.
type Handler struct {
	Config

	app   *App
	gate  *gate.Gate
	audit *zap.Logger // nil when off
}

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.mcp_gate", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the configuration and builds the gate.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if h.app, err = appOf(ctx); err != nil {
		return err
	}
	h.Name = cmp.Or(h.Name, "default")
	named, err := h.app.declare(&h.Config)
	if err != nil {
		return fmt.Errorf("mcp_gate %s: %w", h.Name, err)
	}
	warnIfUnreached(ctx, h.Name)
	config := named.config
	config.Logger, config.StatusOf = ctx.Slogger(), statusOf
	h.gate = gate.New(config)
	if h.Audit {
		h.audit = ctx.Logger().Named("audit")
	}
	if server := serverOf(ctx); server != nil {
		named.servers = append(named.servers, server)
		server.RegisterOnShutdown(func() {
			if caddy.Exiting() {
				config.State.Drain()
			}
		})
	}
	return nil
}

// Cleanup frees the gate's cache.
func (h *Handler) Cleanup() error {
	if h.gate != nil {
		h.gate.Close()
	}
	return nil
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if len(h.OAuth) > 0 && asksForMetadata(r) && h.app.serveMetadata(w, r, h.gate.Verifier.Resources()) {
		return nil
	}
	x := h.gate.Begin(w, r, clientAddress(r))
	if x == nil {
		return next.ServeHTTP(w, r)
	}
	r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Map(func(name string) (any, bool) { return placeholder(x, name) })
	defer h.observe(r, x)
	return x.Serve(next)
}

// clientAddress is the client's IP as Caddy resolves it. All clients of a Unix socket share 0.0.0.0.
func clientAddress(r *http.Request) netip.Addr {
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return netip.IPv4Unspecified()
	}
	return addr.Unmap().WithZone("")
}

func statusOf(err error) int {
	handlerErr, _ := errors.AsType[caddyhttp.HandlerError](err)
	return cmp.Or(handlerErr.StatusCode, http.StatusInternalServerError)
}

func serverOf(ctx caddy.Context) *caddyhttp.Server {
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	return server
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddy.CleanerUpper          = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
	_ caddyfile.Unmarshaler       = (*Handler)(nil)
)

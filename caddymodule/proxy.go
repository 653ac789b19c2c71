package caddymodule

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-mcpgate/mcpgate/internal/upstream"
)

func init() { caddy.RegisterModule(new(Proxy)) }

// Proxy sends MCP requests to an HTTP server, to a stdio program, or to several
// of either as if they were one. It works behind mcp_gate or alone. For replicas,
// load balancing and health checks, use reverse_proxy.
type Proxy struct {
	// The one server. With `servers`, leave these options out.
	Upstream
	// Lets clients of either era of MCP use an HTTP server of the other era.
	// It is always on for `command` and `servers`.
	Translate bool `json:"translate,omitempty"`
	// Several servers, offered as one. Where two use the same name, the first wins.
	Servers []NamedUpstream `json:"servers,omitempty"`

	backend upstream.Backend
	logger  *slog.Logger
}

// CaddyModule returns the Caddy module information.
func (*Proxy) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.mcp_proxy", New: func() caddy.Module { return new(Proxy) }}
}

// Provision checks the configuration. It connects to nothing and starts no program.
func (p *Proxy) Provision(ctx caddy.Context) error {
	p.logger = ctx.Slogger()
	backend, err := p.newBackend(ctx)
	if err != nil {
		return fmt.Errorf("mcp_proxy: %w", err)
	}
	p.backend = backend
	loadedProxies.add(p)
	return nil
}

func (p *Proxy) newBackend(ctx caddy.Context) (upstream.Backend, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	if p.isBridged() {
		return p.newBridge(ctx)
	}
	server, err := p.httpServer("")
	if err != nil {
		return nil, err
	}
	return &upstream.Proxy{Server: server, ArrivalOf: arrivalOf}, nil
}

// isBridged reports whether the proxy speaks MCP itself, and does not merely relay bytes.
func (p *Proxy) isBridged() bool { return p.Translate || len(p.Command) > 0 || len(p.Servers) > 0 }

// Cleanup lets go of the upstreams.
func (p *Proxy) Cleanup() error {
	if p.backend == nil {
		return nil
	}
	loadedProxies.remove(p)
	return p.backend.Close()
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	return upstream.Serve(p.backend, w, r, p.logger)
}

func arrivalOf(r *http.Request) upstream.Arrival {
	arrival := upstream.Arrival{Path: r.URL.Path}
	arrival.FromTrustedProxy, _ = caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	if original, ok := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		arrival.Path = original.URL.Path
	}
	return arrival
}

// loadedProxies lets the admin API find the upstreams. A proxy does not register
// with the App, because one that has no gate would then load keys and counters.
var loadedProxies proxyList

type proxyList struct {
	mu      sync.Mutex
	proxies []*Proxy
}

func (l *proxyList) add(p *Proxy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.proxies = append(l.proxies, p)
}

func (l *proxyList) remove(p *Proxy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.proxies = slices.DeleteFunc(l.proxies, func(other *Proxy) bool { return other == p })
}

// Status describes the upstreams of every mcp_proxy, in the order of the config.
func (l *proxyList) Status() []upstream.Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []upstream.Status
	for _, p := range l.proxies {
		all = append(all, p.backend.Status()...)
	}
	return all
}

var (
	_ caddy.Provisioner           = (*Proxy)(nil)
	_ caddy.CleanerUpper          = (*Proxy)(nil)
	_ caddyhttp.MiddlewareHandler = (*Proxy)(nil)
	_ caddyfile.Unmarshaler       = (*Proxy)(nil)
)

package caddymodule

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// warnIfUnreached logs a warning if every request is answered before it gets to
// the gate that is being provisioned, or if the gate comes last, after a proxy. That
// happens in a route block and in JSON, where handlers run in the order in which they are written.
func warnIfUnreached(ctx caddy.Context, name string) {
	var enclosing []caddyhttp.RouteList
	if server := serverOf(ctx); server != nil {
		enclosing = append(enclosing, server.Routes)
	}
	for _, module := range ctx.Modules() {
		if subroute, is := module.(*caddyhttp.Subroute); is {
			enclosing = append(enclosing, subroute.Routes)
		}
	}
	isLast, earlierProxy := true, ""
	for _, routes := range enclosing {
		// Caddy loads routes in order, and drops a route's JSON once all its handlers are loaded.
		own := slices.IndexFunc(routes, func(route caddyhttp.Route) bool { return len(route.HandlersRaw) > 0 })
		if own < 0 {
			continue
		}
		written := routes[own].HandlersRaw
		gateAt := slices.IndexFunc(written, func(handler json.RawMessage) bool { return bytes.Contains(handler, []byte(`"mcp_gate"`)) })
		before := append(slices.Clone(routes[:own]), caddyhttp.Route{HandlersRaw: written[:max(gateAt, 0)]})
		if directive := answeringDirective(before); directive != "" {
			const text = "`mcp_gate` is never reached, because `%s` comes before it and answers every request. Write mcp_gate above %[1]s"
			ctx.Slogger().Warn(fmt.Sprintf(text, directive), "gate", name)
			return
		}
		isLast = isLast && gateAt == len(written)-1 && (own == len(routes)-1 || routes[own].Terminal)
		earlierProxy = cmp.Or(earlierProxy, proxyAmong(before))
	}
	if isLast && earlierProxy != "" {
		const text = "`mcp_gate` is never reached by the requests that `%s` answers before it, and no handler comes after it. Write mcp_gate above %[1]s"
		ctx.Slogger().Warn(fmt.Sprintf(text, earlierProxy), "gate", name)
	}
}

// proxyAmong names a proxy among the routes, whatever its matchers, or returns "".
// It leaves out terminal routes, which is what a Caddyfile's other sites are.
func proxyAmong(routes caddyhttp.RouteList) (name string) {
	for _, route := range routes {
		if route.Terminal {
			continue
		}
		for _, handler := range outlinesOf(route) {
			if handler.Name == "reverse_proxy" || handler.Name == "mcp_proxy" {
				return handler.Name
			}
			name = cmp.Or(name, proxyAmong(handler.Routes))
		}
	}
	return name
}

// answeringDirective names a handler among the routes that gets every request and
// passes none on, or returns "". The routes may be loaded or still be JSON.
func answeringDirective(routes caddyhttp.RouteList) string {
	for _, route := range routes {
		if len(route.MatcherSets) > 0 || len(route.MatcherSetsRaw) > 0 || route.Group != "" {
			continue
		}
		for _, handler := range outlinesOf(route) {
			switch {
			// forward_auth is a reverse_proxy that goes on to the next handler from handle_response.
			case handler.Name == "reverse_proxy" && len(handler.HandleResponse) == 0, handler.Name == "mcp_proxy":
				return handler.Name
			case handler.Name == "static_response" && handler.Status != "103": // Early Hints are followed by the next handler's answer
				return "respond"
			}
			if directive := answeringDirective(handler.Routes); directive != "" {
				return directive
			}
		}
	}
	return ""
}

// handlerOutline is the part of a handler's config that decides whether it passes requests on.
type handlerOutline struct {
	Name           string                      `json:"handler"`
	Routes         caddyhttp.RouteList         `json:"routes"`
	HandleResponse []caddyhttp.ResponseHandler `json:"handle_response"`
	Status         caddyhttp.WeakString        `json:"status_code"`
}

func outlinesOf(route caddyhttp.Route) (outlines []handlerOutline) {
	for _, text := range route.HandlersRaw {
		var outline handlerOutline
		_ = json.Unmarshal(text, &outline) // another plugin may use these names for other types
		outlines = append(outlines, outline)
	}
	for _, handler := range route.Handlers {
		outline := handlerOutline{Name: caddy.GetModuleName(handler)}
		switch h := handler.(type) {
		case *caddyhttp.Subroute:
			outline.Routes = h.Routes
		case *reverseproxy.Handler:
			outline.HandleResponse = h.HandleResponse
		case *caddyhttp.StaticResponse:
			outline.Status = h.StatusCode
		}
		outlines = append(outlines, outline)
	}
	return outlines
}

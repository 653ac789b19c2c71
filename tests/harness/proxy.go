package harness

import (
	"fmt"
	"os"
)

// UsesReverseProxy reports whether [Endpoint.Proxy] gives reverse_proxy in place of mcp_proxy.
// The variable MCPGATE_TEST_PROXY names the directive, so that the same tests can run against either.
func UsesReverseProxy() bool {
	switch directive := os.Getenv("MCPGATE_TEST_PROXY"); directive {
	case "", "mcp_proxy":
		return false
	case "reverse_proxy":
		return true
	default:
		panic(fmt.Sprintf("MCPGATE_TEST_PROXY is %q: set it to mcp_proxy or reverse_proxy", directive))
	}
}

// Proxy returns the Caddyfile directive that forwards to this endpoint, with the proxy that is being tested.
func (e Endpoint) Proxy() string {
	if UsesReverseProxy() {
		return e.ReverseProxy()
	}
	return e.MCPProxy()
}

// MCPProxy is Proxy for a test of what only mcp_proxy does.
func (e Endpoint) MCPProxy() string { return "mcp_proxy " + e.Addr + "\n" }

// ReverseProxy is Proxy for a test of what only reverse_proxy does.
func (e Endpoint) ReverseProxy() string {
	return "reverse_proxy " + e.Addr + " {\n\theader_up Host {upstream_hostport}\n}\n"
}

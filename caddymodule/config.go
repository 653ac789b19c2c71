package caddymodule

import "github.com/caddyserver/caddy/v2"

// Config is a gate's JSON form. Secrets and URLs take {env.*} and {file.*}.
//
// A selector is a method (tools/call, resources/*), or tool:<name>,
// prompt:<name> or resource:<uri>. A star matches any run of characters.
type Config struct {
	// Identifies the gate's counters and keys. Gates of one name are one gate,
	// and must be configured alike. Default: default.
	Name string `json:"name,omitempty"`
	// The classes of callers, by name. Keyless callers are in anonymous, and
	// without it every request needs a credential. Default: anonymous and free.
	Tiers map[string]Tier `json:"tiers,omitempty"`
	// What requests weigh. The first match wins, and the default is 1.
	Costs []Cost `json:"costs,omitempty"`
	// The scopes that requests need.
	RequireScopes []ScopeRule `json:"require_scopes,omitempty"`
	// Each caller's window for each of GET, HEAD, DELETE, client responses and
	// cancellations, which spend no tier limit. Default: 600 a minute.
	Housekeeping *Rate `json:"housekeeping,omitempty"`
	// Makes every limit, pool, cap and access rule count and log, but refuse nothing.
	DryRun bool `json:"dry_run,omitempty"`

	// Existing keys, of any form, to admit without a store.
	Keys []Key `json:"keys,omitempty"`
	// A header that may hold a key, besides Authorization. Caddy logs it in
	// clear unless a log filter removes it.
	KeyHeader string `json:"key_header,omitempty"`
	// An account service to ask about other keys and tokens.
	Introspect *Introspect `json:"introspect,omitempty"`
	// The issuers whose JWTs are accepted.
	OAuth []OAuth `json:"oauth,omitempty"`
	// The tier of callers whose Authorization header is forwarded unread, for an
	// upstream that does its own authentication. They are counted per address.
	AuthPassthrough string `json:"auth_passthrough,omitempty"`
	// How long a credential's verdict is kept. Default and maximum: 60s.
	VerifyCache *caddy.Duration `json:"verify_cache,omitempty"`
	// A secret of at least 16 bytes, the same on every replica, with which
	// Mcp-Session-Id is bound to the caller.
	BindSessions string `json:"bind_sessions,omitempty"`
	// Where refused keyless callers are told to get a key.
	SignupURL string `json:"signup_url,omitempty"`

	// The web origins that may call the gate, besides loopback.
	Origins []string `json:"origins,omitempty"`
	// The only MCP revisions to admit. Default: the upstream decides.
	Versions []string `json:"versions,omitempty"`
	// The largest request body, in bytes. Default: 4 MiB.
	MaxBody int64 `json:"max_body,omitempty"`
	// Keeps discover and list results for as long as the upstream allows.
	Cache *Cache `json:"cache,omitempty"`
	// How refusals are worded.
	Errors *Errors `json:"errors,omitempty"`
	// Writes a line for each request to the logger http.handlers.mcp_gate.audit.
	Audit bool `json:"audit,omitempty"`
}

// Tier is what one class of callers may do.
type Tier struct {
	// Each caller's sliding windows. All that apply are charged, or none is.
	Limits []Limit `json:"limits,omitempty"`
	// Capacity that the whole tier shares. The first match applies.
	Pools []Pool `json:"pools,omitempty"`
	// Bounds on a caller's requests in flight on this instance.
	Concurrency []Concurrency `json:"concurrency,omitempty"`
	// Bounds on tools' integer arguments.
	Caps []Cap `json:"caps,omitempty"`
	// Selectors. Naming a tool restricts tools to those named, and likewise for
	// prompts, resources and methods.
	Allow []string `json:"allow,omitempty"`
	// Selectors of what is refused, whatever allow says.
	Deny []string `json:"deny,omitempty"`
	// Selectors of what is only counted and logged as denied.
	DenyDryRun []string `json:"deny_dry_run,omitempty"`
	// Keyless callers from these addresses or CIDR ranges get this tier.
	Networks []string `json:"networks,omitempty"`
}

// Rate is so many units in a window.
type Rate struct {
	Units  int64          `json:"units"`
	Window caddy.Duration `json:"window"`
}

// Rule is what limits, pools and concurrency bounds have in common.
type Rule struct {
	// Selectors of the requests that the rule applies to. Default: all.
	For []string `json:"for,omitempty"`
	// Selectors of the requests that it leaves out, in place of for.
	Except []string `json:"except,omitempty"`
	// Counts and logs what the rule would refuse, and refuses nothing.
	DryRun bool `json:"dry_run,omitempty"`
}

// Limit never admits more than its units in any interval of its window.
type Limit struct {
	Rate
	Rule
	// Counts an account's keys together.
	PerAccount bool `json:"per_account,omitempty"`
}

// Pool holds up to its units, and refills evenly over its window.
type Pool struct {
	Rate
	Rule
}

// Concurrency bounds a caller's requests in flight.
type Concurrency struct {
	Max int64 `json:"max"`
	Rule
}

// Cap lowers an integer argument of a tool to a maximum.
type Cap struct {
	Tool     string `json:"tool"`
	Argument string `json:"argument"`
	Max      int64  `json:"max"`
	// Written in when the argument is absent or null. Default: the maximum.
	Default int64 `json:"default,omitempty"`
	// The name of the Mcp-Param-* header that mirrors the argument.
	Header string `json:"header,omitempty"`
}

// Cost weighs the selected requests.
type Cost struct {
	Units int64    `json:"units"`
	For   []string `json:"for"`
}

// ScopeRule has the selected requests need a scope.
type ScopeRule struct {
	Scope string   `json:"scope"`
	For   []string `json:"for"`
}

// Cache holds discover and list results.
type Cache struct {
	// In bytes. Default: 32 MiB.
	Size int64 `json:"size,omitempty"`
}

// Errors adapts refusals to clients that need another form.
type Errors struct {
	// JSON-RPC codes by reason, in place of the usual ones.
	Codes map[string]int `json:"codes,omitempty"`
	// Makes every error's id null.
	NullID bool `json:"null_id,omitempty"`
	// Answers a rate-limited tool call with HTTP 200 and an isError result.
	ToolResults bool `json:"tool_results,omitempty"`
}

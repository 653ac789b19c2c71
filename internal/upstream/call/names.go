package call

import (
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
)

// The revisions in which we speak to servers and clients.
const (
	ModernVersion = "2026-07-28"
	LegacyVersion = "2025-11-25"
)

// SessionHeader names a session of a legacy revision.
const SessionHeader = "Mcp-Session-Id"

// ParamHeaderPrefix begins the name of a header that mirrors a tool's argument.
const ParamHeaderPrefix = "Mcp-Param-"

// Methods that package message does not name.
const (
	Ping             = "ping"
	SetLogLevel      = "logging/setLevel"
	Unsubscribe      = "resources/unsubscribe"
	ListTasks        = "tasks/list"
	Elicit           = "elicitation/create"
	Sample           = "sampling/createMessage"
	ListRoots        = "roots/list"
	Initialized      = "notifications/initialized"
	Progress         = "notifications/progress"
	Log              = "notifications/message"
	Acknowledged     = "notifications/subscriptions/acknowledged"
	ToolsChanged     = "notifications/tools/list_changed"
	PromptsChanged   = "notifications/prompts/list_changed"
	ResourcesChanged = "notifications/resources/list_changed"
	ResourceUpdated  = "notifications/resources/updated"
	RootsChanged     = "notifications/roots/list_changed"
)

// Keys of _meta: https://modelcontextprotocol.io/specification/2026-07-28/basic#meta
const (
	MetaProgress     = "progressToken"
	MetaVersion      = "io.modelcontextprotocol/protocolVersion"
	MetaClientInfo   = "io.modelcontextprotocol/clientInfo"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaLogLevel     = "io.modelcontextprotocol/logLevel"
	MetaServerInfo   = "io.modelcontextprotocol/serverInfo"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
	MetaRelatedTask  = "io.modelcontextprotocol/related-task"
)

// MetaUnavailable is our own key in the _meta of a merged list. It has the names
// of the servers that were left out.
const MetaUnavailable = "mcpgate/unavailable"

// TasksExtension is the modern form of the legacy capability "tasks".
const TasksExtension = "io.modelcontextprotocol/tasks"

// JSON-RPC error codes: https://modelcontextprotocol.io/specification/2026-07-28/basic#error-codes
const (
	CodeNoMethod           = -32601
	CodeInvalidParams      = -32602
	CodeInternal           = -32603
	CodeNoResource         = -32002 // legacy only
	CodeOpenURL            = -32042 // legacy only
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
)

// CapabilityFor maps each request that a server may make of a client to the
// capability that the client needs for it. These are what `offer` chooses from.
var CapabilityFor = map[string]string{Elicit: "elicitation", Sample: "sampling", ListRoots: "roots"}

// OwnInfo is our name, as a client of a server and as a server of merged lists.
var OwnInfo = []byte(`{"name":"mcpgate","version":"1"}`)

// NamingParam returns the parameter that says what a request is about, and that Mcp-Name mirrors.
func NamingParam(method string) string {
	switch {
	case method == message.ReadResource:
		return "uri"
	case strings.HasPrefix(method, "tasks/"):
		return "taskId"
	}
	return "name"
}

// Package message reads and writes single JSON-RPC messages.
//
// Its guarantee: a message that Scan accepts has one reading. No JSON parser,
// whether it keeps the first or the last of a repeated member or folds the
// case of names, finds another method, name or watched argument in it.
package message

import (
	"slices"
	"strconv"

	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// Kind tells the three forms of JSON-RPC message apart.
type Kind uint8

// The zero Kind is a request without a readable message, such as a GET.
const (
	Request Kind = iota + 1
	Notification
	Response
)

// TargetKind is what a message can name. Its text is the selector's prefix.
type TargetKind string

// The things that a message can name.
const (
	Tool     TargetKind = "tool"
	Prompt   TargetKind = "prompt"
	Resource TargetKind = "resource"
)

// Target is a tool, prompt or resource.
type Target struct {
	Kind TargetKind
	Name string
}

// Message is what the gate knows of a body. Its byte slices point into Body.
type Message struct {
	Body   []byte
	ID     []byte // as sent; nil when absent or unreadable
	Kind   Kind
	Method string
	// Name is what Mcp-Name mirrors: a tool or prompt name, a URI or a task id.
	Name string
	// Mentions are the targets of a subscription or a completion.
	Mentions []Target
	// Version is the protocol revision: the body's, else the header's.
	Version string
	// Modern is set for revision 2026-07-28 and later.
	Modern bool
	// Paged is set when the request continues a list.
	Paged bool
	// HasOwnParams is set when params has a member besides _meta.
	HasOwnParams bool

	named        bool
	mirrored     bool // a modern request must send Mcp-Name
	metaVersion  bool
	params       span
	capabilities span
	arguments    span
	watched      []string
	watchedFound []member // parallel to watched; nil until one is met
}

// span is a value's place in the body. No value starts at 0 but the envelope.
type span struct{ start, end int }

func (s span) present() bool { return s.end > 0 }

func (s span) of(body []byte) []byte { return body[s.start:s.end] }

func (s span) opens(body []byte, first byte) bool { return s.present() && body[s.start] == first }

// Params returns the params member as sent, or nothing.
func (m *Message) Params() []byte { return m.params.of(m.Body) }

// Capabilities returns the client's capabilities as sent, or nothing.
func (m *Message) Capabilities() []byte { return m.capabilities.of(m.Body) }

// ForRefusal returns what a refusal of this message needs to know of it.
func (m *Message) ForRefusal() refusal.Request {
	return refusal.Request{ID: m.ID, Modern: m.Modern, IsToolCall: m.Method == CallTool}
}

// LegacyVersions are the revisions before 2026-07-28. Every other version is modern.
var LegacyVersions = []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"}

// IsLegacy reports whether version is one of LegacyVersions.
func IsLegacy(version string) bool { return slices.Contains(LegacyVersions, version) }

// Quote makes a client's text safe and short enough to repeat in a message.
func Quote(text string) string {
	const longest = 120
	if len(text) > longest {
		return strconv.Quote(text[:longest]) + "…"
	}
	return strconv.Quote(text)
}

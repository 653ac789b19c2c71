package policy

import (
	"cmp"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// Cap bounds an integer argument of a tool.
type Cap struct {
	Tool     string
	Argument string
	Max      int64
	// Default is written in when the argument is absent. Zero means Max,
	// since the tool's own default may be higher.
	Default int64
	// Header is the Mcp-Param-* header that mirrors the argument, or "".
	Header string
}

// WhenAbsent is the value that a call without the argument gets.
func (c *Cap) WhenAbsent() int64 { return cmp.Or(c.Default, c.Max) }

// Apply returns the value that the upstream must get, and whether the call says otherwise.
func (c *Cap) Apply(call *message.Message) (value int64, changed bool, refused *refusal.Refusal) {
	sent, inObject, refused := call.Argument(c.Argument)
	switch {
	case refused != nil:
		return 0, false, refused
	case !inObject:
		return 0, false, refusal.New(refusal.InvalidArgument,
			"The arguments of %s must be an object, with %s an integer from 1 to %d.", c.Tool, c.Argument, c.Max)
	case sent == nil:
		return c.WhenAbsent(), true, nil
	}
	value, ok := message.PositiveInteger(sent)
	if !ok {
		return 0, false, refusal.New(refusal.InvalidArgument,
			"%s must be an integer from 1 to %d. Call %s again with such a value, or leave it out to get %d.", c.Argument, c.Max, c.Tool, c.WhenAbsent())
	}
	return min(value, c.Max), value > c.Max, nil
}

package gate

import (
	"strconv"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// capped is a dry run's word for an argument that would have been lowered or filled in.
const capped refusal.Reason = "capped"

func (x *Exchange) applyCaps() *refusal.Refusal {
	m, header := &x.message, x.request.Header
	if m.Method != message.CallTool {
		return nil
	}
	var settings []message.Setting
	for i := range x.tier.Caps {
		c := &x.tier.Caps[i]
		if c.Tool != m.Name {
			continue
		}
		value, changed, refused := c.Apply(m)
		dry := x.gate.Policy.DryRun
		switch {
		case refused != nil && (!dry || refused.Reason != refusal.InvalidArgument):
			return refused
		case refused != nil:
			x.dryRun(refused.Reason, "cap "+c.Tool+" "+c.Argument)
		case changed && dry:
			x.dryRun(capped, "cap "+c.Tool+" "+c.Argument)
		case changed:
			settings = append(settings, message.Setting{Name: c.Argument, Value: value})
		}
		// Also when the body stays: an upstream may read the header alone.
		if !dry && c.Header != "" && (m.Modern || len(header[c.Header]) > 0) {
			header[c.Header] = []string{strconv.FormatInt(value, 10)}
		}
	}
	if len(settings) == 0 {
		return nil
	}
	if refused := x.holdBody(x.bodyHeld + int64(len(x.body))); refused != nil {
		return refused
	}
	x.body = m.WithArguments(settings)
	return nil
}

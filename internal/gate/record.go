package gate

import (
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// Record is what became of a request. It holds no argument and no secret.
type Record struct {
	Account, KeyID, Tier string
	Address              netip.Addr
	// Method is the JSON-RPC method. Name is its tool, prompt, URI or task.
	Method, Name, Version string
	// Cost is the units that the request spent.
	Cost int64
	// Outcome is [Admitted], [CacheHit], [Preflight] or a refusal's reason.
	Outcome string
	// WouldRefuse is the reason that a dry run held back.
	WouldRefuse string
	// Status is 0 if the response is left to an outer handler.
	Status  int
	Started time.Time
}

// Record describes the exchange so far.
func (x *Exchange) Record() Record {
	record := Record{
		Tier: x.tierName(), Address: x.from,
		Method: x.message.Method, Name: x.message.Name, Version: x.message.Version,
		Outcome: x.outcome, WouldRefuse: x.wouldRefuse, Status: x.response.status, Started: x.started,
	}
	if x.caller != nil {
		record.Account, record.KeyID = x.caller.Account, x.caller.KeyID
	}
	if x.charged {
		record.Cost = x.spend.Cost
	}
	return record
}

// Innermost returns the exchange at the last gate that the request has reached.
func (x *Exchange) Innermost() *Exchange {
	for x.inner != nil {
		x = x.inner
	}
	return x
}

func (x *Exchange) tierName() string {
	if x.tier == nil {
		return ""
	}
	return x.tier.Name
}

// count is called once, before the client can see the response.
func (x *Exchange) count(status int) {
	if x.outcome == Preflight {
		return
	}
	figures, tier := x.gate.State.metrics, "none"
	if x.tier != nil {
		tier = x.tier.Name
	}
	figures.CountRequest(tier, x.methodLabel(), x.outcome)
	if x.upstream.cancel != nil && x.message.Method == message.CallTool {
		figures.CountCall(x.message.Name, status/100 == 2)
	}
}

func (x *Exchange) methodLabel() string {
	switch {
	case x.request.Method != http.MethodPost:
		return x.request.Method
	case x.message.Kind == message.Response:
		return "response"
	case x.message.Method == "":
		return "none"
	}
	return x.message.Method
}

// dryRun counts and logs what a rule would have done.
func (x *Exchange) dryRun(reason refusal.Reason, rule string) {
	x.wouldRefuse = string(reason)
	x.gate.State.metrics.CountWouldRefuse(x.tier.Name, x.wouldRefuse)
	r := x.Record()
	x.log(slog.LevelInfo, "dry run: would refuse", "reason", x.wouldRefuse, "rule", rule, "tier", r.Tier,
		"account", r.Account, "key_id", r.KeyID, "address", r.Address.String(), "method", Clip(r.Method), "name", Clip(r.Name))
}

// Clip shortens a client's text for a log or a trace.
func Clip(text string) string {
	const longest = 256
	if len(text) > longest {
		return text[:longest] + "…"
	}
	return text
}

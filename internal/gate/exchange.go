package gate

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"runtime/debug"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/auth"
	"github.com/caddy-mcpgate/mcpgate/internal/limit"
	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// The outcomes that are no refusal. A refusal's outcome is its reason.
const (
	Admitted  = "admitted"
	CacheHit  = "cache_hit"
	Preflight = "preflight"
)

// Exchange is one request and its response. All that a request needs lies in
// this one value, so that it costs one allocation.
type Exchange struct {
	gate     *Gate
	request  *http.Request
	response response
	from     netip.Addr
	started  time.Time
	// outer and inner are this request's exchanges at gates of other names.
	outer, inner *Exchange

	origin     string // present and allowed
	bodyRead   bool
	body       []byte // for the upstream
	bodyHeld   int64  // bytes taken from the gate's Bodies
	streamHeld int64  // of those, from the share of streams
	message    message.Message
	unreadable *refusal.Refusal // the scan's, kept until the caller is known
	asks       policy.Request

	identified  bool
	token       string
	caller      *auth.Caller // nil without a verified credential
	tier        *policy.Tier // nil for a caller who is not known here
	passthrough bool

	slots    []slot
	windows  [4]*limit.Window // backs spend.Windows
	spend    limit.Charge
	standing limit.Verdict
	asked    bool // standing is the limiter's answer
	charged  bool

	cacheMiss *cacheMiss
	upstream  upstreamCall

	outcome     string
	wouldRefuse string

	headerValues [8]string // backs the values of the headers that the gate sets
	headersSet   int
}

type exchangeKey struct{}

// setHeader is Header.Set for a canonical name, without its allocation.
func (x *Exchange) setHeader(header http.Header, name, value string) {
	i := x.headersSet
	if i == len(x.headerValues) {
		header[name] = []string{value}
		return
	}
	x.headerValues[i], x.headersSet = value, i+1
	header[name] = x.headerValues[i : i+1 : i+1]
}

// standsOpen reports whether the request is a stream that has no end of its own.
func (x *Exchange) standsOpen() bool {
	return x.request.Method == http.MethodGet || x.message.Method == message.Listen
}

// finish must be deferred. It gives back what the request held, on every path.
func (x *Exchange) finish() {
	defer x.release()
	switch fault := recover(); fault {
	case nil:
		x.response.stamp(0) // for whoever answers if nobody has
	case http.ErrAbortHandler:
		x.aborted()
	default:
		x.log(slog.LevelError, "panic while serving a request", "panic", fault, "stack", string(debug.Stack()))
		if x.response.sent {
			panic(http.ErrAbortHandler)
		}
		x.identified, x.asked = true, true // the fault may lie in either
		x.refuse(internalFault())
	}
}

func internalFault() *refusal.Refusal {
	return refusal.New(refusal.Internal, "The gateway failed while handling this request. Its log has the cause.")
}

func (x *Exchange) release() {
	x.closeStream()
	x.cacheMiss.land(false)
	x.releaseSlots()
	x.releaseBody()
	if x.upstream.cancel != nil {
		x.upstream.cancel()
	}
}

func (x *Exchange) log(level slog.Level, text string, args ...any) {
	if x.gate.logBudget.Allow() {
		x.gate.Logger.Log(context.Background(), level, text, append([]any{"gate", x.gate.Name}, args...)...)
	}
}

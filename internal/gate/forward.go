package gate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"

	"github.com/caddy-mcpgate/mcpgate/internal/admission"
	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// upstreamCall is the context of the request that the gate passes on.
type upstreamCall struct {
	context.Context
	cancel context.CancelFunc // nil until the request is passed on

	x       *Exchange
	request http.Request
	trace   httptrace.ClientTrace
	reached atomic.Bool
	// Caddy's placeholders read the body of the request as it came, so that has a reader too.
	readers [2]bodyReader
}

// Value lets a later gate find this one's exchange.
func (u *upstreamCall) Value(key any) any {
	if _, ours := key.(exchangeKey); ours {
		return u.x
	}
	return u.Context.Value(key)
}

type bodyReader struct{ bytes.Reader }

func (*bodyReader) Close() error { return nil }

func (x *Exchange) forward(next Next) error {
	x.prepareHeaders()
	x.prepareBody()
	x.response.list = x.listReader()

	u := &x.upstream
	u.x = x
	u.trace.GotConn = func(httptrace.GotConnInfo) { u.reached.Store(true) }
	u.Context, u.cancel = context.WithCancel(httptrace.WithClientTrace(admission.With(x.request.Context(), x.admitted()), &u.trace))
	u.request = *x.request.WithContext(u)
	if len(x.body) > 0 {
		u.request.Body = &u.readers[1]
	}
	if x.standsOpen() {
		x.watch() // already now, since some servers send no header before their first event
	}

	err := next.ServeHTTP(&x.response, &u.request)
	if x.response.ended.Load() && x.response.status == 0 {
		x.refuse(refusal.New(refusal.UpstreamUnavailable, "The gateway closed this stream before the MCP server began it. Connect again."))
		return nil
	}
	if list := x.response.list; list != nil && list.reading {
		list.end(err)
		return nil
	}
	if err == nil || x.response.sent {
		return err
	}
	return x.nextFailed(err)
}

func (x *Exchange) prepareHeaders() {
	header := x.request.Header
	for name := range header {
		if x.withholds(name) {
			delete(header, name)
		}
	}
	x.passIdentity(header)
}

// withholds reports whether a header of the client's is kept from the upstream.
func (x *Exchange) withholds(name string) bool {
	switch name {
	case "Authorization":
		return x.gate.Passthrough == nil
	case "Upgrade": // the connection would go on to carry messages that the gate never sees
		return true
	case "Expect", "Incremental": // about sending a body, and the gate has all of it
		return true
	case message.MethodHeader, message.NameHeader: // unchecked without a body
		return x.request.Method != http.MethodPost
	}
	return name == x.gate.KeyHeader || isIdentityHeader(name)
}

func (x *Exchange) prepareBody() {
	r, readers := x.request, &x.upstream.readers
	r.Body, r.TransferEncoding, r.Trailer = http.NoBody, nil, nil
	if len(x.body) > 0 {
		readers[0].Reset(x.body)
		readers[1].Reset(x.body)
		r.Body = &readers[0]
	}
	if length := int64(len(x.body)); length != r.ContentLength {
		r.ContentLength = length
		r.Header.Set("Content-Length", strconv.FormatInt(length, 10))
	}
}

// nextFailed words the failure of the proxy. The cause goes to the log alone,
// since it names the upstream's address.
func (x *Exchange) nextFailed(err error) error {
	if failure, ok := errors.AsType[*admission.Failure](err); ok {
		if failure.NotSent {
			x.refund()
		}
		if failure.Cause != nil {
			x.log(slog.LevelError, "upstream unavailable", "error", failure.Cause.Error())
		}
		x.refuse(failure.Refusal)
		return nil
	}
	refused := upstreamFailed()
	switch status := x.gate.StatusOf(err); status {
	case http.StatusInternalServerError:
		x.log(slog.LevelError, "a handler behind the gate failed", "error", err.Error())
		x.refuse(internalFault())
		return nil
	case http.StatusGatewayTimeout:
		refused.Status, refused.Message = status, "The MCP server did not answer in time. The request may have run."
	case http.StatusBadGateway, http.StatusServiceUnavailable:
	default:
		return err
	}
	if !x.upstream.reached.Load() {
		refused.Message = "The MCP server cannot be reached. The request did not run; retry shortly."
		x.refund()
	}
	x.log(slog.LevelError, "upstream unavailable", "error", err.Error())
	x.refuse(refused)
	return nil
}

func upstreamFailed() *refusal.Refusal {
	return refusal.New(refusal.UpstreamUnavailable, "The MCP server failed before it answered. The request may have run.")
}

// aborted handles the panic with which the proxy gives up on a response.
func (x *Exchange) aborted() {
	switch list := x.response.list; {
	case x.response.ended.Load() && x.response.status != 0: // the gate's own doing: the stream ends cleanly
		x.response.stamp(0)
	case list != nil && list.reading && (!x.response.sent || list.fault != nil):
		list.end(http.ErrAbortHandler)
	case !x.response.sent:
		x.refuse(upstreamFailed())
	default:
		panic(http.ErrAbortHandler) // the client must not take a part for the whole
	}
}

func (x *Exchange) admitted() *admission.Request {
	s, r := x.subject(), x.Record()
	caller := admission.Caller{ID: fmt.Sprintf("%q %q %q %s", s.Gate, s.Account, s.Key, s.Addr), Account: r.Account, KeyID: r.KeyID, Tier: r.Tier, Address: x.from}
	if x.caller != nil {
		caller.Scopes = x.caller.Scopes
	}
	m := &x.message
	if !bytes.Equal(x.body, m.Body) {
		m = &message.Message{Modern: m.Modern}
		m.Scan(x.body, nil)
	}
	return &admission.Request{Gate: x.gate.Name, Caller: caller, Message: m, Cost: r.Cost, CredentialForwarded: x.passthrough, GateHasOtherTiers: len(x.gate.Policy.Tiers) > 1}
}

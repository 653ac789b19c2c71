package gate

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/policy"
	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

const (
	bodyTimeout = 30 * time.Second
	firstBuffer = 4 << 10
)

// readBody reads and scans the body. The scan's refusal waits until the caller
// is known, but the id that it finds is needed by every refusal from here on.
func (x *Exchange) readBody() *refusal.Refusal {
	r := x.request
	if r.Method != http.MethodPost {
		return x.expectNoBody()
	}
	if r.ContentLength > x.gate.MaxBody {
		return x.tooLarge()
	}
	if refused := x.receive(x.gate.MaxBody, x.tooLarge); refused != nil {
		return refused
	}
	x.message.ReadEra(r.Header)
	x.unreadable = x.message.Scan(x.body, x.gate.Policy.CappedArguments())
	x.body, x.asks = x.message.Body, policy.RequestOf(&x.message)
	return x.holdStreamBody()
}

func (x *Exchange) expectNoBody() *refusal.Refusal {
	hasBody := func() *refusal.Refusal {
		return refusal.New(refusal.InvalidRequest, "A %s request may not have a body. Send each JSON-RPC message in a POST.", x.request.Method)
	}
	x.message.ReadEra(x.request.Header)
	switch length := x.request.ContentLength; {
	case length > 0:
		return hasBody()
	case length < 0: // HTTP/2 and 3 need not say that there is none
		return x.receive(0, hasBody)
	}
	x.bodyRead = true
	return nil
}

func (x *Exchange) tooLarge() *refusal.Refusal {
	return refusal.New(refusal.TooLarge, "The body is larger than the %d bytes that this endpoint takes. Send less at a time.", x.gate.MaxBody)
}

// receive reads at most most bytes into a buffer that grows as they arrive,
// since Content-Length costs a client nothing.
func (x *Exchange) receive(most int64, over func() *refusal.Refusal) *refusal.Refusal {
	r, control := x.request, http.NewResponseController(x.response.ResponseWriter)
	if r.ContentLength >= 0 {
		most = min(most, r.ContentLength)
	}
	_ = control.SetReadDeadline(x.started.Add(bodyTimeout)) // every server of Caddy's supports it
	// One byte to spare tells a full buffer from a longer body.
	room := min(most, firstBuffer)
	body := make([]byte, 0, room+1)
	for {
		n, err := r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case int64(len(body)) > most:
			return over()
		case errors.Is(err, io.EOF):
			_ = control.SetReadDeadline(time.Time{}) // or it would end a long response
			x.body, x.bodyRead = body, true
			return nil
		case err != nil:
			return unfinishedBody(err)
		case len(body) == cap(body):
			room = min(2*room, most)
			if refused := x.holdBody(room); refused != nil {
				return refused
			}
			body = append(make([]byte, 0, room+1), body...)
		}
	}
}

func unfinishedBody(err error) *refusal.Refusal {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return refusal.New(refusal.TooSlow, "The body did not arrive in time: it must be complete within %d seconds. Send it again.", bodyTimeout/time.Second)
	}
	if bound, over := errors.AsType[*http.MaxBytesError](err); over {
		return refusal.New(refusal.TooLarge, "The body is larger than the %d bytes that this site takes. Send less at a time.", bound.Limit)
	}
	return refusal.New(refusal.ParseError, "The body broke off before its end. Send it again.")
}

package gate

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/sse"
)

// maxList bounds a list that the gate reads, in bytes.
const maxList = 16 << 20

var (
	errListEncoded  = errors.New("it is compressed, though that was not asked for")
	errListTooLarge = errors.New("it is over 16 MiB")
)

// listReader reads a response that may hold a list, as JSON or as events.
type listReader struct {
	x *Exchange
	// filtering: what cannot be read must not reach the client. Otherwise the
	// reader only looks, for the cache and the metrics.
	filtering bool

	reading  bool
	isEvents bool
	events   sse.Splitter
	held     []byte
	fault    error
}

// listReader returns nil for the responses that the gate has no cause to read.
func (x *Exchange) listReader() *listReader {
	header, filtering := x.request.Header, x.mustFilter()
	if filtering || x.cacheMiss != nil || x.gate.cache != nil && x.standsOpen() {
		delete(header, "Accept-Encoding")
	}
	if filtering || x.cacheMiss != nil || x.message.Method == message.ListTools && x.gate.State.metrics.WantsToolList() {
		return &listReader{x: x, filtering: filtering, events: sse.Splitter{Max: maxList}}
	}
	return nil
}

func (x *Exchange) mustFilter() bool {
	if x.gate.Policy.DryRun {
		return false
	}
	// A legacy client can break off a list's stream and ask for the rest with a GET.
	if x.request.Method == http.MethodGet && len(x.request.Header["Last-Event-Id"]) > 0 {
		return slices.ContainsFunc(message.Lists, func(l message.List) bool { return x.tier.Shapes(l.Kind) })
	}
	kind := message.KindListedBy(x.message.Method)
	return kind != "" && x.tier.Shapes(kind)
}

// begin reports whether the response's header must wait for its body.
func (l *listReader) begin(status int) (hold bool) {
	header := l.x.response.Header()
	if status/100 != 2 || isEncoded(header) && !l.filtering {
		return false
	}
	l.reading, l.isEvents = true, isEventStream(header)
	if isEncoded(header) {
		l.fault = errListEncoded
		return true
	}
	if l.isEvents && l.filtering {
		delete(header, "Content-Length")
	}
	// The first event of a list is waited for, so that a bad one can still be a 502.
	return !l.isEvents || l.filtering && !l.x.standsOpen()
}

func (l *listReader) take(chunk []byte) error {
	switch {
	case l.fault != nil:
	case l.isEvents && l.filtering:
		l.fault = l.events.Feed(chunk, l.filterEvent)
	case l.isEvents:
		l.reading = l.events.Feed(chunk, l.lookAtEvent) == nil
		return l.write(chunk)
	case len(l.held)+len(chunk) <= maxList:
		l.held = append(l.held, chunk...)
	case l.filtering:
		l.fault = errListTooLarge
	default:
		l.reading = false
		return l.write(append(l.held, chunk...))
	}
	return l.fault
}

// errClientGone tells a failed write from a list that cannot be read.
var errClientGone = errors.New("the client has gone")

func (l *listReader) write(text []byte) error {
	w := &l.x.response
	if !w.sent {
		w.send(w.status)
	}
	if _, err := w.ResponseWriter.Write(text); err != nil && len(text) > 0 {
		return errClientGone
	}
	return nil
}

func (l *listReader) lookAtEvent(event sse.Event) error {
	_, _ = l.x.readList(event.Data(), false) // what cannot be read is not kept
	return nil
}

func (l *listReader) filterEvent(event sse.Event) error {
	filtered, err := l.x.readList(event.Data(), true)
	switch {
	case err != nil && event.IsMessage():
		return err
	case err != nil && mayHoldList(event.Data()), filtered != nil:
		event = event.WithData(filtered)
	}
	return l.write(event)
}

func mayHoldList(text []byte) bool { return bytes.ContainsRune(text, '{') }

// end is called when the next handler has returned, or has given up with broken.
func (l *listReader) end(broken error) {
	x := l.x
	if l.fault == nil && broken == nil {
		l.fault = l.release()
	}
	refusal := upstreamFailed()
	switch {
	case l.fault == nil && broken == nil, errors.Is(l.fault, errClientGone):
		return
	case l.fault != nil:
		x.log(slog.LevelError, "the upstream's list cannot be read, so it cannot be filtered", "method", x.message.Method, "error", l.fault.Error())
		refusal.Message = "The MCP server sent a list that the gateway cannot read. Tell its operator."
	}
	if !x.response.sent {
		x.refuse(refusal)
	} else if l.filtering && x.message.ID != nil {
		_, body := x.gate.Style.Render(x.message.ForRefusal(), refusal)
		_ = l.write(sse.Event(nil).WithData(body))
	}
}

// release sends what is still held.
func (l *listReader) release() error {
	if l.isEvents {
		if l.filtering {
			return l.filterEvent(l.events.Rest())
		}
		return nil
	}
	// On the HTTP+SSE transport a POST gets only a receipt, such as the word Accepted.
	if l.x.response.status == http.StatusAccepted && !mayHoldList(l.held) {
		return l.write(l.held)
	}
	filtered, err := l.x.readList(l.held, l.filtering)
	if err != nil && l.filtering {
		return err
	}
	if filtered != nil {
		header := l.x.response.Header()
		l.held = filtered
		header.Set("Content-Length", strconv.Itoa(len(filtered)))
		header.Del("Etag")
	}
	return l.write(l.held)
}

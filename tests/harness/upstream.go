package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
)

// Upstream is a mock MCP server that records what reaches it. Until Handle is called it answers with an empty result.
type Upstream struct {
	Endpoint

	mu       sync.Mutex
	handler  http.HandlerFunc
	received []Received
}

// Received is a request as the upstream saw it.
type Received struct {
	Method, Path, Body string
	Header             http.Header
}

// NewUpstream starts an Upstream.
func NewUpstream(t testing.TB) *Upstream {
	t.Helper()
	u := &Upstream{handler: Answer(`{"resultType":"complete","content":[]}`)}
	server := httptest.NewServer(http.HandlerFunc(u.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	u.Endpoint = At(server.Listener.Addr().String())
	return u
}

func (u *Upstream) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	u.mu.Lock()
	u.received = append(u.received, Received{r.Method, r.URL.Path, string(body), r.Header.Clone()})
	handler := u.handler
	u.mu.Unlock()
	handler(w, r)
}

// Handle replaces the handler. Requests are still recorded, and the handler can read their bodies.
func (u *Upstream) Handle(handler http.HandlerFunc) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.handler = handler
}

// Requests returns everything received so far, oldest first.
func (u *Upstream) Requests() []Received {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.received)
}

// Count returns the number of requests received so far.
func (u *Upstream) Count() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.received)
}

// Last returns the latest request.
func (u *Upstream) Last(t testing.TB) Received {
	t.Helper()
	requests := u.Requests()
	if len(requests) == 0 {
		t.Fatal("no request reached the upstream")
	}
	return requests[len(requests)-1]
}

// Answer returns a handler that answers every request with result, as JSON.
func Answer(result string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, ResultFor(r, result))
	}
}

// AnswerSSE is Answer with the response in an event stream.
func AnswerSSE(result string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { SendEvent(w, ResultFor(r, result)) }
}

// ResultFor reads the request's body and returns a JSON-RPC response with its id.
func ResultFor(r *http.Request, result string) string {
	request := struct{ ID json.RawMessage }{json.RawMessage("null")}
	_ = json.NewDecoder(r.Body).Decode(&request) // A GET has no body, and so no id.
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, request.ID, result)
}

// SendEvent writes one SSE event with one line of data, and flushes it.
func SendEvent(w http.ResponseWriter, data string) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "event: message\ndata: %s\n\n", data)
	w.(http.Flusher).Flush()
}

// BodyOf returns a request's body, and leaves it to be read again.
func BodyOf(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // A body that breaks off is returned as far as it came.
	r.Body = io.NopCloser(bytes.NewReader(body))
	return string(body)
}

package harness

import (
	"context"
	"testing"
)

// Pending is a request whose response the test has not waited for yet.
type Pending struct {
	HangUp func() // disconnects the client

	done     chan struct{}
	response Response
	err      error
}

// Begin sends a request in the background. The client hangs up when the test ends.
func (e Endpoint) Begin(t testing.TB, r Request) *Pending {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	p := &Pending{HangUp: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer cancel()
		response, err := e.Do(ctx, r)
		if err == nil {
			p.response, err = ReadResponse(response)
		}
		p.err = err
	}()
	return p
}

// Wait waits for the whole response.
func (p *Pending) Wait(t testing.TB) Response {
	t.Helper()
	<-p.done
	Must(t, p.err)
	return p.response
}

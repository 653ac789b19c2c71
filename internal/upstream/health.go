package upstream

import (
	"sync"
	"time"
)

// Status is what the admin API shows of one upstream. It holds no secret.
type Status struct {
	// Name is that of the `server` block, if there is one.
	Name string `json:"name,omitempty"`
	// Address is an HTTP server's address, or the program of a stdio server.
	Address     string    `json:"address"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	// Cause is that of the last failure.
	Cause string `json:"cause,omitempty"`
}

// Failing reports whether the latest request to the upstream failed.
func (s Status) Failing() bool { return s.LastFailure.After(s.LastSuccess) }

// Health remembers how the latest requests to an upstream went. The zero Health is ready to use.
type Health struct {
	mu     sync.Mutex
	latest Status
}

// Succeeded notes that the upstream has answered.
func (h *Health) Succeeded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest.LastSuccess = time.Now()
}

// Failed notes a failure. The admin API shows the cause, so it may hold no secret.
func (h *Health) Failed(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest.LastFailure, h.latest.Cause = time.Now(), cause.Error()
}

// Status returns what has been noted, under a name and an address.
func (h *Health) Status(name, address string) Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := h.latest
	status.Name, status.Address = name, address
	return status
}

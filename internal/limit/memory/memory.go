// Package memory is the limiter of one process.
package memory

import "github.com/caddy-mcpgate/mcpgate/internal/limit"

// Limiter keeps counters in this process.
type Limiter = limit.Memory

// Options may all be left out.
type Options = limit.MemoryOptions

// New starts a limiter that frees idle counters by itself until Close.
func New(o Options) *Limiter { return limit.NewMemory(o) }

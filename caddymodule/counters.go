package caddymodule

import (
	"context"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/limit"
)

// restoreTimeout keeps a storage that hangs from stopping Caddy's start.
const restoreTimeout = 10 * time.Second

func (a *App) useMemory(ctx context.Context) {
	memory := share(a, sharedKey{kind: "counters"}, func() (*limit.Memory, func()) {
		memory := limit.NewMemory(limit.MemoryOptions{Logger: running.logger()})
		return memory, memory.Close
	})
	a.limiter = memory
	a.snapshots = share(a, sharedKey{kind: "snapshots"}, func() (*limit.Snapshots, func()) {
		ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
		defer cancel()
		snapshots := limit.NewSnapshots(memory, &running, running.logger())
		snapshots.Restore(ctx)
		return snapshots, snapshots.Close
	})
}

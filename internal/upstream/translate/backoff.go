package translate

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/caddy-mcpgate/mcpgate/internal/admission"
)

const (
	// After the first failure a process is started again at once. After each
	// further one the pause doubles, from firstPause up to longestPause.
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// A request waits out a pause of up to longestWait. In a longer one it fails.
	longestWait = time.Second
	// forgetAfter is how long it takes for earlier failures to count no more.
	forgetAfter = 2 * longestPause
)

// everyCaller is the key for failures to start. A crash counts only against the
// caller whose process it was, so that a caller who can crash the program keeps nobody else from it.
const everyCaller = ""

// backoff spaces out the starts of a program that keeps failing. The zero backoff is ready to use.
type backoff struct {
	mu       sync.Mutex
	failures map[string]failures
}

type failures struct {
	count  int
	latest time.Time
	cause  error
}

func (f failures) left() time.Duration {
	if f.count < 2 {
		return 0
	}
	return min(firstPause<<min(f.count-2, 10), longestPause) - time.Since(f.latest)
}

func (b *backoff) failed(key string, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures == nil {
		b.failures = map[string]failures{}
	}
	maps.DeleteFunc(b.failures, func(_ string, f failures) bool { return time.Since(f.latest) > forgetAfter })
	// Processes that were started together fail together, which counts once.
	if f := b.failures[key]; f.left() <= 0 {
		b.failures[key] = failures{f.count + 1, time.Now(), cause}
	}
}

func (b *backoff) started() {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failures, everyCaller)
}

func (b *backoff) of(key string) failures {
	b.mu.Lock()
	defer b.mu.Unlock()
	own, common := b.failures[key], b.failures[everyCaller]
	if own.left() > common.left() {
		return own
	}
	return common
}

// admit fails while the next start is further off than a request should wait.
func (b *backoff) admit(key string) error {
	f := b.of(key)
	left := f.left()
	if left <= longestWait {
		return nil
	}
	failure := admission.Unreachable(&startError{fmt.Errorf("%w (it has failed %d times, and is tried again in %s)", f.cause, f.count, left.Round(time.Second))})
	failure.Refusal.RetryAfter = left
	return failure
}

func (b *backoff) wait(ctx context.Context, key string) {
	if left := b.of(key).left(); left > 0 {
		pause(ctx, left)
	}
}

func pause(ctx context.Context, wait time.Duration) {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
}

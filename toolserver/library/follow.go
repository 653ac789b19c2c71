package library

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"
)

// ErrUnreachable means that the library's file is missing or cannot be read.
var ErrUnreachable = errors.New("the library is unreachable")

const pollInterval = 250 * time.Millisecond

// Follower reads whichever library is at a path now. The file may go, come back,
// be imported into or be replaced at any time.
type Follower struct {
	path    string
	log     *slog.Logger
	changes chan struct{}

	mu      sync.RWMutex // held for reading by each Read, so a library is never closed while it is being read
	file    fs.FileInfo  // as it was when last opened; nil if missing
	library *Library     // nil while unreachable
	problem string       // why it is unreachable, as last logged
}

// Follow starts to follow the library at path, which need not exist. Once ctx has
// ended, only a Read looks at the file.
func Follow(ctx context.Context, path string, log *slog.Logger) *Follower {
	f := &Follower{path: path, log: log, changes: make(chan struct{}, 1)}
	f.refresh(true)
	select {
	case <-f.changes: // the first opening does not count as a change
	default:
	}
	go f.poll(ctx)
	return f
}

// Changes receives when the library has gone, come back or changed. Changes that follow closely may be reported as one.
func (f *Follower) Changes() <-chan struct{} { return f.changes }

// Read is Library.Read on the current library, or gives ErrUnreachable.
func (f *Follower) Read(ctx context.Context, read func(View) error) error {
	f.refresh(false)
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.library == nil {
		return ErrUnreachable
	}
	return f.library.Read(ctx, read)
}

// Close releases the file. The context given to Follow must have ended.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.library == nil {
		return nil
	}
	return f.library.Close()
}

func (f *Follower) poll(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f.refresh(true)
			f.yieldToImport()
		}
	}
}

// yieldToImport lets the running reads end before new ones start. The connections
// of a process share one file lock, so reads that always overlap would keep an
// import from ever committing.
func (f *Follower) yieldToImport() {
	if _, err := os.Stat(f.path + "-journal"); err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
	}
}

// refresh opens the file anew if it has changed or, with retry, if it could not be opened before.
func (f *Follower) refresh(retry bool) {
	stale := func() (fs.FileInfo, bool) {
		file, _ := os.Stat(f.path) // if this fails, Open fails too and reports the cause
		return file, !unchanged(f.file, file) || retry && f.library == nil
	}
	f.mu.RLock()
	_, reopen := stale()
	f.mu.RUnlock()
	if !reopen {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if file, reopen := stale(); reopen {
		f.file = file
		f.reopenLocked()
	}
}

func (f *Follower) reopenLocked() {
	old := f.library
	if old != nil {
		_ = old.Close() // it was only read, so a failure to close loses nothing
	}
	// A caller's context is not used here: a caller who hangs up must not make the library unreachable for the others.
	var err error
	f.library, err = Open(context.Background(), f.path)
	switch {
	case err != nil && err.Error() != f.problem:
		f.problem = err.Error()
		f.log.Warn("the library is unreachable", "error", err)
	case err == nil && old == nil:
		f.problem = ""
		f.log.Info("the library is open", "file", f.path)
	}
	if old != nil || f.library != nil {
		select {
		case f.changes <- struct{}{}:
		default:
		}
	}
}

func unchanged(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

package snapshot

import (
	"context"
	"errors"

	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// Source is an open log as readers, backups and retention policies see it. The engine and
// the watcher both provide it.
type Source interface {
	// Current always returns the same value. It is a concrete type, so that the check that
	// a reader makes for each record stays one atomic load.
	Current() *Current
	// Refresh brings Current up to date with a writer in another process. If afterFailure
	// is set, it scans the whole directory again.
	Refresh(afterFailure bool) error
	// Holds reports whether the log still has all the records of s, as they were. It is much cheaper
	// than Refresh, and may say no when that is so.
	Holds(s *Snapshot) bool
	// Wait returns when the log may have grown past offset, s is out of date or ctx ends.
	Wait(ctx context.Context, s *Snapshot, offset int64)
	// Config returns the settings in force.
	Config() *meta.Config
	// Cursor returns the offset of one cursor, or ErrNotFound.
	Cursor(name string) (int64, error)
	// Cursors returns the offset of each cursor, in a map that the caller owns.
	Cursors() (map[string]int64, error)
	// Durable returns a snapshot, and a checkpoint whose synced position lies in that
	// snapshot and covers every record that was durable before the call.
	Durable() (*Snapshot, meta.Checkpoint, error)
}

// Latest returns the snapshot for a read to start from.
func Latest(ctx context.Context, source Source) (*Snapshot, error) {
	if err := source.Refresh(false); err != nil {
		return nil, err
	}
	return source.Current().LoadOpen(ctx)
}

// ShouldRetry is called after each read from s, with the read's error. It reports whether
// the log changed under the read, which must then start again from the latest snapshot.
// Otherwise the read's result counts, and err is the error to return.
func ShouldRetry(source Source, s *Snapshot, readErr error) (retry bool, err error) {
	if err := source.Refresh(readErr != nil); err != nil {
		return false, err
	}
	now := source.Current().Load()
	switch {
	case now.Epoch != s.Epoch: // even a read that succeeded may have returned truncated records
		return true, nil
	case now.Rewrites != s.Rewrites: // or may have opened the new file at a position in the old one
		return true, nil
	case readErr == nil || now == s:
		return false, readErr
	}
	// Within an epoch, a change makes a read fail only by taking its segment away.
	dropped := now.Start != s.Start || now.LocalStart() != s.LocalStart()
	return dropped || now.Closed || errors.Is(readErr, segment.ErrClosed), readErr
}

package snapshot

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/errs"
)

// Current holds the latest snapshot of a log.
type Current struct {
	// Synced is one past the last offset that survives power loss.
	Synced atomic.Int64

	snapshot atomic.Pointer[Snapshot]
	changed  atomic.Pointer[chan struct{}] // closed at the next change; nil while no reader waits
}

// NewCurrent returns a Current whose snapshot has no segments and no epoch yet.
func NewCurrent() *Current {
	c := new(Current)
	c.snapshot.Store(new(Snapshot))
	return c
}

// Load returns the latest snapshot.
func (c *Current) Load() *Snapshot { return c.snapshot.Load() }

// LoadOpen is Load, but fails if ctx has ended or the log is closed.
func (c *Current) LoadOpen(ctx context.Context) (*Snapshot, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s := c.Load(); !s.Closed {
		return s, nil
	}
	return nil, errs.ErrClosed
}

// Update publishes a changed copy of the latest snapshot.
func (c *Current) Update(change func(*Snapshot)) {
	s := *c.Load()
	change(&s)
	c.snapshot.Store(&s)
	c.wake()
}

// AdvanceEnd lets readers see the records below end.
func (c *Current) AdvanceEnd(end int64) {
	c.Load().Epoch.SetEnd(end)
	c.wake()
}

// wake costs one atomic load while no reader waits.
func (c *Current) wake() {
	if c.changed.Load() != nil {
		if changed := c.changed.Swap(nil); changed != nil {
			close(*changed)
		}
	}
}

// Wait returns when the log may have grown past offset, s is no longer the latest snapshot,
// ctx ends or timeout fires. timeout may be nil.
func (c *Current) Wait(ctx context.Context, s *Snapshot, offset int64, timeout <-chan time.Time) {
	changed := c.changed.Load()
	for changed == nil {
		c.changed.CompareAndSwap(nil, new(make(chan struct{})))
		changed = c.changed.Load()
	}
	// A change from here on closes the channel, and these checks see any change before.
	if c.Load() != s || s.End() > offset {
		return
	}
	select {
	case <-*changed:
	case <-timeout:
	case <-ctx.Done():
	}
}

package snapshot

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/segment"
)

// Current holds the latest snapshot of a log.
type Current struct {
	// OnWake, if set before the first snapshot is published, is called by each Wake.
	OnWake func()

	snapshot atomic.Pointer[Snapshot]
	changed  atomic.Pointer[chan struct{}] // closed at the next change; nil while no reader waits
	closed   chan struct{}

	mu       sync.Mutex // held to change or copy progress, and with it the end; never for I/O
	progress Progress
}

// NewCurrent returns a Current whose snapshot has no segments and no epoch yet.
func NewCurrent() *Current {
	c := &Current{closed: make(chan struct{})}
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

// Update publishes a changed copy of the latest snapshot, which has the same end.
func (c *Current) Update(change func(*Snapshot)) {
	old := c.Load()
	s := *old
	change(&s)
	s.inheritSummary(old)
	c.snapshot.Store(&s)
	c.Wake()
}

// Close publishes a closed snapshot, or returns ErrClosed if one was published before. It may
// run concurrently with Replace.
func (c *Current) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Load().Closed {
		return errs.ErrClosed
	}
	c.Update(func(s *Snapshot) { s.Closed = true })
	close(c.closed)
	return nil
}

// Closed returns a channel that Close closes.
func (c *Current) Closed() <-chan struct{} { return c.closed }

// Replace is Update for the result of a scan, which may also begin an epoch. last is the
// segment that the log ends in.
func (c *Current) Replace(last segment.Info, synced, lastWrite int64, change func(*Snapshot)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.Load()
	s := *old
	change(&s)
	s.summary = new(summaryCache)
	if s.Epoch == old.Epoch {
		synced = max(synced, c.progress.Synced)
	}
	c.progress.Last, c.progress.Synced, c.progress.LastWrite = last, synced, lastWrite
	c.snapshot.Store(&s)
	s.Epoch.end.Store(last.Next) // only now, so that the latest snapshot has every offset below the end
	c.Wake()
}

// Advance changes the log's progress in one step. If change moves Last, readers see the
// records up to its end. change must not wait for anything.
func (c *Current) Advance(change func(*Progress)) {
	c.mu.Lock()
	change(&c.progress)
	end := &c.Load().Epoch.end
	moved := end.Load() != c.progress.Last.Next
	if moved {
		end.Store(c.progress.Last.Next)
	}
	c.mu.Unlock()
	if moved {
		c.Wake()
	}
}

// Show is Advance for an append to seg that readers may see before it is synced. Every such
// append calls it, so it does without a closure.
func (c *Current) Show(seg *segment.Segment, appended Appended, lastWrite int64) {
	c.mu.Lock()
	p := &c.progress
	p.Last = seg.Info()
	p.Appended, p.LastWrite = appended, lastWrite
	c.Load().Epoch.end.Store(p.Last.Next)
	c.mu.Unlock()
	c.Wake()
}

// Synced is one past the last offset that survives power loss. It is never above the end.
func (c *Current) Synced() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress.Synced
}

// Wake ends every Wait. It costs one atomic load while no reader waits.
func (c *Current) Wake() {
	if c.OnWake != nil {
		c.OnWake()
	}
	if c.changed.Load() != nil {
		changed := c.changed.Swap(nil)
		if changed != nil {
			close(*changed)
		}
	}
}

// Wait returns when the log may have grown past offset, s is no longer the latest snapshot,
// ctx ends or Wake is called.
func (c *Current) Wait(ctx context.Context, s *Snapshot, offset int64) {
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
	case <-ctx.Done():
	}
}

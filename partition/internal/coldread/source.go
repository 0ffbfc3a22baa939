package coldread

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
)

// grace is how long a fetch may go on after the context of the last reader waiting for it
// has ended. A reader that polls with short deadlines still gets its data on a later call,
// and a request that hangs does not hold up later readers for long.
const grace = 2 * time.Second

// sweepInterval is how long an extent stays in the cache without being read: at least one
// interval, and at most two.
const sweepInterval = 15 * time.Second

var errAbandoned = fmt.Errorf("%w: the cold store did not answer before the read was cancelled", errs.ErrUnavailable)

// Source reads the objects of one open partition through the process's cache. Each
// fetch has a goroutine, so a reader can leave even if the store ignores its context.
type Source struct {
	store  cold.Store
	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	mu      sync.Mutex // held to start a fetch, to sweep, and to cancel ctx
	fetches sync.WaitGroup
	sweeper *time.Timer // nil unless the cache may have extents of this source
}

// NewSource returns a Source, which must be closed.
func NewSource(store cold.Store) *Source {
	s := &Source{store: store}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Bind returns a context that also ends when the Source closes.
func (s *Source) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Close cancels every read and fetch, and removes the source's data from the cache. It waits
// at most a second for a store that is stuck, as on a dead mount.
func (s *Source) Close() {
	s.mu.Lock()
	s.cancel()
	if s.sweeper != nil {
		s.sweeper.Stop()
	}
	s.mu.Unlock()
	if s.store.Tier == nil {
		return
	}
	idle := make(chan struct{})
	go func() {
		s.fetches.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(time.Second):
	}
	cache.each(s, cache.removeLocked)
}

// filler fetches an extent.
type filler func(ctx context.Context, x *extent) error

// start pins an extent, and has it fetched if it is new. It returns nil if the
// source is closed, or if the span is speculative and the cache is busy.
func (s *Source) start(name string, want span, fill filler) (x *extent, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, false
	}
	ctx, cancel := context.WithCancel(s.ctx)
	x, isNew = cache.pin(object{s, name}, want, cancel)
	if !isNew {
		cancel()
		return x, false
	}
	if s.sweeper == nil {
		s.sweeper = time.AfterFunc(sweepInterval, s.sweep)
	}
	s.fetches.Go(func() {
		defer cancel()
		x.err = fill(ctx, x)
		if errors.Is(x.err, context.Canceled) {
			x.err = errAbandoned
		}
		cache.finish(x)
	})
	return x, true
}

// await returns an extent that has arrived, pinned.
func (s *Source) await(ctx context.Context, name string, want span, fill filler) (x *extent, isNew bool, err error) {
	if s.store.Tier == nil {
		return nil, false, cold.ErrNoStore
	}
	for retried := false; ; retried = true {
		x, isNew = s.start(name, want, fill)
		if x == nil {
			return nil, false, errAbandoned
		}
		select {
		case <-x.done:
			err = x.err
		case <-s.ctx.Done():
			err = errAbandoned
		case <-ctx.Done():
			cache.unpin(x)
			s.abandon()
			return nil, false, ctx.Err()
		}
		if err == nil {
			return x, isNew, nil
		}
		cache.unpin(x)
		// Try once more if the fetch was another reader's or was cancelled: the cause may be gone.
		ownFailure := isNew && !errors.Is(err, errAbandoned)
		if retried || ownFailure {
			return nil, false, err
		}
	}
}

// abandon cancels, after the grace period, the fetches that no reader is waiting for.
func (s *Source) abandon() {
	cache.each(s, func(x *extent) {
		if !x.arrived && x.pins == 1 && x.cancel != nil {
			time.AfterFunc(grace, x.cancel)
			x.cancel = nil
		}
	})
}

// sweep removes the extents that have not been read since the last sweep.
func (s *Source) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	remaining := 0
	cache.each(s, func(x *extent) {
		if x.idle && x.pins == 0 {
			cache.removeLocked(x)
		} else {
			x.idle = true
			remaining++
		}
	})
	if remaining > 0 && s.ctx.Err() == nil {
		s.sweeper.Reset(sweepInterval)
	} else {
		s.sweeper = nil
	}
}

package cold

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// grace is how long a fetch may go on after a reader gave up. A reader that polls
// with short deadlines then still gets its data, and none waits long for a
// request that hangs.
const grace = 2 * time.Second

var errAbandoned = fmt.Errorf("%w: the cold store did not answer before the read was given up", ErrUnavailable)

// Source reads the objects of one open partition through the process's cache. Each
// fetch has a goroutine, so a reader can leave even if the store ignores its context.
type Source struct {
	store Store
	life  context.Context
	end   context.CancelFunc

	mu      sync.Mutex // held to start a fetch, and to end life
	fetches sync.WaitGroup
}

// NewSource returns a Source, which must be closed.
func NewSource(store Store) *Source {
	s := &Source{store: store}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Bind returns a context that also ends when the Source closes.
func (s *Source) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Close ends every read and fetch, and frees the cache of them. It does not wait
// long for a store that is stuck, as on a dead mount.
func (s *Source) Close() {
	s.mu.Lock()
	s.end()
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

// start pins an extent, and has it fetched if it is new. It returns nil if it is
// too late or, for a speculative one, too busy.
func (s *Source) start(name string, want span, fill filler) (x *extent, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, false
	}
	ctx, cancel := context.WithCancel(s.life)
	if x, isNew = cache.pin(object{s, name}, want, cancel); !isNew {
		cancel()
		return x, false
	}
	s.fetches.Go(func() {
		defer cancel()
		if x.err = fill(ctx, x); errors.Is(x.err, context.Canceled) {
			x.err = errAbandoned
		}
		cache.finish(x)
	})
	return x, true
}

// await returns an extent that has arrived, pinned.
func (s *Source) await(ctx context.Context, name string, want span, fill filler) (x *extent, isNew bool, err error) {
	if s.store.Tier == nil {
		return nil, false, ErrNoStore
	}
	for retried := false; ; retried = true {
		if x, isNew = s.start(name, want, fill); x == nil {
			return nil, false, errAbandoned
		}
		select {
		case <-x.done:
			err = x.err
		case <-s.life.Done():
			err = errAbandoned
		case <-ctx.Done():
			cache.unpin(x)
			s.abandon()
			return nil, false, ctx.Err()
		}
		if err == nil {
			return x, isNew, nil
		}
		// Another's fetch may have failed for a reason that has passed.
		if cache.unpin(x); retried || isNew && !errors.Is(err, errAbandoned) {
			return nil, false, err
		}
	}
}

// abandon gives the fetches that nobody is waiting for only the grace to arrive in.
func (s *Source) abandon() {
	cache.each(s, func(x *extent) {
		if !x.arrived && x.pins == 1 && x.cancel != nil {
			time.AfterFunc(grace, x.cancel)
			x.cancel = nil
		}
	})
}

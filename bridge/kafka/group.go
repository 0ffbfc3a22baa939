package kafka

import (
	"context"
	"errors"
	"sync"
)

// group runs functions concurrently. The first to fail cancels ctx for the others.
type group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu  sync.Mutex
	err error
}

func newGroup(ctx context.Context) *group {
	g := &group{}
	g.ctx, g.cancel = context.WithCancel(ctx)
	return g
}

func (g *group) run(f func() error) {
	g.running.Go(func() {
		err := f()
		if err == nil {
			return
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		// If the final commit fails after a cancellation, report that failure and not the
		// cancellation.
		if g.err == nil || errors.Is(g.err, g.ctx.Err()) {
			g.err = err
		}
		g.cancel()
	})
}

func (g *group) wait() error {
	g.running.Wait()
	g.cancel()
	return g.err
}

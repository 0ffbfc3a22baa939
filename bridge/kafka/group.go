package kafka

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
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
	g.running.Go(func() { guard(f, g.fail) })
}

func (g *group) fail(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// If the final commit fails after a cancellation, report that failure and not the
	// cancellation.
	if g.err == nil || errors.Is(g.err, g.ctx.Err()) {
		g.err = err
	}
	g.cancel()
}

func (g *group) wait() error {
	g.running.Wait()
	g.cancel()
	return g.err
}

// guard runs f, and calls fail unless f returns nil. Every goroutine of this package runs
// under guard, because each can call the user's code: a callback, the logger, or a
// function among the client's options. A panic there would otherwise end the process.
func guard(f func() error, fail func(error)) {
	err := errors.New("a callback ended its goroutine with runtime.Goexit")
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
		if err != nil {
			fail(err)
		}
	}()
	err = f()
}

package ctxmutex

import (
	"context"

	"github.com/seglog/seglog/internal/errs"
)

// Mutex must be made by New.
type Mutex struct {
	held   chan struct{}
	closed <-chan struct{}
}

// New returns an unlocked Mutex, for a log that closes the given channel when it closes.
func New(closed <-chan struct{}) Mutex { return Mutex{held: make(chan struct{}, 1), closed: closed} }

// Lock takes the mutex, or returns the context's error or ErrClosed.
func (m Mutex) Lock(ctx context.Context) error {
	select {
	case m.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.closed:
		return errs.ErrClosed
	}
}

// Unlock releases the mutex.
func (m Mutex) Unlock() { <-m.held }

// LockForever takes the mutex of a closed log, once its holder is done.
func (m Mutex) LockForever() { m.held <- struct{}{} }

// TryLock takes the mutex if it is free, and reports whether it did.
func (m Mutex) TryLock() bool {
	select {
	case m.held <- struct{}{}:
		return true
	default:
		return false
	}
}

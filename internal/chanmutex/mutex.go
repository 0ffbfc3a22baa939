// Package chanmutex has a mutex for locks that are held during I/O or a user's code. It is a
// channel, because testing/synctest stops its clock while a goroutine waits for a sync.Mutex, and
// a user's test may stall a sync.
package chanmutex

import "context"

// Mutex must be made by New.
type Mutex chan struct{}

// New returns an unlocked Mutex.
func New() Mutex { return make(Mutex, 1) }

// Lock takes the mutex.
func (m Mutex) Lock() { m <- struct{}{} }

// LockContext takes the mutex, or returns the context's error.
func (m Mutex) LockContext(ctx context.Context) error {
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock releases the mutex.
func (m Mutex) Unlock() { <-m }

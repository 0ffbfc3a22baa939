// Package logqueue lets the library log while it holds a lock. A user's slog.Handler may
// block, panic, or call back into the library, so messages wait in a queue, and a goroutine
// that holds no lock delivers them in order. That goroutine exists only while there are messages.
//
// Locks: Queue.mu is held only to change the queue, and no other lock is taken under it.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxWaiting bounds the queue behind a handler that is stuck. Later messages are only counted.
	maxWaiting = 1000
	// patience is how long Await waits for a handler, and drainTimeout how long Drain does.
	patience, drainTimeout = 200 * time.Millisecond, time.Second
)

// Queue delivers messages to one handler. A nil Queue discards them.
type Queue struct {
	handler slog.Handler
	added   atomic.Int64

	mu      sync.Mutex
	waiting []slog.Record
	dropped int
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
	since   time.Time     // when it started
}

// New returns a Queue for logger, or nil if logger is nil.
func New(logger *slog.Logger) *Queue {
	if logger == nil {
		return nil
	}
	return &Queue{handler: logger.Handler()}
}

// Warn is slog.Logger.Warn, and returns at once.
func (q *Queue) Warn(message string, args ...any) { q.add(slog.LevelWarn, message, args) }

// Error is slog.Logger.Error, and returns at once.
func (q *Queue) Error(message string, args ...any) { q.add(slog.LevelError, message, args) }

func (q *Queue) add(level slog.Level, message string, args []any) {
	if q == nil {
		return
	}
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.Add(args...)
	tellListeners(r)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.added.Add(1)
	if len(q.waiting) >= maxWaiting {
		q.dropped++
		return
	}
	q.waiting = append(q.waiting, r)
	if q.idle == nil {
		q.idle, q.since = make(chan struct{}), r.Time
		go q.run()
	}
}

func (q *Queue) run() {
	for {
		records := q.take()
		if len(records) == 0 {
			return
		}
		for _, r := range records {
			q.deliver(r)
		}
	}
}

// take empties the queue. If it returns nothing, the goroutine must end.
func (q *Queue) take() []slog.Record {
	q.mu.Lock()
	defer q.mu.Unlock()
	records := q.waiting
	if q.dropped > 0 {
		r := slog.NewRecord(time.Now(), slog.LevelWarn, "the logger was too slow, and missed messages", 0)
		r.Add("count", q.dropped)
		records = append(records, r)
	}
	q.waiting, q.dropped = nil, 0
	if len(records) == 0 {
		close(q.idle)
		q.idle = nil
	}
	return records
}

func (q *Queue) deliver(r slog.Record) {
	defer func() { _ = recover() }() // there is nowhere to report a broken logger
	if ctx := context.Background(); q.handler.Enabled(ctx, r.Level) {
		_ = q.handler.Handle(ctx, r)
	}
}

// Mark is a point in the sequence of messages.
type Mark int64

// Mark returns the present point, for Await.
func (q *Queue) Mark() Mark {
	if q == nil {
		return 0
	}
	return Mark(q.added.Load())
}

// Await waits for the messages that were added since a mark, so that a call's messages are
// delivered when it returns. It does not wait for a handler that has been busy for longer than
// patience. The caller must hold no lock.
func (q *Queue) Await(since Mark) {
	if q != nil && Mark(q.added.Load()) != since {
		q.await()
	}
}

// await is apart so that Await, which every append calls, is inlined.
func (q *Queue) await() {
	idle, busySince := q.state()
	wait(idle, patience-time.Since(busySince))
}

// Drain waits for every message, but no longer than drainTimeout. The caller must hold no lock.
func (q *Queue) Drain() {
	if q != nil {
		idle, _ := q.state()
		wait(idle, drainTimeout)
	}
}

func (q *Queue) state() (idle <-chan struct{}, busySince time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.idle, q.since
}

func wait(idle <-chan struct{}, timeout time.Duration) {
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(timeout):
		}
	}
}

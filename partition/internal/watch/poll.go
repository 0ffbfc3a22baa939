package watch

import (
	"context"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

const (
	// followInterval is the time between polls while any reader waits for new records.
	followInterval = 20 * time.Millisecond
	// While none waits, a poll only closes the files that the writer has dropped, so that their
	// space is freed. The interval is an eighth of the time for which the log has not changed,
	// within these bounds.
	minIdleInterval, maxIdleInterval = time.Second, time.Minute
)

// poller refreshes a Watcher from one timer, however many readers wait.
type poller struct {
	mu        sync.Mutex
	timer     *time.Timer
	waiting   int  // readers
	following bool // the next poll is at most followInterval away

	// The log as the last poll found it, and since when it has been so.
	seen      *snapshot.Snapshot
	seenEnd   int64
	seenSince time.Time
}

func (w *Watcher) startPolling() {
	p := &w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(minIdleInterval, w.poll)
}

// stopPolling must come after the closed snapshot is published.
func (w *Watcher) stopPolling() {
	p := &w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
}

// Wait implements snapshot.Source.
func (w *Watcher) Wait(ctx context.Context, s *snapshot.Snapshot, offset int64) {
	w.addWaiting(1)
	defer w.addWaiting(-1)
	w.current.Wait(ctx, s, offset)
}

func (w *Watcher) addWaiting(n int) {
	p := &w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting += n
	if p.waiting > 0 && !p.following {
		p.following = true
		p.timer.Reset(followInterval)
	}
}

func (w *Watcher) refreshInBackground() (err error) {
	defer errs.Recover("the clock", &err)
	return w.Refresh(false)
}

func (w *Watcher) poll() {
	if err := w.refreshInBackground(); err != nil {
		w.current.Wake() // each reader then refreshes, and gets the error if it lasts
	}
	p := &w.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	s := w.current.Load()
	if s != p.seen || s.End() != p.seenEnd {
		p.seen, p.seenEnd, p.seenSince = s, s.End(), time.Now()
	}
	p.following = p.waiting > 0
	switch {
	case s.Closed:
	case p.following:
		p.timer.Reset(followInterval)
	default:
		p.timer.Reset(min(max(time.Since(p.seenSince)/8, minIdleInterval), maxIdleInterval))
	}
}

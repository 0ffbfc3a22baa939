package watch

import (
	"context"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/pace"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

const (
	// followInterval is the time between polls while any reader waits for new records.
	followInterval = 20 * time.Millisecond
	// While none waits, a poll only closes the files that the writer has dropped, so that their
	// space is freed. The interval is an eighth of the time for which the log has not changed,
	// within these bounds.
	minIdleInterval, maxIdleInterval = time.Second, time.Minute
	// Such a poll is one Stat if the directory shows no change, but no more often in a row than this.
	maxSkips = 63
	// Idle polls fall on multiples of this, so that one wake-up of the process serves many partitions.
	idleGrid = 250 * time.Millisecond
)

// poller refreshes a Watcher from one timer, however many readers wait.
type poller struct {
	mu        sync.Mutex
	timer     *time.Timer
	waiting   int  // readers
	following bool // the next poll is at most followInterval away, unless resting

	// These are for a fake clock, under which a writer in this process announces its changes.
	stopListening func()    // nil under the real clock
	resting       bool      // the next poll is later than it would be under the real clock
	announced     bool      // a change was announced since the last poll began
	restSince     time.Time // when a poll last found a change that was not announced

	// The log as the last poll found it, and since when it has been so.
	seen      *snapshot.Snapshot
	seenEnd   int64
	seenSince time.Time

	version vfs.Version // from before the last look of Open or of an idle poll
	skips   int         // the polls since then
}

func (w *Watcher) startPolling() {
	p := &w.poller
	var stopListening func()
	if pace.FakeClock() {
		stopListening = pace.Listen(meta.Root(w.opts.Dir).String(), p.stopResting)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer, p.stopListening, p.restSince = time.AfterFunc(minIdleInterval, w.poll), stopListening, time.Now()
}

// stopPolling must come after the closed snapshot is published.
func (w *Watcher) stopPolling() {
	p := &w.poller
	if p.stopListening != nil {
		p.stopListening()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
}

func (p *poller) stopResting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.announced = true
	if p.resting {
		p.resting = false
		p.timer.Reset(followInterval)
	}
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
		p.following, p.resting = true, false
		p.timer.Reset(followInterval)
	}
}

func (w *Watcher) refreshInBackground() (err error) {
	defer errs.Recover("the clock", &err)
	return w.Refresh(false)
}

// needsLook reports whether a reader waits, or the writer may have dropped a file.
func (w *Watcher) needsLook() bool {
	p := &w.poller
	p.mu.Lock()
	following := p.following
	p.mu.Unlock()
	if following {
		return true
	}
	version := w.handle.Path().DirVersion()
	p.mu.Lock()
	defer p.mu.Unlock()
	if version.Same(p.version) && p.skips < maxSkips {
		p.skips++
		return false
	}
	p.version, p.skips = version, 0
	return true
}

func (w *Watcher) poll() {
	p := &w.poller
	announced := p.takeAnnouncement()
	if w.needsLook() {
		if err := w.refreshInBackground(); err != nil {
			w.current.Wake() // each reader then refreshes, and gets the error if it lasts
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := w.current.Load()
	if s != p.seen || s.End() != p.seenEnd {
		p.seen, p.seenEnd, p.seenSince = s, s.End(), time.Now()
		if !announced && !p.announced {
			p.restSince = p.seenSince
		}
	}
	if !s.Closed {
		p.scheduleLocked()
	}
}

func (p *poller) takeAnnouncement() (announced bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	announced, p.announced, p.resting = p.announced, false, false
	return announced
}

func (p *poller) scheduleLocked() {
	interval := min(max(time.Since(p.seenSince)/8, minIdleInterval), maxIdleInterval)
	p.following = p.waiting > 0
	if p.following {
		interval = followInterval
	}
	next := interval
	if !p.announced {
		next = pace.Stretch(interval, p.restSince)
	}
	p.resting = next > interval
	if !p.following && !pace.FakeClock() {
		next = time.Until(time.Now().Add(next).Truncate(idleGrid))
	}
	p.timer.Reset(next)
}

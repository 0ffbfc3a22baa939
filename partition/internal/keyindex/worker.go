package keyindex

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/errs"
)

// retryDelay is how long after a failed update a look-up cannot start another.
const retryDelay = 5 * time.Second

// worker is the state of the goroutine that updates the index. It runs only while there is work.
type worker struct {
	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	mu       sync.Mutex
	done     chan struct{} // closed when the goroutine ends; nil if there is none
	next     scope         // of the next update; its atLeast is 0 if none is wanted
	failedAt time.Time     // zero if the last update succeeded

	// These say how far the log had been synced when an update was last asked for.
	records, bytes int64
}

// noteSync is called by the engine, under its locks, after each sync.
func (ix *Index) noteSync(records, bytes int64) {
	v, s := ix.view.Load(), ix.current.Load()
	if v == nil {
		return
	}
	hasUnusedRun := v.epoch != s.Epoch || len(v.parts) > 0 && v.parts[0].to <= s.Start
	if isDue := ix.worker.advance(records, bytes); isDue {
		ix.wake(scope{atLeast: 1})
	} else if hasUnusedRun {
		ix.wake(scope{atLeast: runOffsets})
	}
}

// advance notes how far the log is synced, if that is far enough for an update.
func (w *worker) advance(records, bytes int64) (isDue bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isDue = records-w.records >= runOffsets || bytes-w.bytes >= runBytes
	if isDue {
		w.records, w.bytes = records, bytes
	}
	return isDue
}

// noteHole is called by a look-up that has to scan the offsets below to.
func (ix *Index) noteHole(to int64) {
	if ix.engine != nil && ix.view.Load() != nil && !ix.worker.failedLately() {
		ix.wake(scope{atLeast: 1, sync: to > ix.current.Synced()})
	}
}

func (w *worker) failedLately() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.failedAt.IsZero() && time.Since(w.failedAt) < retryDelay
}

// wakeIfIncomplete starts an update if that would find work.
func (ix *Index) wakeIfIncomplete(atLeast int64) {
	sc := scope{atLeast: atLeast, until: math.MaxInt64}
	if _, found := ix.nextHole(sc); found || ix.mergeIsDue() {
		ix.wake(sc)
	}
}

// wake makes an update start soon, in the background.
func (ix *Index) wake(sc scope) {
	if mustStart := ix.worker.want(sc); mustStart {
		go ix.work()
	}
}

// want adds sc to the next update. If there is no goroutine, the caller must start one.
func (w *worker) want(sc scope) (mustStart bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.next.atLeast != 0 {
		sc = scope{atLeast: min(sc.atLeast, w.next.atLeast), sync: sc.sync || w.next.sync}
	}
	w.next = sc
	mustStart = w.done == nil && w.ctx.Err() == nil
	if mustStart {
		w.done = make(chan struct{})
	}
	return mustStart
}

func (ix *Index) work() {
	for {
		sc, wanted := ix.worker.take()
		if !wanted {
			return
		}
		ix.report(ix.update(ix.worker.ctx, sc))
	}
}

// take returns the next update. If none is wanted, the goroutine must end.
func (w *worker) take() (sc scope, wanted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	sc, w.next = w.next, scope{}
	if sc.atLeast != 0 && w.ctx.Err() == nil {
		return sc, true
	}
	close(w.done)
	w.done = nil
	return sc, false
}

// report takes the result of an update. Of several failures in a row, it logs the first.
func (ix *Index) report(err error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrFailed) {
		return
	}
	if wasFailing := ix.worker.noteResult(err); !wasFailing {
		ix.engine.Warn("the key index is incomplete, so look-ups scan part of the log", err)
	}
}

func (w *worker) noteResult(err error) (wasFailing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasFailing = !w.failedAt.IsZero()
	w.failedAt = time.Time{}
	if err != nil {
		w.failedAt = time.Now()
	}
	return wasFailing
}

// stop ends the goroutine. It waits a second at most, since a store may ignore its context.
func (w *worker) stop() {
	w.cancel()
	w.mu.Lock()
	done := w.done
	w.mu.Unlock()
	if done != nil {
		waitBriefly(done)
	}
}

package engine

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// tail is the end of the log, where appends go. It also publishes every snapshot and keeps
// the disk budget, because an append depends on both.
type tail struct {
	*env
	flush        func(depth)    // the syncer's; never called under mu
	intervalSync delayedCall    // the sync that SyncInterval promises
	sealing      sync.WaitGroup // the flushes that rolls started in the background
	unsealed     atomic.Int32   // how many rolled segments are not yet sealed
	openedAt     int64          // the clock at Open
	guards       guards

	mu            tailMutex // held for a write, but not for the sync of an append
	active        *segment.Segment
	rolled        []*segment.Segment // not yet handed to a flush
	firstAppend   int64              // the time of the active segment's first append, or log.NoTime
	lastWrite     int64              // the latest time that the clock has shown at an append
	wasBehind     bool               // the active segment has ClockBehind
	stampHeld     bool               // the last LogAppendTime was ahead of the clock
	appended      snapshot.Appended
	presence      presence
	preallocation preallocationWatch

	usage budget.Usage // without Config and Segments, which usageLocked adds
	// room is the length to which the active .log may grow, as computed under roomConfig.
	// Setting roomConfig to nil makes the next append compute it again.
	room       int64
	roomConfig *meta.Config
}

func (t *tail) init(shared *env, flush func(depth)) {
	t.env, t.flush = shared, flush
	t.intervalSync.init(func() { flush(syncData) })
	t.preallocation.check.init(t.checkPreallocation)
	t.presence.recent.init(func() {})
}

// writeUnsynced writes requests and shows them to readers. It is the write path under a
// SyncInterval. rest is as from writeAllLocked.
func (t *tail) writeUnsynced(requests []*request) (rest []*request) {
	t.mu.Lock()
	before, guardsMade := t.appended.Batches, t.guards.made.Load()
	rest = t.writeAllLocked(requests)
	if t.appended.Batches != before {
		t.current.Show(t.active, t.appended, t.lastWrite)
		t.guards.noteAgain(requests[:len(requests)-len(rest)], guardsMade)
		t.intervalSync.schedule(t.opts.SyncInterval)
	}
	t.mu.Unlock()
	return rest
}

// writeGroup writes requests, and returns the flush that will make them durable.
func (t *tail) writeGroup(group []*request) (w work, rest []*request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rest = t.writeAllLocked(group)
	return t.takeWorkLocked(syncData), rest
}

// writeAllLocked stops at a detached request that is over the disk budget, and returns the
// requests from that one on.
func (t *tail) writeAllLocked(requests []*request) (rest []*request) {
	for len(requests) > 0 {
		n := t.writeLocked(requests)
		if first := requests[0]; first.done != nil && errors.Is(first.err, errOverBudget) {
			break
		}
		requests = requests[n:]
	}
	return requests
}

func (t *tail) takeWork(d depth) work {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.takeWorkLocked(d)
}

// takeWorkLocked hands the rolled segments to a flush. The caller must hold the syncer's
// lock until that flush is done.
func (t *tail) takeWorkLocked(d depth) work {
	w := work{
		depth: d, rolled: t.rolled, active: t.active, end: t.active.End(), last: t.active.Info(),
		appended: t.appended, firstAppend: t.firstAppend, lastWrite: t.lastWrite,
	}
	t.rolled = nil
	if d == sealRolled {
		w.end = log.Position{Offset: t.active.Base()}
	}
	return w
}

func (t *tail) checkPresence() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkPresenceLocked()
}

// rollIf rolls if due says so of the log at the time now, and reports whether it did.
func (t *tail) rollIf(due func(expiry.State) bool, now time.Time) (bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.writable(); err != nil || !due(t.stateLocked(now, 0)) {
		return false, err
	}
	err := t.rollLocked(0)
	return err == nil, err
}

// state describes the log for a retention run that must make room for need bytes.
func (t *tail) state(now time.Time, need int64) expiry.State {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stateLocked(now, need)
}

func (t *tail) stateLocked(now time.Time, need int64) expiry.State {
	c := t.Config()
	return expiry.State{
		Snapshot: t.current.Load(), Config: c, Now: now, FirstAppend: t.firstAppend, LastWrite: t.lastWrite,
		Need: need, Shortfall: t.usageLocked(c).Shortfall(need),
	}
}

func (t *tail) appendedBatches() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.appended.Batches
}

func (t *tail) lastWriteTime() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastWrite
}

// publish changes the snapshot and the budget's usage in one step, so that an append never
// sees a dropped segment counted twice or not at all.
func (t *tail) publish(change func(*snapshot.Snapshot, *budget.Usage)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.Update(func(s *snapshot.Snapshot) { change(s, &t.usage) })
}

// account changes the space that the budget counts besides the log's segments.
func (t *tail) account(change func(*budget.Usage)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accountLocked(change)
}

func (t *tail) accountLocked(change func(*budget.Usage)) {
	change(&t.usage)
	t.roomConfig = nil
}

// hasRoom reports whether a new file of the given size would stay within the budget.
func (t *tail) hasRoom(size int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.usageLocked(t.Config()).HasRoom(size)
}

func (t *tail) claimRewriteSpace(bytes int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	u := t.usageLocked(t.Config())
	u.Rewrite = 0
	if bytes > 0 && !u.HasRoom(bytes) {
		return false
	}
	t.accountLocked(func(u *budget.Usage) { u.Rewrite = bytes })
	return true
}

func (t *tail) usageLocked(c *meta.Config) budget.Usage {
	segments := t.current.Load().Segments
	if c.Values[settings.DiskBudgetBytes] != settings.Off {
		segments = t.usage.Finished.Update(segments, t.dir.IndexRebuilds())
	}
	u := t.usage
	u.Config, u.Segments = c, segments
	return u
}

// resumeLocked points the tail at the end of a scan.
func (t *tail) resumeLocked(r *scan.Result) {
	c, last := &r.Checkpoint, len(r.Tail)-1
	t.active, t.rolled = r.Tail[last], r.Tail[:last:last]
	t.unsealed.Store(int32(last))
	t.usage.Finished, t.roomConfig = budget.Tally{}, nil
	t.notePresenceLocked()
	t.firstAppend, t.lastWrite, t.wasBehind = c.FirstAppend, c.LastWrite, t.active.Info().ClockBehind
	isEmpty := t.active.End().Byte == 0
	if last > 0 || isEmpty {
		t.firstAppend = log.NoTime
	}
	if r.End() == c.Synced.Offset {
		return
	}
	// The checkpoint does not say when the records above the synced position were written.
	// Dating them now can only make retention keep them longer.
	t.lastWrite = max(t.lastWrite, t.openedAt)
	for _, seg := range r.Tail {
		t.lastWrite = max(t.lastWrite, seg.AppendTime())
		if seg.End().Offset > c.Synced.Offset {
			seg.Touch(t.lastWrite, false)
		}
	}
	t.current.Advance(func(p *snapshot.Progress) { p.Last, p.LastWrite = t.active.Info(), t.lastWrite })
	if t.firstAppend == log.NoTime && !isEmpty {
		t.firstAppend = max(t.openedAt, 0)
	}
}

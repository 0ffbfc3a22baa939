package engine

import (
	"time"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// This file records what the clock showed at each write. snapshot.CorrectTimes says why it
// keeps both the latest reading and each segment's own.

// isBehind reports whether the clock stepped back between the readings earlier and now.
func isBehind(now, earlier int64) bool { return now < earlier-snapshot.ClockTolerance }

// appendTimeLocked returns the stamp for a batch that uses LogAppendTime.
func (t *tail) appendTimeLocked(now int64) int64 {
	stamp := t.current.Load().AppendTime(t.lastWrite, now)
	held := isBehind(now, stamp)
	if held && !t.stampHeld {
		t.opts.Logger.Warn("LogAppendTime is held ahead of the clock, until the clock catches up or the records with that time are removed",
			"dir", meta.Root(t.dir).String(), "time", log.Time(stamp), "ahead", time.UnixMilli(stamp).Sub(time.UnixMilli(now)))
	}
	t.stampHeld = held
	return stamp
}

// hasOnlyDeletedStampsLocked reports whether the active segment has only deleted records, dated
// after r. If r joined them, the segment's largest time would hold back the stamps after it.
func (t *tail) hasOnlyDeletedStampsLocked(r *request) bool {
	info := t.active.Info()
	return r.batch.HasAppendTime() && info.Next <= t.current.Load().Start && isBehind(r.now, info.MaxTime)
}

// noteWriteLocked records a write, whose appends read the clock from earliest to latest.
func (t *tail) noteWriteLocked(earliest, latest int64) {
	before := t.lastWrite
	t.lastWrite = max(before, latest)
	if isBehind(earliest, t.lastWrite) {
		t.noteBehindLocked(latest)
	} else {
		t.active.Touch(t.lastWrite, false)
		// If the records' times have caught up too, nothing needs correcting.
		if t.wasBehind && !isBehind(t.active.Info().MaxTime, before) {
			t.active.ClockCaughtUp()
			t.wasBehind = false
		}
	}
	if t.firstAppend == log.NoTime || isBehind(earliest, t.firstAppend) {
		t.firstAppend = max(earliest, 0)
	}
}

func (t *tail) noteBehindLocked(now int64) {
	t.active.Touch(now, true)
	t.wasBehind = true
}

// noteClock lets Open or a retention run notice that the clock has stepped back, as an append would.
// Otherwise a log that went quiet after a reading far ahead would neither roll nor expire.
func (t *tail) noteClock(now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !isBehind(now, t.lastWrite) {
		return
	}
	if info := t.active.Info(); !info.ClockBehind || isBehind(now, info.WrittenAt) {
		t.noteBehindLocked(now)
	}
	if t.firstAppend != log.NoTime && isBehind(now, t.firstAppend) {
		t.firstAppend = max(now, 0)
	}
}

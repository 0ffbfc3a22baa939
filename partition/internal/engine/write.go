package engine

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// maxWrite bounds the memory that the batches of a group are copied into.
const maxWrite = 1 << 20

// groupBuffers hold the batches of one write, end to end. The partitions share them, so that
// a quiet one holds none.
var groupBuffers = sync.Pool{New: func() any { return new([]byte) }}

var (
	errOverBudget    = errors.New("over the disk budget")
	errEarlierFailed = fmt.Errorf("%w: the append that this one was to follow has failed", errs.ErrConflict)
)

// writeLocked writes the first request, and as many after it as can share its write. It
// sets their results, and returns how many they were.
func (t *tail) writeLocked(requests []*request) int {
	c, first := t.Config(), requests[0]
	first.err = t.admitLocked(first, c)
	if first.err != nil {
		return 1
	}
	base := t.active.End().Offset
	data, next := []byte(first.batch), base
	earliest, latest := first.now, first.now
	var buffer *[]byte
	n := 0
	for _, r := range requests {
		if n > 0 {
			size := int64(len(data) + len(r.batch))
			wouldCopyAChunk := buffer == nil && n > 1 && len(data) > chunkSize/2 && !follows(data, r.batch)
			if size > maxWrite || wouldCopyAChunk || t.obstacleLocked(r, c, n+1, size, next) != none {
				break
			}
		}
		earliest, latest = min(earliest, r.now), max(latest, r.now)
		if r.batch.HasAppendTime() {
			r.batch.SetAppendTime(t.appendTimeLocked(latest))
		}
		r.first = next
		r.batch.SetBaseOffset(next)
		if t.guards.count.Load() > 0 {
			t.guards.note(r.batch)
		}
		switch {
		case n == 0: // a lone batch is written from its own buffer, without a copy
		case buffer == nil && follows(data, r.batch):
			data = data[:len(data)+len(r.batch)]
		case buffer == nil:
			buffer = groupBuffers.Get().(*[]byte)
			data = append(append((*buffer)[:0], data...), r.batch...)
		default:
			data = append(data, r.batch...)
		}
		next = r.batch.NextOffset()
		n++
	}

	err := t.active.Append(data, &c.Limits, t.room)
	if buffer != nil {
		*buffer = data
		groupBuffers.Put(buffer)
	}
	if err == nil {
		t.noteWriteLocked(earliest, latest)
		t.appended.Batches += int64(n)
		t.appended.Records += next - base
		t.appended.Bytes += int64(len(data))
		t.watchPreallocationLocked()
	} else if errors.Is(err, log.ErrUnknownOutcome) {
		_ = t.fail(err) // err already says that the outcome is unknown
	}
	for _, r := range requests[:n] {
		r.err = err
	}
	return n
}

// obstacle is a reason why the active segment cannot take a request as things stand.
type obstacle int

const (
	none obstacle = iota
	wrongOffset
	guardBroken
	earlierFailed
	offsetsUsedUp
	segmentFull
	segmentOld
	beyondRoom // or the room has to be computed again
)

// obstacleLocked tests r as the last batch of a write that would have the given number of
// batches and size in all. next is the offset that r would get.
func (t *tail) obstacleLocked(r *request, c *meta.Config, batches int, size, next int64) obstacle {
	switch {
	case !r.at.allows(next):
		return wrongOffset
	case r.at.guard != nil && !r.at.guard.holds(t.current.Load().Epoch):
		return guardBroken
	case r.at.after != nil && r.at.after.err != nil:
		return earlierFailed
	case next > math.MaxInt64-r.offsets():
		return offsetsUsedUp
	case !t.active.Fits(batches, size, next+r.offsets(), &c.Limits):
		return segmentFull
	case c.SegmentIsOld(t.firstAppend, r.now), isBehind(r.now, t.lastWrite) && t.hasOnlyDeletedStampsLocked(r):
		return segmentOld
	case t.roomConfig != c || t.active.End().Byte+size > t.room:
		return beyondRoom
	}
	return none
}

// admitLocked prepares the active segment for a request, or says why the request must fail.
func (t *tail) admitLocked(r *request, c *meta.Config) (err error) {
	if err := t.admitIfPresentLocked(); err != nil {
		return err
	}
	if err := t.lock.RefillReserve(); err != nil {
		return err
	}
	size, next := int64(len(r.batch)), t.active.End().Offset
	found := t.obstacleLocked(r, c, 1, size, next)
	switch found {
	case none:
		return nil
	case wrongOffset:
		return r.at.check(next)
	case guardBroken:
		return ErrLookAgain
	case earlierFailed:
		return errEarlierFailed
	case offsetsUsedUp:
		return errors.New("the log has used every 64-bit offset")
	}
	// A batch that can never fit the budget must not cause a roll or a drop.
	if size > c.Limits.Bytes {
		if err := t.usageLocked(c).CheckBatch(size); err != nil {
			return err
		}
	}
	switch found {
	case segmentFull:
		err = t.rollLocked(t.active.Pace())
	case segmentOld:
		err = t.rollLocked(0)
	}
	if err != nil {
		return err
	}
	t.room, t.roomConfig = t.usageLocked(c).Room(), c
	excess := t.active.End().Byte + size - t.room
	if excess <= 0 || excess <= t.usageLocked(c).RoomForTombstones() && hasOnlyTombstones(r.batch) {
		return nil
	}
	return errOverBudget
}

func hasOnlyTombstones(b log.Batch) bool {
	kept, err := new(log.Filter).Apply(b, func(r *log.Record) bool { return r.Value != nil })
	return err == nil && kept == nil
}

// rollLocked makes a new segment active, and leaves every sync to the next flush.
// preallocation is the step by which the new .log grows at first, or 0 for the smallest.
// After a failure the old segment is still active.
func (t *tail) rollLocked(preallocation int64) error {
	if err := t.checkPresenceLocked(); err != nil {
		return err
	}
	base := t.active.End().Offset
	if base == t.active.Base() {
		return nil
	}
	next, err := t.dir.Create(base, preallocation)
	if err != nil {
		return err
	}
	t.rolled = append(t.rolled, t.active)
	t.active, t.firstAppend, t.wasBehind, t.roomConfig = next, log.NoTime, false, nil
	t.notePresenceLocked()
	t.unsealed.Add(1)
	t.current.Update(func(s *snapshot.Snapshot) { s.Segments, s.Rolls = append(s.Segments, next), s.Rolls+1 })
	if t.opts.SyncInterval > 0 {
		t.sealing.Go(func() { t.flush(sealRolled) })
	}
	return nil
}

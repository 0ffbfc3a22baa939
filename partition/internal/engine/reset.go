package engine

import (
	"bytes"
	"math"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// A reset is a truncation whose record has the checkpoint of an empty log. The new segment waits
// under the name of a truncation's copy until the record is durable, since an empty .log among
// the old ones would look like damage.

// ResetTo atomically empties the log, and makes offset its start and its end. It reports whether
// the store has a remote manifest that is now out of date.
func (e *Engine) ResetTo(offset int64) (mayBeUploaded bool, err error) {
	e.commits.drain()
	tx, resume := e.pauseAll()
	defer resume()
	old := e.current.Load()
	if err := e.checkTruncation(old, old.Start); err != nil {
		return false, err
	}
	if offset < 0 || offset == math.MaxInt64 {
		return false, old.OutOfRange(offset)
	}
	if err := e.flushAllLocked(); err != nil {
		return false, e.fail(err)
	}
	if old.Start == offset && old.End() == offset {
		return false, nil
	}
	c, err := e.commitResetLocked(tx, old.Start, offset)
	if err != nil {
		return false, err
	}
	if err := e.finishResetLocked(tx, old, c); err != nil {
		return false, e.fail(err)
	}
	return old.HasManifest, nil
}

// commitResetLocked writes the truncation record, and returns its checkpoint. If it returns an
// error, either nothing has changed or the engine has failed.
func (e *Engine) commitResetLocked(tx *Tx, oldStart, offset int64) (meta.Checkpoint, error) {
	c := e.syncer.checkpoint.Last()
	c.Start, c.Synced, c.IndexDigests = offset, meta.SegmentStart(offset), segment.Vouch{}
	c.FirstAppend, c.ClockBehind, c.GapFreeFrom, c.NoTransactionsFrom = log.NoTime, false, 0, 0
	c.NextEpoch(min(oldStart, offset))
	c.Cold.ForgetFrom(0)

	if err := e.unlinkDroppedLocked(tx, 0); err != nil {
		return c, err
	}
	empty := meta.SegmentFile(e.dir, offset, segment.CutCopy)
	err := empty.WriteFile(bytes.NewReader(nil))
	if err == nil {
		err = e.commitRecordLocked(meta.Truncation{Checkpoint: c, Reset: true}, true)
	}
	return c, err
}

func (e *Engine) finishResetLocked(tx *Tx, old *snapshot.Snapshot, c meta.Checkpoint) (err error) {
	plan := &scan.Result{Dir: e.dir, Checkpoint: c, TruncationPending: true, Manifest: tx.manifest}
	if plan.Listing, err = meta.List(e.dir); err != nil {
		return err
	}
	if err := installResetLog(plan); err != nil {
		return err
	}
	empty, err := e.dir.Scan(c.Start, segment.Known{Synced: c.Synced.Position})
	if err != nil {
		return err
	}
	plan.Tail = []*segment.Segment{empty}
	if err := e.finishTruncationLocked(plan, old.Segments); err != nil {
		return err
	}
	tx.quarantine.ExpireTornTails(c.Start)
	e.tail.accountLocked(tx.countFiles)
	return nil
}

// installResetLog gives the segment that a pending reset starts with its name, unless an old
// segment has that name: resumeLocked then replaces it. It brings r.Listing up to date.
func installResetLog(r *scan.Result) (err error) {
	base := r.Checkpoint.Synced.Segment
	if r.Listing.HasFile(base, segment.Log) || !r.Listing.HasFile(base, segment.CutCopy) {
		return nil
	}
	if err := meta.SegmentFile(r.Dir, base, segment.CutCopy).Rename(meta.SegmentFile(r.Dir, base, segment.Log)); err != nil {
		return err
	}
	r.Listing, err = meta.List(r.Dir)
	return err
}

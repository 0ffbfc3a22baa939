package engine

import (
	"errors"
	"slices"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/segment"
)

// recover makes the disk agree with a scan, and prepares the engine for appends. After a crash
// at any step, a scan finds the same log. No other goroutine has the engine yet, so recover
// calls Locked methods without their locks.
func (e *Engine) recover(r *scan.Result) error {
	tx := &e.editor.tx
	if !r.NotAdopted {
		if err := e.syncer.openCheckpointLocked(r); err != nil {
			return err
		}
	}
	tx.quarantine = quarantine.Find(e.dir, r.Listing)
	tx.removeLeftovers(r)
	if !r.TruncationPending {
		var err error
		if e.torn, err = tx.quarantineTornTails(r); err != nil {
			return err
		}
	}
	if err := e.resumeLocked(r); err != nil {
		return err
	}
	if r.NotAdopted {
		if err := e.adopt(r); err != nil {
			return err
		}
	}
	for _, seg := range r.Sealed {
		hasIndexes := r.Listing.HasFile(seg.Base(), segment.OffsetIndex) && r.Listing.HasFile(seg.Base(), segment.TimeIndex)
		if !hasIndexes {
			e.Warn("a segment's indexes will be rebuilt later", seg.Load())
		}
	}
	e.syncer.saveIndexes(r.Sealed)
	if err := e.flushAllLocked(); err != nil {
		return err
	}
	e.Warn("appends wait for room for the reserve", e.lock.FillReserve())
	tx.openManifest(r.Manifest)
	if err := e.settingsStore.storeLocked(); err != nil {
		return err
	}
	return e.syncer.noteSettingsLocked()
}

// adopt stores the first checkpoint of a directory, once all that it covers is durable.
func (e *Engine) adopt(r *scan.Result) error {
	for _, seg := range r.Sealed {
		if err := seg.Settle(); err != nil {
			return err
		}
	}
	if err := e.lock.CreateCheckpoint(r.Checkpoint); err != nil {
		return err
	}
	r.Stored, r.Settled = r.Checkpoint, true
	return e.syncer.openCheckpointLocked(r)
}

// removeLeftovers removes the temporary files of interrupted changes, and the files of
// segments that were dropped or evicted.
func (tx *Tx) removeLeftovers(r *scan.Result) {
	synced := r.Checkpoint.Synced.Segment
	for _, name := range r.Listing.EndingIn(vfs.TempSuffix) {
		tx.Warn("a temporary file stays", meta.Root(tx.dir).Join(name).Remove())
	}
	for _, base := range r.Listing.Bases(segment.CutCopy) {
		if needed := r.TruncationPending && base == synced; !needed {
			tx.Warn("a temporary file stays", meta.SegmentFile(tx.dir, base, segment.CutCopy).Remove())
		}
	}
	if state := meta.CompactionPath(tx.dir); r.Listing.Has(state.Base()) { // it is not synced, so a power cut can tear it
		if _, err := meta.ReadCompactionState(tx.dir); errors.Is(err, log.ErrCorrupt) {
			tx.Warn("a damaged file stays", state.Remove())
		}
	}
	// If a .log is missing, keep its .seal. It may be the only record of where the next segment
	// starts, until Repair stores a later synced position.
	keepSeals := slices.ContainsFunc(r.Sealed, r.IsMissing)
	first := r.Segments()[0].Base()
	for _, base := range r.Listing.AllBases() {
		orphaned := base < synced && !r.Listing.HasFile(base, segment.Log)
		if base < first || orphaned && !keepSeals {
			tx.dropped = append(tx.dropped, droppedSegment{base: base})
		}
	}
	tx.Warn("dropped segments stay on the disk", tx.unlinkDropped())
}

// beyondEnd returns the base offsets of the files that lie after the last segment of a scan. After
// a reset that is all the others, since one with a lower base may have records beyond the new end.
func beyondEnd(r *scan.Result) []int64 {
	isReset := r.TruncationPending && r.Checkpoint.Synced == meta.SegmentStart(r.Checkpoint.Start)
	return slices.DeleteFunc(r.Listing.AllBases(), func(base int64) bool {
		inTail := slices.ContainsFunc(r.Tail, func(seg *segment.Segment) bool { return seg.Base() == base })
		return inTail || base <= r.Checkpoint.Synced.Segment && !isReset
	})
}

// resumeLocked durably shortens the files to the end of a scan, and points the tail there. It
// finishes both a recovery and a truncation.
func (e *Engine) resumeLocked(r *scan.Result) error {
	if r.TruncationPending {
		if err := e.syncer.commitTruncationLocked(r.Checkpoint); err != nil {
			return err
		}
		if err := r.Tail[0].ApplyCut(); err != nil {
			return err
		}
	}
	if err := e.cursorStore.clampLocked(r.End()); err != nil {
		return err
	}
	for _, base := range beyondEnd(r) {
		if err := e.dir.Remove(base); err != nil {
			return err
		}
	}
	if err := e.lock.Sync(); err != nil {
		return err
	}
	syncedBytes := r.Checkpoint.Synced.Byte - int64(len(r.Patch))
	for _, seg := range r.Tail {
		if err := seg.Activate(syncedBytes); err != nil {
			return err
		}
		_, err := seg.FlushIndexes(r.End()) // before the directory is synced, as it may create files
		e.Warn("a segment's indexes stay in memory", err)
		syncedBytes = 0
	}
	if r.TruncationPending {
		if err := meta.TruncationPath(e.dir).Remove(); err != nil {
			return err
		}
	}
	e.tail.resumeLocked(r)
	return e.lock.Sync()
}

package engine

import (
	"errors"
	"slices"

	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// droppedSegment has left the log, but its files still take space.
type droppedSegment struct {
	base, space int64
	segment     *segment.Segment // nil if recovery found only the files
}

// DeleteBefore makes offset the start of the log, and removes the sealed segments below it.
func (tx *Tx) DeleteBefore(offset int64) error {
	s := tx.Snapshot()
	if offset < 0 || offset > s.End() {
		return s.OutOfRange(offset)
	}
	if err := tx.moveStart(max(offset, s.Start)); err != nil {
		return err
	}
	return tx.unlinkDropped()
}

// moveStart commits a start, and takes the segments below it out of the log. The caller
// must then call unlinkDropped.
func (tx *Tx) moveStart(start int64) error {
	if s := tx.Snapshot(); start > s.Start {
		if err := tx.needStore(s, s.Start); err != nil {
			return err
		}
	}
	sealedBelow, err := tx.syncer.commitStart(start)
	if err != nil {
		return err
	}
	old := tx.Snapshot()
	gone := old.Segments[:old.Find(min(start, sealedBelow))]
	if start == old.Start && len(gone) == 0 {
		return nil
	}
	goneEvicted := old.Evicted().Below(start)
	var goneBytes int64
	for _, seg := range gone {
		goneBytes += seg.Info().Size
	}
	for _, e := range goneEvicted {
		goneBytes += e.Size
	}
	tx.tail.publish(func(s *snapshot.Snapshot, u *budget.Usage) {
		s.DroppedSegments += int64(len(gone) + len(goneEvicted))
		s.DroppedBytes += goneBytes
		s.Start, s.Uploaded = start, withoutFirst(s.Uploaded, len(s.Uploaded.Below(start)))
		tx.removeOldest(len(gone), s, u)
	})
	tx.quarantine.ExpireTornTails(start)
	tx.tail.account(tx.countFiles)
	return nil
}

// EvictBelow removes the local copies of the segments below offset, and returns how many
// they were. A remote manifest must list them. Readers then read them from the store.
func (tx *Tx) EvictBelow(offset int64) (evicted int, err error) {
	old, state := tx.Snapshot(), tx.Cold()
	n := old.Find(offset)
	state.LocalStart = old.Segments[n].Base()
	err = tx.syncer.commitCold(state, func(s *snapshot.Snapshot, u *budget.Usage) { tx.removeOldest(n, s, u) })
	if err != nil {
		return 0, err
	}
	return n, tx.unlinkDropped()
}

// PauseEviction stops or resumes the evictions that retention runs make. Tiering pauses them
// while the store looks like another log's, because the local copies may be the only ones.
func (tx *Tx) PauseEviction(paused bool) { tx.evictionPaused = paused }

// removeOldest moves the first n local segments of a snapshot that is about to be published
// to tx.dropped.
func (tx *Tx) removeOldest(n int, s *snapshot.Snapshot, u *budget.Usage) {
	for _, seg := range s.Segments[:n] {
		tx.dropped = append(tx.dropped, droppedSegment{base: seg.Base(), space: budget.Footprint(seg), segment: seg})
		u.Finished.Forget(seg)
	}
	s.Segments = withoutFirst(s.Segments, n)
	tx.countFiles(u)
}

// withoutFirst returns list[n:]. It copies that to free the rest only if the rest is a good
// part of the list, so that the cost follows n.
func withoutFirst[List ~[]T, T any](list List, n int) List {
	if n > len(list)/8 {
		return append(List(nil), list[n:]...)
	}
	return list[n:]
}

// unlinkDropped closes and removes the files of the dropped segments. Those that it cannot remove wait
// for the next call. It needs no sync: after a crash, recovery removes what is below the log.
func (tx *Tx) unlinkDropped() error {
	if len(tx.dropped) == 0 {
		return nil
	}
	err := tx.unlinkDroppedFrom(0)
	tx.tail.account(tx.countFiles)
	return err
}

// unlinkDroppedFrom leaves it to the caller to update the budget.
func (tx *Tx) unlinkDroppedFrom(base int64) (err error) {
	tx.dropped = slices.DeleteFunc(tx.dropped, func(d droppedSegment) bool {
		if d.base < base {
			return false
		}
		removeErr := tx.unlink(d)
		err = errors.Join(err, removeErr)
		return removeErr == nil
	})
	return err
}

// unlink waits for a segment's readers only where the system cannot remove a file that is in use.
func (tx *Tx) unlink(d droppedSegment) error {
	if d.segment == nil {
		return tx.dir.Remove(d.base)
	}
	beingRead := !d.segment.StartClose()
	if beingRead {
		err := tx.dir.Remove(d.base)
		if err == nil {
			return nil
		}
	}
	tx.Warn("a dropped segment did not close", d.segment.Close())
	return tx.dir.Remove(d.base)
}

// countFiles sets the parts of the budget's usage that a Tx can change.
func (tx *Tx) countFiles(u *budget.Usage) {
	u.Manifest = 3 * tx.manifest.Size // with the longer manifest that will replace this one
	u.Quarantined = tx.quarantine.Space()
	u.Dropped = 0
	for _, d := range tx.dropped {
		u.Dropped += d.space
	}
}

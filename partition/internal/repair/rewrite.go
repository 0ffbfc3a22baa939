package repair

import (
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// An older copy of a .log that compaction or erasure has rewritten is intact, and may have the same
// offsets and times as the new one. Only the size in the seal tells the two apart.

// mayBeRewritten reports whether seg lies where a rewrite may have been.
func (r *offline) mayBeRewritten(seg *segment.Segment) bool {
	c := &r.checkpoint
	if r.trust != current && r.hadCompactionState {
		return seg.Base() < c.Synced.Segment
	}
	return c.Rewrites.Count > 0 && seg.Base() < min(c.GapFreeFrom, c.Synced.Segment)
}

func (r *offline) confirmBySeal(path vfs.Path, offsets snapshot.Range, isSealed bool, size int64) error {
	file, err := path.Stat()
	if err == nil && (!isSealed || file.Size != size) {
		r.report.unknown(path.String(), offsets, "its records are kept, but whether it is an older copy, with records that were since compacted or erased, is unknown")
	}
	return err
}

// removeMergedLogs removes each .log that has come back after it was merged into an earlier one,
// as when a directory is copied over an older copy. Where no truncation has reached, segments only
// ever merge, so the one that covers the other is the newer.
func (r *offline) removeMergedLogs() (err error) {
	c := &r.checkpoint
	if c.Rewrites.Count == 0 || r.truncation != nil {
		return nil
	}
	r.dir.ID = c.ID
	var mergedBelow int64
	for _, base := range r.files.AllBases() {
		if base >= mergedBelow {
			mergedBelow = r.confirmedEnd(base)
			continue
		}
		path := meta.SegmentFile(r.dir, base, segment.Log)
		if err := r.quarantineFile(path, sidefile.Corrupt(path.String(), "compaction has merged it into an earlier segment"), ""); err != nil {
			return err
		}
		if err := r.dir.Remove(base); err != nil {
			return err
		}
	}
	r.files, err = meta.List(r.dir)
	return err
}

// confirmedEnd returns where the sealed segment at base ends, if its .log fits its seal and it was
// never truncated. Otherwise it returns base.
func (r *offline) confirmedEnd(base int64) int64 {
	seg, err := r.dir.Sealed(base)
	if err != nil {
		return base // readSeals deals with it
	}
	file, err := meta.SegmentFile(r.dir, base, segment.Log).Stat()
	c, end := &r.checkpoint, seg.End()
	if err != nil || file.Size != end.Byte || end.Offset > min(c.UnchangedBelow(0), c.Synced.Segment) {
		return base
	}
	return end.Offset
}

// forgetCompaction makes the next compaction read the whole log, because a repair can bring in an
// older copy of a segment, with records that were superseded.
func (r *offline) forgetCompaction() (err error) {
	if err := r.report.Note(verifyCompactionState(r.dir)); err != nil {
		return err
	}
	r.hadCompactionState = r.files.Has(meta.CompactionPath(r.dir).Base())
	return meta.CompactionPath(r.dir).Remove()
}

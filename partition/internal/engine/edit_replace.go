package engine

import (
	"math"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// ReplaceUpload puts entry in place of the one for the same offsets. It rewrites the manifest,
// because adding an entry would also replace all those after it.
func (tx *Tx) ReplaceUpload(entry cold.Entry) error {
	if err := tx.allowGapsBelow(cold.Entries{entry}.GapFreeFrom()); err != nil {
		return err
	}
	old := tx.Snapshot().Uploaded
	entries := slices.Concat(old.Below(entry.Base), cold.Entries{entry}, old.From(entry.Next))
	if err := tx.rewriteManifest(entries); err != nil {
		return err
	}
	if err := tx.syncer.syncDir(); err != nil {
		return err
	}
	tx.tail.publish(func(s *snapshot.Snapshot, _ *budget.Usage) { s.Uploaded = entries })
	return nil
}

// Excise replaces the .log of a finished segment with a copy that lacks the given ranges, which
// must be in order. Their offsets become gaps. The engine does not read the new file: the
// segment can be read again only after the next Open, which builds its indexes.
func (tx *Tx) Excise(seg *segment.Segment, ranges []segment.Damage) error {
	install, err := seg.Excise(ranges)
	if err != nil {
		return err
	}
	if err := tx.syncer.syncDir(); err != nil {
		return err
	}
	if err := tx.allowGapsBelow(ranges[len(ranges)-1].To.Offset); err != nil {
		return err
	}
	if err := install(); err != nil {
		return err
	}
	// No offset has another record now, but a new epoch makes other processes scan again.
	return tx.syncer.commit(func(c *meta.Checkpoint) { c.NextEpoch(math.MaxInt64) })
}

// ReplaceLog renames a synced file over the .log of a finished segment. It must hold the same
// records as the .log did before it was damaged. As after Excise, the segment can be read again
// only after the next Open.
func (tx *Tx) ReplaceLog(seg *segment.Segment, with vfs.Path) error {
	if err := seg.Close(); err != nil {
		return err
	}
	for _, kind := range segfile.Derived { // they may be the files that did not match
		if err := meta.SegmentFile(tx.dir, seg.Base(), segment.FileKind(kind)).Remove(); err != nil {
			return err
		}
	}
	return with.Rename(meta.SegmentFile(tx.dir, seg.Base(), segment.Log))
}

// allowGapsBelow comes before any change that leaves a gap, which a scan would otherwise
// report as lost records.
func (tx *Tx) allowGapsBelow(offset int64) error {
	return tx.syncer.commit(func(c *meta.Checkpoint) { c.GapFreeFrom = max(c.GapFreeFrom, offset) })
}

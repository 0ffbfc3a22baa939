package scan

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// Recovery unlinks each .log that the checkpoint counts as dropped or evicted, because a crash can
// leave those behind. But a truncation or a reset writes such offsets again, so beside an older
// copy of the checkpoint that .log may be the only one with its records.

// firstLocal returns the base offset of the first segment that the checkpoint expects on the disk.
func (r *Result) firstLocal() int64 {
	c := &r.Checkpoint
	switch {
	case r.TruncationPending && c.Start >= c.Synced.Segment: // after a reset, that .log may not exist yet
		return c.Synced.Segment
	case c.Cold.LocalStart > c.Start:
		return c.Cold.LocalStart
	}
	return r.Listing.LogCovering(c.Start)
}

// HasRemovedLog reports whether there is a .log that the checkpoint counts as dropped or evicted.
func (r *Result) HasRemovedLog() (bool, error) {
	first, start := r.firstLocal(), r.Checkpoint.Start
	if hasEarlier := r.Listing.LogAfter(-1, first) < first; hasEarlier || first >= start {
		return hasEarlier, nil
	}
	end, err := r.Dir.LastBatch(first)
	return end.Byte > 0 && end.Offset <= start, ExplainLegacy(err)
}

// CheckRemovedLogs returns damage to the checkpoint if a .log that it counts as dropped or evicted
// was written later.
func (r *Result) CheckRemovedLogs() error {
	first, c := r.firstLocal(), &r.Checkpoint
	if !r.Listing.HasFile(c.Synced.Segment, segment.Log) { // a newer segment may span both it and the start
		first = max(first, min(c.Start, c.Synced.Segment))
	}
	for _, base := range r.Listing.Bases(segment.Log) {
		if base >= first || r.TruncationPending {
			break
		}
		isNewer, err := r.isNewerThanCheckpoint(base)
		if err != nil {
			return err
		}
		if isNewer {
			reason := fmt.Sprintf("it is older than the segment at offset %d, which it counts as removed; restore the current one, or run partition.Repair (seglog repair)", base)
			return sidefile.Corrupt(meta.CheckpointFile(r.Dir).Path.String(), reason)
		}
	}
	return nil
}

func (r *Result) isNewerThanCheckpoint(base int64) (bool, error) {
	var upload cold.Entry
	uploads := r.Uploaded.From(base)
	wasEvicted := len(uploads) > 0 && uploads[0].Base <= base && base < r.Checkpoint.Cold.LocalStart
	if wasEvicted {
		upload = uploads[0]
	}
	seg, err := r.Dir.Sealed(base)
	if err == nil {
		seal := seg.Info()
		differs := seal.Base != upload.Base || seal.Next != upload.Next || seal.Size != upload.Size || seal.MaxTime != upload.MaxTime
		return seal.WrittenAt > r.Checkpoint.LastWrite || wasEvicted && differs && seal.WrittenAt >= upload.WrittenAt, nil
	}
	if !errors.Is(err, log.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	// The download of a truncation that was never committed has another size too, but no index.
	file, err := meta.SegmentFile(r.Dir, base, segment.Log).Stat()
	if errors.Is(err, fs.ErrNotExist) { // a writer has just unlinked it
		return false, nil
	}
	return wasEvicted && file.Size != upload.Size && r.Listing.HasFile(base, segment.TimeIndex), err
}

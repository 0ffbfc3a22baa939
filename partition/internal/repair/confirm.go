package repair

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// A CRC shows that a batch is intact, but not that a .log is complete, nor that it is the one
// written after the last truncation. This file looks for other files that show both.

// readSeals reads the valid seals. It removes one that is older than its .log, since a scan
// would take the records that the seal does not know for damage.
func (r *offline) readSeals() error {
	r.dir.ID, r.seals, r.outdated = r.checkpoint.ID, map[int64]segment.Info{}, map[int64]segment.Info{}
	for _, base := range r.files.Bases(segment.Seal) {
		seg, err := r.dir.Sealed(base)
		if errors.Is(err, log.ErrCorrupt) {
			continue
		} else if err != nil {
			return err
		}
		isOutdated, err := r.isOutdated(seg.Info())
		if err != nil {
			return err
		}
		if isOutdated {
			r.outdated[base] = seg.Info()
		} else {
			r.seals[base] = seg.Info()
		}
	}
	for _, base := range slices.Sorted(maps.Keys(r.outdated)) {
		path := meta.SegmentFile(r.dir, base, segment.Seal)
		if err := r.quarantineFile(path, sidefile.Corrupt(path.String(), "it describes another .log"), ""); err != nil {
			return err
		}
		if err := path.Remove(); err != nil {
			return err
		}
	}
	return nil
}

// isOutdated reports whether a seal disagrees with a .log that has a better claim: one that
// ends with a valid batch, either where the next segment starts or beyond the seal's end.
func (r *offline) isOutdated(seal segment.Info) (bool, error) {
	if !r.files.HasFile(seal.Base, segment.Log) || r.truncation != nil {
		return false, nil
	}
	next := r.files.LogAfter(seal.Base, math.MaxInt64)
	info, err := meta.SegmentFile(r.dir, seal.Base, segment.Log).Stat()
	if err != nil || info.Size == seal.Size && seal.Next <= next {
		return false, err
	}
	end, err := r.dir.LastBatch(seal.Base)
	if err != nil {
		return false, scan.ExplainLegacy(err)
	}
	isActive := r.checkpoint.Synced == meta.Position{Segment: seal.Base, Position: end} && next == math.MaxInt64 && r.checkpoint.Epoch > 0
	return isActive || end.Byte == info.Size && (end.Offset == next || end.Offset > seal.Next), nil
}

// confirmSegments scans the directory under the new checkpoint, and reports the ranges that no
// file confirms. missingTail means that the segment of the synced position has no .log.
func (r *offline) confirmSegments(ctx context.Context) (missingTail bool, err error) {
	if r.files, err = meta.List(r.dir); err != nil {
		return false, err
	}
	found := &scan.Result{Dir: r.dir, Listing: r.files, Stored: r.checkpoint, Checkpoint: r.checkpoint}
	if r.truncation != nil {
		found.TruncationPending, found.Patch = true, r.truncation.Patch
	}
	found.ConfigureDir(r.opts.Engine.Settings.Current())
	defer func() { err = errors.Join(err, snapshot.CloseSegments(found.Segments(), nil)) }()
	err = found.FindSegments(scan.Earlier{})
	if errors.Is(err, log.ErrCorrupt) && r.trust == behind {
		return false, fmt.Errorf("%w; the checkpoint is an older copy, so remove %s and repair again", err, sidefile.CheckpointName)
	} else if err != nil {
		return false, err
	}
	why, err := r.whyEndIsUnknown(found)
	if err != nil {
		return false, err
	}
	if why == "" {
		active, err := found.Active().Verify(ctx)
		if err != nil {
			return false, err
		}
		r.digestsDiffer = active.Stale != nil
	}
	for _, seg := range found.Segments() {
		if found.IsMissing(seg) {
			continue
		}
		if err := r.confirmNoOverlap(seg, found.End()); err != nil {
			return false, err
		}
		if err := r.confirmLog(seg, seg == found.Active() && why == ""); err != nil {
			return false, err
		}
	}
	if why != "" {
		r.endIsUnknown(found.End(), why)
	}
	if r.trust == behind && r.truncation == nil {
		hidden := snapshot.Range{From: r.files.LogAfter(-1, r.checkpoint.Start), To: r.checkpoint.Start}
		r.report.unknown(meta.CheckpointFile(r.dir).Path.String(), hidden, "they stay deleted, but whether a reset had written them again is unknown")
	}
	if r.trust == lost {
		if r.checkpoint.NoTransactionsFrom, err = r.findNoTransactionsFrom(ctx, found); err != nil {
			return false, err
		}
	}
	tail := found.Tail[0]
	if found.IsMissing(tail) && found.End() == tail.Base() { // the online phase will find no offset missing
		r.report.noteAll(tail.Damage())
	}
	return found.IsMissing(tail), nil
}

// findNoTransactionsFrom uses the remote manifest's value, unless a broker may have added
// transactions since that was published.
func (r *offline) findNoTransactionsFrom(ctx context.Context, found *scan.Result) (int64, error) {
	if r.remote == nil {
		return found.End(), nil
	}
	for _, seg := range found.Segments() {
		if seg.End().Offset <= r.remote.End() {
			continue
		}
		findings, err := seg.Verify(ctx)
		if err != nil || len(findings.Transactional) > 0 || len(findings.Damage) > 0 {
			return found.End(), err
		}
	}
	return min(r.remote.NoTransactionsFrom, found.End()), nil
}

// whyEndIsUnknown returns "" if the checkpoint ends where every other file does.
func (r *offline) whyEndIsUnknown(found *scan.Result) (string, error) {
	active, bases := found.Active(), r.files.AllBases()
	switch {
	case r.trust == lost:
		return "the checkpoint is lost", nil
	case r.trust == behind:
		return "the checkpoint is behind the other files, as after a crash or if it is an older copy", nil
	case found.IsMissing(active) || bases[len(bases)-1] > active.Base():
		return "the last segment is missing", nil
	case r.cursorsEnd > found.End():
		return "a cursor is beyond it", nil
	}
	path := meta.SegmentFile(r.dir, active.Base(), segment.Log)
	file, err := log.Open(path.Ref())
	if err != nil {
		return "", err
	}
	defer file.Close()
	dataEnd, err := file.DataEnd(active.End().Byte)
	if err != nil || dataEnd > active.End().Byte {
		return "the last segment ends with bytes that are no batch", err
	}
	stat, err := path.Stat()
	if err != nil {
		return "", err
	}
	if r.lostSlot && stat.Size > active.End().Byte { // after a Close, the slots agree and the file is trimmed
		return "the checkpoint has lost a slot, and the log was not closed", nil
	}
	if stat.Size != active.End().Byte && active.Damage() != nil {
		if _, _, err := active.Get(nil, found.End()-1); err != nil {
			return "the last segment is damaged at its end, and the checkpoint may be behind it", nil
		}
	}
	last, entries, err := r.lastTimeEntry(active.Base())
	if entries > r.checkpoint.IndexDigests.Times.Entries && last.LastOffset >= found.End() {
		return "the time index has a later record", err
	}
	return "", err
}

// confirmNoOverlap reports the offsets that both seg and a later .log have. One of the two dates
// from before a truncation or a rewrite. Otherwise, beside a current checkpoint, it is only damage to a batch's offset.
func (r *offline) confirmNoOverlap(seg *segment.Segment, end int64) error {
	if r.trust == current && !r.digestsDiffer && !r.mayBeRewritten(seg) || seg.Damage() == nil {
		return nil
	}
	last, err := r.dir.LastBatch(seg.Base())
	if err != nil {
		return scan.ExplainLegacy(err)
	}
	if last.Offset > seg.End().Offset {
		offsets := snapshot.Range{From: seg.End().Offset, To: max(end, last.Offset)}
		r.report.unknown(meta.SegmentFile(r.dir, seg.Base(), segment.Log).String(), offsets, "a later .log has some of its offsets, and which is the older copy is unknown")
	}
	return nil
}

// confirmLog reports the part of a .log that may lack records, or have those that a truncation
// removed. endsAtCheckpoint means that it is the active one, and the checkpoint describes it.
func (r *offline) confirmLog(seg *segment.Segment, endsAtCheckpoint bool) error {
	info, path := seg.Info(), meta.SegmentFile(r.dir, seg.Base(), segment.Log)
	offsets := snapshot.Range{From: max(info.Base, r.checkpoint.Start), To: info.Next}
	seal, isSealed := r.seals[info.Base]
	isSealed = isSealed && seal.Next == info.Next
	if info.Gaps && !isSealed && !endsAtCheckpoint && seg.Damage() == nil {
		r.report.unknown(path.String(), offsets, "it has gaps and no seal, so whether records are missing from it is unknown")
		return nil
	}

	if r.mayBeRewritten(seg) && !endsAtCheckpoint {
		return r.confirmBySeal(path, offsets, isSealed, seal.Size)
	}
	if knowsEveryTruncation := r.trust == current && (endsAtCheckpoint || !r.digestsDiffer); knowsEveryTruncation {
		offsets.From = max(offsets.From, r.checkpoint.UnchangedBelow(0))
	}
	if offsets.From >= offsets.To || r.truncation != nil {
		return nil // no truncation has reached this segment
	}
	last, _, err := r.lastTimeEntry(info.Base)
	if err != nil {
		return err
	}
	file, err := path.Stat()
	if err != nil {
		return err
	}
	other := cmp.Or(r.outdated[info.Base], seal) // where it is not this .log's seal, it is the other copy's
	indexFitsBoth := other.Size > 0 && other.MaxTime == info.MaxTime
	confirmed := last.Time == info.MaxTime && seg.Damage() == nil && !indexFitsBoth
	if isSealed {
		confirmed = file.Size == info.Size && last.Time <= info.MaxTime
	} else if endsAtCheckpoint { // a writer that was killed has not completed the time index
		confirmed = !r.digestsDiffer && last.Time <= info.MaxTime
	}
	if !confirmed {
		r.report.unknown(path.String(), offsets, unconfirmedReason)
	}
	return nil
}

const unconfirmedReason = "its records are kept, but whether it is an older copy, from before a truncation, is unknown"

// lastTimeEntry returns the last entry in a segment's .timeindex, and the number of entries. No
// digest vouches for them.
func (r *offline) lastTimeEntry(base int64) (last index.Peak, entries int64, err error) {
	data, err := meta.SegmentFile(r.dir, base, segment.TimeIndex).ReadFile()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return index.NoPeak, 0, err
	}
	for entries = int64(len(data) / index.TimeEntrySize); entries > 0; entries-- {
		entry := data[(entries-1)*index.TimeEntrySize:][:index.TimeEntrySize]
		if slices.Max(entry) > 0 { // Kafka preallocates zeros
			return index.Peak{Time: int64(binary.BigEndian.Uint64(entry)), LastOffset: base + int64(binary.BigEndian.Uint32(entry[8:]))}, entries, nil
		}
	}
	return index.NoPeak, 0, nil
}

package scan

import (
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Earlier is what a watcher knows from its previous scan. A writer passes the zero value.
type Earlier struct {
	// Sealed has segments to reuse as they are, by base offset.
	Sealed map[int64]*segment.Segment
	// Snapshot is what readers see now.
	Snapshot *snapshot.Snapshot
}

// FindSegments completes the result with the segments of both tiers. Also after an error,
// the caller must close the segments that the result holds.
func (r *Result) FindSegments(earlier Earlier) (err error) {
	c := &r.Checkpoint
	if r.Manifest, r.Uploaded, err = meta.ReadManifest(r.Dir, c); err != nil {
		return err
	}
	if err := r.CheckRemovedLogs(); err != nil {
		return err
	}
	if err := r.findSealed(earlier.Sealed); err != nil {
		return err
	}
	if err := r.findTail(earlier.Snapshot); err != nil {
		return err
	}
	if r.hasUnknownTransactions(r.Segments()) {
		c.NoTransactionsFrom = r.End()
	}
	if r.NotAdopted {
		return r.completeInferred()
	}
	return nil
}

// hasUnknownTransactions is true if a broker has used the directory since it was adopted, and
// has added transactions.
func (r *Result) hasUnknownTransactions(segments []*segment.Segment) bool {
	return slices.ContainsFunc(segments, func(seg *segment.Segment) bool { return seg.TransactionEnd() > r.Checkpoint.NoTransactionsFrom })
}

func (r *Result) findSealed(reuse map[int64]*segment.Segment) error {
	c := &r.Checkpoint
	first := r.firstLocal()
	seals, err := r.readSeals(first, reuse)
	if err != nil {
		return err
	}
	// A listing made while a writer rolls can show a seal and miss the next segment's .log.
	if r.Dir.ReadOnly && len(seals) > 0 && c.Synced.Segment != r.Stored.Synced.Segment {
		if err := r.list(); err != nil {
			return err
		}
	}
	var writtenAt int64
	for base := first; base < c.Synced.Segment; {
		seg, next := seals[base], r.nextBase(base, seals)
		switch {
		case !r.Listing.HasFile(base, segment.Log):
			seg = r.Dir.Missing(base, next)
		case seg != nil && seg.End().Offset <= next:
		case reuse[base] != nil && reuse[base].End().Offset == next:
			seg = reuse[base]
		default:
			if seg != nil && c.Rewrites.Count > 0 {
				r.overlap = sidefile.Corrupt(r.Dir.File(next, segment.Log), "the seal of an earlier segment covers its offsets")
			}
			if seg, err = r.Dir.Rebuild(base, next, c.GapFreeFrom, c.LastWrite); err != nil {
				return err
			}
		}
		writtenAt = orderWriteTime(seg, writtenAt)
		base = seg.End().Offset
		if base > c.Start {
			r.Sealed = append(r.Sealed, seg)
		} else {
			base = min(c.Start, c.Synced.Segment) // the segment was dropped, and a crash interrupted the unlinking
		}
	}
	return nil
}

// orderWriteTime dates a segment no earlier than latest, the last write to those before it, and
// returns the new latest. A rebuilt segment has only its file's time, which may be anything.
// One that was written with the clock behind keeps its own reading.
func orderWriteTime(seg *segment.Segment, latest int64) int64 {
	if info := seg.Info(); !info.ClockBehind {
		latest = max(latest, info.WrittenAt)
		seg.Touch(latest, false)
	}
	return latest
}

// nextBase returns the highest offset at which the segment at base can end. That is usually
// the base of the next .log. But if this segment lacks its .log or its seal, the next one
// may be missing too, so the manifest and the later seals are also consulted.
func (r *Result) nextBase(base int64, seals map[int64]*segment.Segment) int64 {
	next := r.Listing.LogAfter(base, r.Checkpoint.Synced.Segment)
	if seals[base] != nil && r.Listing.HasFile(base, segment.Log) {
		return next
	}
	if entries := r.Uploaded.From(base); len(entries) > 0 {
		next = min(next, entries[0].Next)
	}
	bases := r.Listing.Bases(segment.Seal)
	for i, _ := slices.BinarySearch(bases, base+1); i < len(bases) && bases[i] < next; i++ {
		if seals[bases[i]] != nil {
			return bases[i]
		}
	}
	return next
}

// readSeals returns the segments from first on that have a valid seal, by base offset, and
// moves the synced position past them.
func (r *Result) readSeals(first int64, reuse map[int64]*segment.Segment) (map[int64]*segment.Segment, error) {
	c := &r.Checkpoint
	seals := map[int64]*segment.Segment{}
	for _, base := range r.Listing.Bases(segment.Seal) {
		truncated := r.TruncationPending && base >= c.Synced.Segment
		if base < first || truncated {
			continue
		}
		var err error
		seg := reuse[base]
		if seg == nil {
			seg, err = r.Dir.Sealed(base)
		}
		switch {
		case errors.Is(err, log.ErrCorrupt) && base < r.Stored.Synced.Segment && !r.IsBeingRewritten(base):
			r.BadSeals = append(r.BadSeals, err)
		case errors.Is(err, log.ErrCorrupt), errors.Is(err, fs.ErrNotExist): // a writer is writing or removing it
		case err != nil:
			return nil, err
		default:
			seals[base] = seg
			r.passSeal(seg)
		}
	}
	return seals, nil
}

// passSeal moves the synced position past a segment that has a valid seal.
func (r *Result) passSeal(seg *segment.Segment) {
	if c, next := &r.Checkpoint, seg.End().Offset; next > c.Synced.Segment {
		c.Synced = meta.SegmentStart(next)
		c.IndexDigests, c.FirstAppend, c.ClockBehind = segment.Vouch{}, log.NoTime, false
		c.LastWrite = max(c.LastWrite, seg.Info().WrittenAt)
	}
}

// findTail scans the segment of the synced position, and goes on above that position for
// as long as the batches are whole and their offsets consecutive.
func (r *Result) findTail(published *snapshot.Snapshot) error {
	c := &r.Checkpoint
	seg, err := r.Dir.Scan(c.Synced.Segment, segment.Known{Synced: c.Synced.Position, Vouch: c.IndexDigests, DenseFrom: c.GapFreeFrom, Patch: r.Patch})
	if errors.Is(err, log.ErrCorrupt) {
		r.Tail = append(r.Tail, r.Dir.Missing(c.Synced.Segment, c.Synced.Offset))
		return nil
	} else if err != nil {
		return err
	}
	seg.Touch(c.LastWrite, c.ClockBehind)
	r.Tail = append(r.Tail, seg)
	stop, err := StopsAtSynced(r.Dir, c)
	// While no writer ran, this reader may have returned records above the synced position.
	// If so keep scanning, so that the end does not move back before the new writer's
	// first checkpoint.
	if published != nil && published.Epoch.Number == c.Epoch && published.End() > c.Synced.Offset {
		stop = false
	}
	if stop || r.TruncationPending || err != nil {
		return err
	}
	for {
		hasNext, err := Extend(r.Dir, seg)
		if !hasNext {
			return err
		}
		next := seg.End().Offset
		if seg, err = r.Dir.Scan(next, segment.Known{Synced: log.Position{Offset: next}}); err != nil {
			return err
		}
		seg.Touch(c.LastWrite, false)
		r.Tail = append(r.Tail, seg)
	}
}

// StopsAtSynced reports whether a read-only partition must ignore the records above the
// synced position. It must while a writer that syncs every append is running, because that
// writer has not acknowledged them.
func StopsAtSynced(dir *segment.Dir, c *meta.Checkpoint) (bool, error) {
	if !dir.ReadOnly || !c.SyncsEveryAppend {
		return false, nil
	}
	return meta.HasWriter(dir)
}

// Extend reads the new batches of a scanned segment, and reports whether another segment
// starts where they end.
func Extend(dir *segment.Dir, seg *segment.Segment) (hasNext bool, err error) {
	err = seg.Extend(math.MaxInt64)
	if err != nil || seg.End().Offset == seg.Base() {
		return false, err
	}
	return meta.SegmentFile(dir, seg.End().Offset, segment.Log).Exists()
}

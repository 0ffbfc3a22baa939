package scan

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

var errNeedsFullScan = errors.New("the log has changed in more than its two ends")

// Continue returns what a new scan would, if the writer has only appended, rolled and dropped
// segments since r. It lists nothing, and reads only the files from r's synced segment on, so
// the result has r's Listing. After an error, only a full scan can tell what the directory holds.
//
// The result shares r's sealed segments. unused is the segments of r that it does not hold.
func (r *Result) Continue(published *snapshot.Snapshot) (next *Result, unused []*segment.Segment, err error) {
	stored, settled, err := meta.ReadCheckpoint(r.Dir)
	if err != nil {
		return nil, nil, err
	}
	truncation, err := meta.ReadTruncation(r.Dir, &stored)
	if err != nil {
		return nil, nil, err
	}
	old := &r.Stored
	sameHistory := stored.ID == old.ID && stored.Epoch == old.Epoch && stored.Cold == old.Cold
	isRewritten := stored.Rewrites != old.Rewrites || stored.Rewrites.IsPending()
	movedOn := stored.Start >= old.Start && stored.Synced.Offset >= old.Synced.Offset
	if !sameHistory || isRewritten || !movedOn || truncation != nil || r.TruncationPending || r.NotAdopted {
		return nil, nil, errNeedsFullScan
	}
	next = &Result{
		Dir: r.Dir, Listing: r.Listing, Stored: stored, Checkpoint: stored, Settled: settled, Generation: r.Generation,
		Manifest: r.Manifest, Uploaded: r.Uploaded.From(stored.Start),
	}
	if err := next.findSegmentsAfter(r, published); err != nil {
		return nil, nil, errors.Join(err, snapshot.CloseSegments(next.Segments(), nil))
	}
	sealed, dropped := slices.Concat(r.Sealed, next.Sealed), 0
	for dropped < len(sealed) && sealed[dropped].End().Offset <= stored.Start {
		dropped++
	}
	next.Sealed = sealed[dropped:]
	next.Checkpoint.NoTransactionsFrom = max(stored.NoTransactionsFrom, r.Checkpoint.NoTransactionsFrom)
	return next, slices.Concat(sealed[:dropped], r.Tail), nil
}

// findSegmentsAfter follows the seals from the synced segment of an earlier scan, and then
// finds the tail.
func (r *Result) findSegmentsAfter(earlier *Result, published *snapshot.Snapshot) error {
	base := earlier.Checkpoint.Synced.Segment
	var writtenAt int64
	if n := len(earlier.Sealed); n > 0 {
		writtenAt = earlier.Sealed[n-1].Info().WrittenAt
	}
	for {
		seg, err := r.Dir.Sealed(base)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		r.passSeal(seg)
		writtenAt = orderWriteTime(seg, writtenAt)
		r.Sealed, base = append(r.Sealed, seg), seg.End().Offset
	}
	if base != r.Checkpoint.Synced.Segment {
		return errNeedsFullScan
	}
	if err := r.findTail(published); err != nil {
		return err
	}
	if r.hasUnknownTransactions(r.Tail) || r.Tail[0].Damage() != nil {
		return errNeedsFullScan
	}
	return nil
}

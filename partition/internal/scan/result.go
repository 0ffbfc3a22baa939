package scan

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Result is what a directory holds. SideFiles begins one, and FindSegments completes it.
type Result struct {
	Dir     *segment.Dir
	Listing meta.Listing
	// Stored is the checkpoint as it was read, and Settled whether both slots hold it.
	Stored  meta.Checkpoint
	Settled bool
	// Checkpoint is Stored, brought up to date by the truncation record and the seals.
	Checkpoint meta.Checkpoint
	// Generation is that of Stored.Rewrites, from before the listing.
	Generation uint64
	// NotAdopted means that the directory has no checkpoint, because Kafka wrote it or it
	// is new. Checkpoint is then inferred from the files.
	NotAdopted bool
	// TruncationPending means that a truncation is committed but not finished. Patch is
	// from its record.
	TruncationPending bool
	Patch             []byte

	Sealed   []*segment.Segment // the segments before that of the synced position
	Tail     []*segment.Segment // that segment, and those after it
	BadSeals []error
	// overlap is a .log that may have come back after it was merged into an earlier one. A writer
	// would seal it, and so hide that.
	overlap error

	Manifest cold.Manifest
	Uploaded cold.Entries
}

// SideFiles reads the checkpoint, the listing and the truncation record of dir. now is the
// clock, in milliseconds.
func SideFiles(dir *segment.Dir, now func() int64) (*Result, error) {
	// The checkpoint is read first, so that the listing has every file that it refers to.
	stored, settled, err := meta.ReadCheckpoint(dir)
	r := &Result{Dir: dir, NotAdopted: errors.Is(err, fs.ErrNotExist)}
	if err != nil && !r.NotAdopted {
		return nil, err
	}
	r.Stored = stored
	if r.Generation, err = stored.Rewrites.Generation(dir); err != nil {
		return nil, err
	}
	if err := r.list(); err != nil {
		return nil, err
	}
	switch {
	case r.NotAdopted && r.Listing.Adopted():
		path := meta.CheckpointFile(dir).Path
		if exists, _ := path.Exists(); exists { // a writer created it just now
			return SideFiles(dir, now)
		}
		return nil, sidefile.Corrupt(path.String(), "it is missing, although seglog's other files are here")
	case r.NotAdopted:
		r.Checkpoint, err = InferCheckpoint(dir, r.Listing, now())
		return r, err
	}
	r.Checkpoint, r.Settled = stored, settled
	truncation, err := meta.ReadTruncation(dir, &stored)
	if truncation != nil {
		r.Checkpoint, r.Patch, r.TruncationPending = truncation.Checkpoint, truncation.Patch, true
	}
	return r, err
}

// list sets r.Listing, without the segments that a pending rewrite has already replaced.
func (r *Result) list() error {
	l, err := meta.List(r.Dir)
	if err != nil {
		return err
	}
	replaced, err := r.Stored.Rewrites.Pending.Replaced(l)
	r.Listing = l.Without(replaced)
	return err
}

// ConfigureDir gives r.Dir the partition's identity and index interval. It must be called
// before the first FindSegments on that Dir.
func (r *Result) ConfigureDir(c *meta.Config) {
	r.Dir.ID, r.Dir.IndexInterval = r.Checkpoint.ID, c.Limits.IndexInterval
}

// Segments returns Sealed and Tail together.
func (r *Result) Segments() []*segment.Segment { return slices.Concat(r.Sealed, r.Tail) }

// Active returns the last segment.
func (r *Result) Active() *segment.Segment { return r.Tail[len(r.Tail)-1] }

// End is one past the last offset of the log.
func (r *Result) End() int64 { return r.Active().End().Offset }

// IsMissing reports whether a segment's .log is missing.
func (r *Result) IsMissing(seg *segment.Segment) bool {
	return !r.Listing.HasFile(seg.Base(), segment.Log)
}

// IsBeingRewritten reports whether a pending rewrite may be replacing the indexes and the seal of
// the segment at base.
func (r *Result) IsBeingRewritten(base int64) bool {
	return r.Stored.Rewrites.IsPending() && r.Stored.Rewrites.Pending.Base == base
}

// RefuseDamage returns the damage that a writer must not open a log with, because appending
// would hide it. Damage inside a sealed segment is allowed: it stays for reads to report.
func (r *Result) RefuseDamage() error {
	if r.overlap != nil {
		return fmt.Errorf("%w; run partition.Repair (seglog repair)", r.overlap)
	}
	for i, seg := range r.Segments() {
		allowed := i < len(r.Sealed) && !r.NotAdopted && !r.IsMissing(seg)
		if seg.Damage() != nil && !allowed {
			return fmt.Errorf("%w; open read-only to reach the rest, then restore it or run partition.Repair (seglog repair)", seg.Damage())
		}
	}
	if r.NotAdopted {
		return r.CheckRecoveryPoint()
	}
	return nil
}

// Publish makes the result the latest snapshot, which then owns its segments.
func (r *Result) Publish(current *snapshot.Current) {
	c := &r.Checkpoint
	current.Replace(r.Active().Info(), c.Synced.Offset, c.LastWrite, func(s *snapshot.Snapshot) {
		s.ID, s.Segments, s.Start = r.Dir.ID, r.Segments(), c.Start
		s.TruncationPending = r.TruncationPending && r.Dir.ReadOnly
		s.Uploaded, s.Prefix, s.HasManifest = r.Uploaded, r.Manifest.Prefix, c.Cold.HasManifest()
		s.Published = c.Cold.Published
		if r.Dir.ReadOnly || s.Epoch == nil { // after Open, a writer counts its own rewrites
			s.Rewrites = r.Generation
		}
		switch {
		case s.Epoch == nil:
			s.Epoch = s.Epoch.Next(c.Epoch, 0, r.End())
		case s.Epoch.Number != c.Epoch:
			s.Epoch = s.Epoch.Next(c.Epoch, c.UnchangedBelow(s.Epoch.Number), r.End())
		case r.End() < s.End():
			// Readers saw unsynced records that the writer's recovery has since removed.
			s.Epoch = s.Epoch.Next(c.Epoch, r.End(), r.End())
		}
	})
}

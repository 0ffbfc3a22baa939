package meta

import (
	"slices"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// Compaction and erasure rewrite sealed segments. A rewrite replaces one or more consecutive
// segments with one that covers the same offsets. Its new .log waits under the name RewriteCopy
// while the checkpoint records the rewrite as pending, and is then renamed over the first old one.

// RewriteCopy is the suffix of a new .log that is not in place yet.
const RewriteCopy segment.FileKind = ".rewrite" + vfs.TempSuffix

// Rewrites is what the checkpoint knows of them. It is zero if there has never been one.
type Rewrites struct {
	Count   uint64 // grows when a rewrite becomes pending, and again when it ends
	Pending Rewrite
}

// Rewrite describes a new segment. The zero value is no rewrite.
type Rewrite struct {
	Base int64
	// End is the size of the new .log, and the base offset of the next segment.
	End log.Position
	// Nonce is that of the new segment's object, or 0 if the old segments were not uploaded.
	Nonce uint64
}

func (r Rewrite) isValid() bool { return r == Rewrite{} || 0 <= r.Base && r.Base < r.End.Offset }

// IsPending reports whether a rewrite has begun and not ended.
func (r *Rewrites) IsPending() bool { return r.Pending != Rewrite{} }

// Set records the beginning of a rewrite or, given the zero Rewrite, its end.
func (r *Rewrites) Set(pending Rewrite) { r.Count, r.Pending = r.Count+1, pending }

// Generation returns a number that changes whenever a rewrite replaces a .log of dir. Count alone
// would not do for a reader in another process, because the rename comes between two checkpoints.
func (r *Rewrites) Generation(dir *segment.Dir) (uint64, error) {
	if !r.IsPending() {
		return 2 * r.Count, nil
	}
	waiting, err := SegmentFile(dir, r.Pending.Base, RewriteCopy).Exists()
	if waiting {
		return 2 * r.Count, err
	}
	return 2*r.Count + 1, err
}

// Replaced returns the base offsets of the segments in l that the rewrite has merged into the
// one before them. Only the new .log, whole and in place, counts as proof of that.
func (r Rewrite) Replaced(l Listing) ([]int64, error) {
	covered := slices.DeleteFunc(l.AllBases(), func(base int64) bool { return base <= r.Base || base >= r.End.Offset })
	if len(covered) == 0 || !l.HasFile(r.Base, segment.Log) {
		return nil, nil
	}
	end, err := l.dir.LastBatch(r.Base)
	if end != r.End {
		return nil, err
	}
	return covered, err
}

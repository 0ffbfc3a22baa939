package snapshot

import (
	"errors"
	"sort"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/segment"
)

// Snapshot is the segments of a log, in both tiers, at one time.
type Snapshot struct {
	ID       [16]byte           // the partition's identity
	Segments []*segment.Segment // the local ones, oldest first and consecutive; the last is active
	Start    int64              // the lowest readable offset, which may lie inside a segment
	Epoch    *Epoch
	// Rewrites changes whenever compaction or erasure replaces a segment. Records may then be
	// gone, but those that stay keep their offsets, so the epoch goes on. It never goes down, even
	// across a restart, since the key index stores it.
	Rewrites uint64
	// TruncationPending means that a writer in another process has committed a truncation,
	// and has not finished changing the files.
	TruncationPending bool
	Closed            bool

	// Uploaded is the segments in the store. They run from Start at least up to the first
	// local segment.
	Uploaded    cold.Entries
	Published   int64 // a remote manifest lists the segments below this offset
	Prefix      cold.Prefix
	HasManifest bool // the partition has used a store, whether or not it has one now

	// These count from Open.
	Rolls, DroppedSegments, DroppedBytes int64

	summary *summaryCache
}

// Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// End is one past the last offset that readers may see: Kafka's high watermark.
func (s *Snapshot) End() int64 { return s.Epoch.end.Load() }

// Active returns the last segment.
func (s *Snapshot) Active() *segment.Segment { return s.Segments[len(s.Segments)-1] }

// Find returns the index of the local segment that covers an offset, or 0 if the offset is
// below all of them.
func (s *Snapshot) Find(offset int64) int {
	return max(0, sort.Search(len(s.Segments), func(i int) bool { return s.Segments[i].Base() > offset })-1)
}

// OutOfRange returns the error for an offset that the log does not hold.
func (s *Snapshot) OutOfRange(offset int64) error {
	return &errs.RangeError{Offset: offset, StartOffset: s.Start, EndOffset: s.End()}
}

// LocalBase is the base offset of the first local segment.
func (s *Snapshot) LocalBase() int64 { return s.Segments[0].Base() }

// LocalStart is the lowest offset that can be read without the store.
func (s *Snapshot) LocalStart() int64 { return max(s.Start, s.LocalBase()) }

// UploadedEnd is the lowest offset of the log that is not in the store.
func (s *Snapshot) UploadedEnd() int64 { return s.Uploaded.End(s.Start) }

// Evicted returns the segments that only the store has. They come before s.Segments.
func (s *Snapshot) Evicted() cold.Entries { return s.Uploaded.Below(s.LocalBase()) }

// EvictedFrom returns the evicted segment that covers an offset and the evicted segments
// after it, or none if the offset is local.
func (s *Snapshot) EvictedFrom(offset int64) cold.Entries {
	if offset >= s.LocalBase() {
		return nil
	}
	return s.Evicted().From(offset)
}

// FirstBase is the base offset of the oldest segment in either tier.
func (s *Snapshot) FirstBase() int64 {
	if evicted := s.Evicted(); len(evicted) > 0 {
		return evicted[0].Base
	}
	return s.LocalBase()
}

// Contains reports whether a local segment of an earlier snapshot is still part of the log.
func (s *Snapshot) Contains(seg *segment.Segment) bool {
	return s.Segments[s.Find(seg.Base())] == seg && seg.End().Offset > s.Start
}

// Info describes a segment of either tier. The oldest is number 0.
func (s *Snapshot) Info(i int) segment.Info {
	evicted := s.Evicted()
	if i < len(evicted) {
		return evicted[i].Info
	}
	return s.Segments[i-len(evicted)].Info()
}

// Infos yields the segments of both tiers, oldest first.
func (s *Snapshot) Infos(yield func(segment.Info) bool) {
	for _, e := range s.Evicted() {
		if !yield(e.Info) {
			return
		}
	}
	for _, seg := range s.Segments {
		if !yield(seg.Info()) {
			return
		}
	}
}

// StartClosing starts to close each of segments that is not also in keep, and returns those.
func StartClosing(segments, keep []*segment.Segment) (closing []*segment.Segment) {
	kept := make(map[*segment.Segment]bool, len(keep))
	for _, seg := range keep {
		kept[seg] = true
	}
	for _, seg := range segments {
		if !kept[seg] {
			seg.StartClose()
			closing = append(closing, seg)
		}
	}
	return closing
}

// CloseSegments is StartClosing, and then waits for the readers, a second at most in all.
func CloseSegments(segments, keep []*segment.Segment) (err error) {
	for _, seg := range StartClosing(segments, keep) {
		err = errors.Join(err, seg.Close())
	}
	return err
}

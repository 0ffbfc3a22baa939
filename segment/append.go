package segment

import (
	"errors"
	"math"
	"os"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/log"
)

// Limits bound a segment that takes appends.
type Limits struct {
	Bytes         int64 // segment.bytes
	IndexBytes    int64 // segment.index.bytes
	IndexInterval int64 // index.interval.bytes
}

// Create makes an empty, active segment. firstStep is the first preallocation step: the Pace of
// the previous segment if that one filled up, or else 0. If Create fails, it leaves no .log.
// If it succeeds, the caller syncs the directory.
func (d *Dir) Create(base, firstStep int64) (*Segment, error) {
	s := d.newSegment(base)
	err := cache.withDescriptors(func() (err error) {
		for _, kind := range segfile.Indexes {
			f, err := s.file(FileKind(kind)).Open(os.O_RDWR | os.O_CREATE)
			if err != nil {
				return err
			}
			if err := f.Close(); err != nil {
				return err
			}
		}
		s.writer, err = log.Create(s.file(Log).Ref(), d.Mode, firstStep)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, d.removeDerived(base))
	}
	s.files = s.newFiles(&s.writer.File)
	s.indexer = newIndexer(s.files, base)
	return s, nil
}

// Fits reports whether an append stays within limits. The append has the given number of
// batches, bytes in total, and offsets up to but not including next. An empty segment
// accepts a single batch of any size.
func (s *Segment) Fits(batches int, bytes, next int64, limits *Limits) bool {
	size := s.size.Load()
	if next-1-s.base > math.MaxInt32 {
		return false
	}
	if size == 0 && batches == 1 {
		return true
	}
	// The time index needs room for one more entry, which Trim adds.
	return size+bytes <= limits.Bytes &&
		(s.indexer.offsets.Len()+int64(batches))*index.OffsetEntrySize <= limits.IndexBytes &&
		(s.indexer.times.Len()+int64(batches)+1)*index.TimeEntrySize <= limits.IndexBytes
}

// Append writes complete batches, whose offsets the caller has set to follow End. It
// preallocates no space past byte position room. If it fails it wrote nothing, unless the
// error is log.ErrUnknownOutcome.
func (s *Segment) Append(batches []byte, limits *Limits, room int64) error {
	err := s.writer.Append(batches, min(limits.Bytes, room))
	if reserved := s.writer.Reserved(); reserved != s.reserved.Load() {
		s.reserved.Store(reserved)
	}
	if err != nil {
		return err
	}
	for at := s.size.Load(); len(batches) > 0; {
		var b log.Batch
		b, batches = log.First(batches)
		s.indexer.add(b, at, limits.IndexInterval)
		at += int64(len(b))
	}
	s.publish(s.indexer.end)
	return nil
}

// publish lets readers see the batches before end.
func (s *Segment) publish(end log.Position) {
	if s.indexer.largest.Time > s.maxTime.Load() {
		s.maxTime.Store(s.indexer.largest.Time)
	}
	if s.indexer.gaps {
		s.gaps.Store(true)
	}
	s.size.Store(end.Byte)
	s.next.Store(end.Offset)
}

// Pace is the preallocation step, which follows the write rate. Pass it to Dir.Create, so
// that the next segment need not start again from the smallest step.
func (s *Segment) Pace() int64 { return s.writer.Pace() }

// Sync makes every completed Append durable.
func (s *Segment) Sync() error { return s.writer.Sync() }

// Vouch holds a segment's index digests: the count and checksum of the entries known to be
// durable in each index file. The index format has no checksum, so the caller stores a Vouch
// elsewhere and passes it to Dir.Scan, which loads only the entries that match. Gaps is
// Info.Gaps at the time of the digests.
type Vouch struct {
	Offsets, Times index.Digest
	Gaps           bool
}

// FlushIndexes writes and syncs the index entries for the offsets below end, and returns
// their digests.
func (s *Segment) FlushIndexes(end int64) (Vouch, error) {
	f, err := s.acquire()
	if err != nil {
		return Vouch{}, err
	}
	defer s.release()
	return s.flush(f, end)
}

func (s *Segment) flush(f *files, end int64) (v Vouch, err error) {
	v.Gaps = s.gaps.Load()
	if v.Offsets, err = f.offsets.Flush(end); err == nil {
		v.Times, err = f.times.Flush(end)
	}
	return v, err
}

// Trim leaves the segment as Kafka expects to find one: the .log has no preallocated space,
// and the last entry of the time index has the largest timestamp. Sync makes the new length
// durable, and FlushIndexes the entry.
func (s *Segment) Trim() error {
	s.indexer.addTimeEntry()
	defer s.reserved.Store(0)
	return s.writer.Trim()
}

// Shrink frees the preallocated space of an active segment that has gone quiet.
func (s *Segment) Shrink() error {
	err := s.writer.Shrink()
	s.reserved.Store(s.writer.Reserved())
	return err
}

// Preallocated is the space that the .log takes beyond its last batch.
func (s *Segment) Preallocated() int64 { return max(0, s.reserved.Load()-s.size.Load()) }

// Space returns the length of the .log with its preallocated space, and the sizes
// that the two indexes have or will have when flushed.
func (s *Segment) Space() (logBytes, offsetBytes, timeBytes int64) {
	sealed := s.seal.Load()
	if sealed == nil { // only then is the lock safe to wait for, as no read opens an active segment
		s.mu.RLock()
		defer s.release()
		sealed = s.seal.Load()
		if sealed == nil && s.files != nil {
			sealed = unsaved(s.files)
		}
	}
	if sealed == nil {
		return 0, 0, 0
	}
	return max(s.size.Load(), s.reserved.Load()),
		sealed.digests.Offsets.Entries * index.OffsetEntrySize, sealed.digests.Times.Entries * index.TimeEntrySize
}

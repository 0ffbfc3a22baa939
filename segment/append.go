package segment

import (
	"errors"
	"math"
	"os"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Limits bound a segment that takes appends.
type Limits struct {
	Bytes         int64 // segment.bytes
	IndexBytes    int64 // segment.index.bytes
	IndexInterval int64 // index.interval.bytes
}

// Create makes an empty segment. pace is the Pace of the one before, if that
// filled up. If Create fails there is no .log; if not, the caller syncs the directory.
func (d *Dir) Create(base, pace int64) (*Segment, error) {
	s := d.newSegment(base)
	err := cache.withRoom(func() (err error) {
		for _, kind := range segfile.Indexes {
			f, err := vfs.Open(s.path(FileKind(kind)), os.O_RDWR|os.O_CREATE)
			if err != nil {
				return err
			}
			if err := f.Close(); err != nil {
				return err
			}
		}
		s.writer, err = log.Create(s.path(Log), d.Mode, pace)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, d.removeDerived(base))
	}
	s.files = s.newFiles(&s.writer.File)
	s.indexer = newIndexer(s.files, base)
	return s, nil
}

// Fits reports whether the segment can take a number of batches, of so many
// bytes in all, that end before the offset next. An empty one takes any one batch.
func (s *Segment) Fits(batches int, bytes, next int64, limits *Limits) bool {
	size := s.size.Load()
	if next-1-s.base > math.MaxInt32 {
		return false
	}
	if size == 0 && batches == 1 {
		return true
	}
	// The time index keeps one entry spare, for sealing.
	return size+bytes <= limits.Bytes &&
		(s.indexer.offsets.Len()+int64(batches))*index.OffsetEntrySize <= limits.IndexBytes &&
		(s.indexer.times.Len()+int64(batches)+1)*index.TimeEntrySize <= limits.IndexBytes
}

// Append writes whole batches, numbered from the segment's end, and reserves no
// space past the byte room. If it fails it wrote nothing, unless the error is
// log.ErrUnknownOutcome.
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
	if s.indexer.peak.Time > s.maxTime.Load() {
		s.maxTime.Store(s.indexer.peak.Time)
	}
	if s.indexer.gaps {
		s.gaps.Store(true)
	}
	s.size.Store(end.Byte)
	s.next.Store(end.Offset)
}

// Pace tells the next segment how fast this one was growing.
func (s *Segment) Pace() int64 { return s.writer.Pace() }

// Sync makes durable all that Append has returned for.
func (s *Segment) Sync() error { return s.writer.Sync() }

// Vouch says how much of the index files of an unsealed segment can be trusted.
type Vouch struct {
	Offsets, Times index.Digest
	Gaps           bool
}

// FlushIndexes writes and syncs the index entries for the offsets below end.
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

// Trim leaves the segment as Kafka expects to find one: no reserved space, and
// the largest time last in the time index. Sync makes that durable.
func (s *Segment) Trim() error {
	s.indexer.addPeak()
	defer s.reserved.Store(0)
	return s.writer.Trim()
}

// Space returns the length of the .log with its reserved space, and the sizes
// that the two indexes have or will have when flushed.
func (s *Segment) Space() (logBytes, offsetBytes, timeBytes int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	sealed := s.seal.Load()
	if sealed == nil && s.files != nil {
		sealed = unsaved(s.files)
	} else if sealed == nil {
		return 0, 0, 0
	}
	return max(s.size.Load(), s.reserved.Load()),
		sealed.vouch.Offsets.Entries * index.OffsetEntrySize, sealed.vouch.Times.Entries * index.TimeEntrySize
}

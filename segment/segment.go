// Package segment joins one .log file to its two indexes: append, search, seal
// and recover. It is a building block of package partition.
//
// A segment lives in one direction:
//
//	Dir.Create ───────────┐
//	Dir.Scan → Activate → Append → Finish → Save
//	Dir.Sealed, Dir.Rebuild ─────────────────┘
//
// Until it is finished a segment keeps its files open. After that they open when
// a read needs them, within a budget that the whole process shares.
//
// Info, Read, Get, Search and Verify may run beside anything. The methods that
// change a segment need one caller at a time, but Sync and FlushIndexes may run
// beside Append.
package segment

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// ErrClosed is returned by a read that lost a race with Close.
var ErrClosed = errors.New("segment closed")

// Segment is the records of the offsets from its base to its successor's.
type Segment struct {
	dir  *Dir
	base int64
	name string // of a Remote segment, which has no files

	// An append stores size before next, and readers load them the other way
	// round, so the bytes of every offset below next lie below size.
	size, next         atomic.Int64
	maxTime, writtenAt atomic.Int64
	gaps, clockBehind  atomic.Bool
	reserved           atomic.Int64 // the length of the .log, if that is above size

	// These belong to whoever changes the segment.
	writer  *log.Writer
	indexer indexer
	damage  error // the first that a scan met

	used   atomic.Bool // since the cache last looked
	saving sync.Mutex

	mu     sync.RWMutex // held to use files, and to replace them
	files  *files
	closed bool
	stale  error // why the stored indexes could not be used, if so
	seal   atomic.Pointer[seal]
}

type files struct {
	log     *log.File
	offsets *index.Offsets
	times   *index.Times
}

func (f *files) close() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.log.Close(), f.offsets.Close(), f.times.Close())
}

// Info describes a segment. Times are in milliseconds.
type Info struct {
	Base, Next, Size   int64
	MaxTime, WrittenAt int64
	// Gaps means that some offsets between batches have no record.
	Gaps bool
	// ClockBehind means that the clock had stepped back at some append.
	ClockBehind bool
}

// Info describes the segment as it is now.
func (s *Segment) Info() Info {
	return Info{
		Base: s.base, Next: s.next.Load(), Size: s.size.Load(),
		MaxTime: s.maxTime.Load(), WrittenAt: s.writtenAt.Load(),
		Gaps: s.gaps.Load(), ClockBehind: s.clockBehind.Load(),
	}
}

// Base is the first offset that the segment covers.
func (s *Segment) Base() int64 { return s.base }

// End is the position after the last batch.
func (s *Segment) End() log.Position {
	next := s.next.Load()
	return log.Position{Byte: s.size.Load(), Offset: next}
}

// Touch records a write at a time. behind says that the clock showed an earlier one.
func (s *Segment) Touch(ms int64, behind bool) {
	if s.writtenAt.Load() != ms {
		s.writtenAt.Store(ms)
	}
	if behind {
		s.clockBehind.Store(true)
	}
}

// Corrupt is the error for a batch that the log.Decoder found malformed.
func (s *Segment) Corrupt(at log.Position, cause error) *log.CorruptError {
	return &log.CorruptError{Path: s.path(Log), Position: at.Byte, Offset: at.Offset, Reason: cause.Error()}
}

// Close releases the files, without syncing them.
func (s *Segment) Close() error {
	s.mu.Lock()
	f := s.files
	s.files, s.closed = nil, true
	s.mu.Unlock()
	cache.forget(s)
	if s.writer != nil && f != nil {
		return errors.Join(s.writer.Close(), f.offsets.Close(), f.times.Close())
	}
	return f.close()
}

func (d *Dir) newSegment(base int64) *Segment {
	s := &Segment{dir: d, base: base}
	s.next.Store(base)
	s.maxTime.Store(log.NoTime)
	return s
}

func (s *Segment) newFiles(file *log.File) *files {
	return &files{
		log:     file,
		offsets: index.NewOffsets(s.path(OffsetIndex), s.base),
		times:   index.NewTimes(s.path(TimeIndex), s.base),
	}
}

func (s *Segment) path(kind FileKind) string {
	if s.name != "" {
		return s.name
	}
	return s.dir.File(s.base, kind)
}

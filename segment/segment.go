package segment

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// ErrClosed is returned by a read that lost a race with Close.
var ErrClosed = errors.New("segment closed")

// Segment holds the records from its base offset up to the base of the next segment.
type Segment struct {
	dir  *Dir
	base int64
	name string // of a Remote segment, which has no files

	// An append stores size before next, and readers load them the other way
	// round, so the bytes of every offset below next lie below size.
	size, next         atomic.Int64
	maxTime, writtenAt atomic.Int64
	gaps, clockBehind  atomic.Bool
	reserved           atomic.Int64 // the length of the .log with preallocated space, if that is above size

	// Only the one caller that may change the segment uses these.
	writer  *log.Writer
	indexer indexer

	damage   atomic.Pointer[error] // the first that a scan found; any read may scan again
	used     atomic.Bool           // read since the cache last considered evicting the segment
	saving   sync.Mutex            // held while the indexes and the seal are written
	evicting sync.Mutex            // held while the cache closes the files

	mu      sync.RWMutex // read-locked to use files, write-locked to replace them
	files   *files
	closing atomic.Pointer[closing] // nil until Close
	stale   error                   // why the stored indexes could not be used, if so
	seal    atomic.Pointer[seal]    // nil until the segment is finished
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

// Info describes a segment. It covers the offsets from Base up to but not including Next,
// in Size bytes. MaxTime is its largest record timestamp, and WrittenAt is the clock time of
// its last append, both in milliseconds.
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

// Touch sets Info.WrittenAt to ms. If behind is true, the clock had stepped back, and Touch
// also sets Info.ClockBehind, which stays set until ClockCaughtUp.
func (s *Segment) Touch(ms int64, behind bool) {
	if s.writtenAt.Load() != ms {
		s.writtenAt.Store(ms)
	}
	if behind {
		s.clockBehind.Store(true)
	}
}

// ClockCaughtUp clears Info.ClockBehind.
func (s *Segment) ClockCaughtUp() { s.clockBehind.Store(false) }

// Corrupt returns the error for a batch that the log.Decoder found malformed.
func (s *Segment) Corrupt(at log.Position, cause error) *log.CorruptError {
	return &log.CorruptError{Path: s.path(Log), Position: at.Byte, Offset: at.Offset, Reason: cause.Error()}
}

func (d *Dir) newSegment(base int64) *Segment {
	s := &Segment{dir: d, base: base}
	s.next.Store(base)
	s.maxTime.Store(log.NoTime)
	return s
}

// finishedSegment returns a finished segment with no open files.
func (d *Dir) finishedSegment(info Info, sealed *seal) *Segment {
	s := d.newSegment(info.Base)
	s.size.Store(info.Size)
	s.next.Store(info.Next)
	s.maxTime.Store(info.MaxTime)
	s.gaps.Store(info.Gaps)
	s.Touch(info.WrittenAt, info.ClockBehind)
	s.seal.Store(sealed)
	return s
}

func (s *Segment) newFiles(file *log.File) *files {
	s.dir.configure(file)
	return &files{
		log:     file,
		offsets: index.NewOffsets(s.file(OffsetIndex).Ref(), s.base),
		times:   index.NewTimes(s.file(TimeIndex).Ref(), s.base),
	}
}

func (s *Segment) file(kind FileKind) vfs.Path { return s.dir.file(s.base, kind) }

func (s *Segment) path(kind FileKind) string {
	if s.name != "" {
		return s.name
	}
	return s.dir.File(s.base, kind)
}

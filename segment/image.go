package segment

import (
	"context"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/log"
)

// Layout describes the image of a finished segment: its .log, its .index and its
// .timeindex, end to end.
type Layout struct {
	Info
	OffsetBytes, TimeBytes int64
	// Sum is the xxhash64 of the image, and IndexSum that of its two indexes.
	Sum, IndexSum uint64
}

// Bytes is the size of the image.
func (l *Layout) Bytes() int64 { return l.Size + l.OffsetBytes + l.TimeBytes }

// Image is a finished segment as one run of bytes, to keep somewhere else. It
// holds the segment open only for the length of a ReadAt.
type Image struct {
	Layout
	segment *Segment
	indexes []byte
}

// Image checks every batch of a finished segment, and returns its image. Damage
// is log.ErrCorrupt.
func (s *Segment) Image(ctx context.Context) (*Image, error) {
	f, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer s.release()
	r, sum := s.newReader(f), xxhash.New()
	for p, err := range r.walk(log.Position{Offset: s.base}) {
		switch {
		case err != nil:
			return nil, err
		case p.damage != nil:
			return nil, p.damage
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		_, _ = sum.Write(p.batch) // cannot fail
	}
	image := &Image{Layout: Layout{Info: s.Info()}, segment: s}
	offsets, err := f.offsets.Entries()
	if err != nil {
		return nil, err
	}
	times, err := f.times.Entries()
	image.indexes = slices.Concat(offsets, times)
	_, _ = sum.Write(image.indexes)
	image.OffsetBytes, image.TimeBytes = int64(len(offsets)), int64(len(times))
	image.Sum, image.IndexSum = sum.Sum64(), xxhash.Sum64(image.indexes)
	return image, err
}

// ReadAt implements io.ReaderAt.
func (m *Image) ReadAt(p []byte, at int64) (n int, err error) {
	if at < m.Size {
		f, err := m.segment.acquire()
		if err != nil {
			return 0, err
		}
		defer m.segment.release()
		if n, err = f.log.ReadAt(p[:min(int64(len(p)), m.Size-at)], at); err != nil || n == len(p) {
			return n, err
		}
	}
	if n += copy(p[n:], m.indexes[min(at+int64(n), m.Bytes())-m.Size:]); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Remote returns a finished segment that reads its .log from an image, and goes by
// name in errors. It is cheap to make, and needs no closing. The caller has checked
// indexes against the layout; without them, the segment can only be read in order
// from its base, and only if it has no gaps.
func Remote(name string, l *Layout, image io.ReaderAt, indexes []byte) *Segment {
	s := remoteDir.newSegment(l.Base)
	s.name = name
	s.size.Store(l.Size)
	s.next.Store(l.Next)
	s.maxTime.Store(l.MaxTime)
	s.gaps.Store(l.Gaps)
	s.Touch(l.WrittenAt, l.ClockBehind)
	s.seal.Store(&seal{})
	s.files = s.newFiles(log.Remote(name, image, l.Size))
	if indexes != nil {
		s.files.offsets.Hold(indexes[:l.OffsetBytes])
		s.files.times.Hold(indexes[l.OffsetBytes:])
	}
	return s
}

var remoteDir = &Dir{ReadOnly: true, IndexInterval: 4096}

// Reindex builds the indexes of a Remote segment that has none, by reading all of
// it. It returns them as an image has them, with the size of the first.
func (s *Segment) Reindex() (indexes []byte, offsetBytes int64, err error) {
	if err := s.reindex(s.files); err != nil {
		return nil, 0, err
	}
	offsets, _ := s.files.offsets.Entries() // which are in memory
	times, _ := s.files.times.Entries()
	return slices.Concat(offsets, times), int64(len(offsets)), nil
}

package segment

import (
	"context"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/log"
)

// Layout describes the Image of a finished segment. Size, OffsetBytes and TimeBytes are
// the lengths of its three parts.
type Layout struct {
	Info
	OffsetBytes, TimeBytes int64
	// Sum is the xxhash64 of the image, and IndexSum that of its two indexes.
	Sum, IndexSum uint64
}

// Bytes is the size of the image.
func (l *Layout) Bytes() int64 { return l.Size + l.OffsetBytes + l.TimeBytes }

// Image is a finished segment as a single object, for upload to a store: its .log, .index
// and .timeindex, concatenated. It keeps the segment's files open only during a ReadAt.
type Image struct {
	Layout
	segment *Segment
	zeros   int64 // how many bytes the .log lacks at its end
	indexes []byte
}

// Image checks every batch of a finished segment, and returns its Image. If any
// is damaged, the error is log.ErrCorrupt.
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
		case s.closed():
			return nil, ErrClosed
		}
		_, _ = sum.Write(p.batch) // cannot fail
	}
	return s.newImage(f, sum)
}

// DamagedImage is Image for a segment that is damaged. It has the bytes of the .log as they
// are, and zeros for any that are missing at its end.
func (s *Segment) DamagedImage() (*Image, error) {
	f, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer s.release()
	sum, size := xxhash.New(), s.Info().Size
	present, err := io.Copy(sum, io.NewSectionReader(f.log, 0, size))
	if err != nil {
		return nil, err
	}
	for missing := size - present; missing > 0; missing -= 4096 {
		_, _ = sum.Write(make([]byte, min(missing, 4096)))
	}
	image, err := s.newImage(f, sum)
	if err == nil {
		image.zeros = size - present
	}
	return image, err
}

// newImage adds the indexes to sum, which covers the .log.
func (s *Segment) newImage(f *files, sum *xxhash.Digest) (*Image, error) {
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
	if present := m.Size - m.zeros; at < present {
		f, err := m.segment.acquire()
		if err != nil {
			return 0, err
		}
		defer m.segment.release()
		if n, err = f.log.ReadAt(p[:min(int64(len(p)), present-at)], at); err != nil {
			return n, err
		}
	}
	if logEnd := min(int64(len(p)), m.Size-at); int64(n) < logEnd {
		clear(p[n:logEnd])
		n = int(logEnd)
	}
	if n == len(p) {
		return n, nil
	}
	n += copy(p[n:], m.indexes[min(at+int64(n), m.Bytes())-m.Size:])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Remote returns a finished segment that reads its .log from the bytes of an Image, and
// uses name as the path in errors. It is cheap to create, and need not be closed.
//
// indexes is the part of the image after the .log, which the caller has checked against
// l.IndexSum. If indexes is nil, the segment can only be read in order from its base, and
// only if it has no gaps.
func Remote(name string, l *Layout, image io.ReaderAt, indexes []byte) *Segment {
	s := remoteDir.finishedSegment(l.Info, &seal{})
	s.name = name
	s.files = s.newFiles(log.Remote(name, image, l.Size))
	if indexes != nil {
		s.files.offsets.Hold(indexes[:l.OffsetBytes])
		s.files.times.Hold(indexes[l.OffsetBytes:])
	}
	return s
}

var remoteDir = &Dir{ReadOnly: true, IndexInterval: 4096}

// Reindex reads a whole Remote segment that was created without indexes, and builds them.
// It returns the offset index and the time index concatenated, as in an Image, and the
// length of the offset index.
func (s *Segment) Reindex() (indexes []byte, offsetBytes int64, err error) {
	if err := s.reindex(s.files); err != nil {
		return nil, 0, err
	}
	offsets, _ := s.files.offsets.Entries() // cannot fail, as the entries are in memory
	times, _ := s.files.times.Entries()
	return slices.Concat(offsets, times), int64(len(offsets)), nil
}

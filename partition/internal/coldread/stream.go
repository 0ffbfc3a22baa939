package coldread

import (
	"context"
	"errors"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

const (
	// A request asks for as many bytes as its stream has read so far, within these bounds.
	minFetch, maxFetch = 16 << 10, 8 << 20
	// Once a stream has read aheadFrom bytes, depth requests run ahead of it.
	aheadFrom, depth = 256 << 10, 2
)

// Stream reads cold segments for one reader. The more it reads, the larger
// its requests and the further they run ahead. It holds nothing between reads, so
// it needs no closing. It is not safe for concurrent use.
type Stream struct {
	source *Source
	label  string
	eager  bool

	ctx     context.Context // of the last Open
	entries cold.Entries    // the segment being read, and those that follow it
	name    string          // the object of entries[0]

	run       int64        // bytes read so far, which sets the request size; counts more slowly once thrashing
	thrashing bool         // the cache has evicted read-ahead data before this stream used it
	ahead     log.Position // how far requests have been made: a segment's base, and a byte in it
}

// NewStream returns a Stream over the objects under a label. Only an eager one reads ahead.
func (s *Source) NewStream(label string, eager bool) *Stream {
	return &Stream{source: s, label: label, eager: eager}
}

// Enter makes ReadAt read the first of entries, with ctx. It makes no request.
func (s *Stream) Enter(ctx context.Context, entries cold.Entries) {
	if len(s.entries) == 0 || s.entries[0] != entries[0] {
		s.name = entries[0].Name(s.label)
	}
	s.ctx, s.entries = ctx, entries
}

// Open returns the first of entries as a segment, which reads with ctx and is valid until
// the next Open. If indexed is false, the caller must read it in order from its base.
func (s *Stream) Open(ctx context.Context, entries cold.Entries, indexed bool) (*segment.Segment, error) {
	s.Enter(ctx, entries)
	e := &entries[0]
	needsIndexes := indexed || e.Gaps // a batch after a gap is checked against its index entry
	if !needsIndexes || e.Bytes() == e.Size {
		return segment.Remote(s.name, &e.Layout, s, nil), nil
	}
	x, _, err := s.source.await(ctx, s.name, span{from: e.Size, at: e.Size, end: e.Bytes()}, s.indexFiller(*e))
	if err != nil {
		return nil, err
	}
	defer cache.unpin(x)
	layout := e.Layout
	layout.OffsetBytes = x.offsetBytes
	return segment.Remote(s.name, &layout, s, x.data), nil
}

// indexFiller fetches a segment's indexes or, if they are damaged, builds them again.
func (s *Stream) indexFiller(e cold.Entry) filler {
	source, label := s.source, s.label
	return func(ctx context.Context, x *extent) (err error) {
		x.data, err = source.storedIndexes(ctx, label, &e)
		if !errors.Is(err, errIndexes) {
			x.offsetBytes = e.OffsetBytes
			return err
		}
		scan := &Stream{source: source, label: label, ctx: ctx, entries: cold.Entries{e}, name: x.object.name}
		x.data, x.offsetBytes, err = segment.Remote(scan.name, &e.Layout, scan, nil).Reindex()
		return err
	}
}

var errIndexes = errors.New("its indexes do not match their digest")

func (s *Source) storedIndexes(ctx context.Context, label string, e *cold.Entry) (data []byte, err error) {
	size := e.Bytes() - e.Size
	err = s.store.Get(ctx, e.Name(label), e.Base, e.Size, size, func(body io.Reader) (err error) {
		data, err = io.ReadAll(io.LimitReader(body, size)) // allocates for what arrives, in case size is wrong
		return err
	})
	if err == nil && (int64(len(data)) < size || xxhash.Sum64(data) != e.IndexSum) {
		return nil, errIndexes
	}
	return data, err
}

// Verify is segment.Verify for the first of entries. An object that is missing is
// damage like any other.
func (s *Stream) Verify(ctx context.Context, entries cold.Entries) (found segment.Findings, err error) {
	e := &entries[0]
	seg, err := s.Open(ctx, entries, true)
	if err == nil {
		found, err = seg.Verify(ctx)
	}
	if err == nil && e.Bytes() > e.Size {
		_, err = s.source.storedIndexes(ctx, s.label, e)
		if errors.Is(err, errIndexes) {
			found.Stale, err = &log.CorruptError{Path: s.name, Position: e.Size, Offset: -1, Reason: err.Error()}, nil
		}
	}
	// No read notices an object that is too long, or an empty one that is missing, but
	// store validation reports both.
	if err == nil {
		var beyond int
		beyond, err = s.source.store.ReadAt(ctx, s.name, e.Base, make([]byte, 1), e.Bytes())
		if beyond > 0 {
			found.Stale = &log.CorruptError{Path: s.name, Position: e.Bytes(), Offset: -1, Reason: "it is longer than what was uploaded"}
		}
	}
	if cause, ok := errors.AsType[*log.CorruptError](err); ok {
		whole := segment.Damage{From: log.Position{Offset: e.Base}, To: log.Position{Offset: e.Next}, Cause: cause}
		return segment.Findings{Damage: []segment.Damage{whole}}, nil
	}
	return found, err
}

// Forget drops what the cache has of the open segment, in case the damage that a
// read found was done in transit.
func (s *Stream) Forget() {
	cache.each(s.source, func(x *extent) {
		if x.object.name == s.name {
			cache.removeLocked(x)
		}
	})
}

// ReadAt reads the .log of the open segment.
func (s *Stream) ReadAt(p []byte, at int64) (n int, err error) {
	e := &s.entries[0]
	for n < len(p) {
		if at >= e.Size {
			return n, io.EOF
		}
		prefetched := e.Base < s.ahead.Offset || e.Base == s.ahead.Offset && at < s.ahead.Byte
		end := (at + max(int64(len(p)-n), s.window()) + minFetch - 1) / minFetch * minFetch
		want := span{from: at / minFetch * minFetch, at: at, end: min(end, at/minFetch*minFetch+maxFetch, e.Size)}
		if prefetched { // if these bytes must be fetched again, the cache is too small for this much read-ahead
			want.end = min(want.end, at+max(int64(len(p)-n), s.window()/8))
		}
		x, isNew, err := s.source.await(s.ctx, s.name, want, s.logFiller(e.Base))
		if err != nil {
			return n, err
		}
		copied := copy(p[n:], x.data[min(at-x.at, int64(len(x.data))):])
		cache.unpin(x)
		if copied == 0 {
			return n, io.EOF
		}
		if isNew && prefetched {
			s.run, s.thrashing = s.run/4, true
		}
		if !prefetched || isNew {
			s.ahead = log.Position{Offset: e.Base, Byte: x.end}
		}
		n, at = n+copied, at+int64(copied)
		if s.thrashing {
			copied /= 32
		}
		s.run = min(s.run+int64(copied), maxFetch)
	}
	if s.eager && s.run >= aheadFrom {
		s.readAhead(at)
	}
	return n, nil
}

// window is the size of the next request.
func (s *Stream) window() int64 { return max(s.run/minFetch*minFetch, minFetch) }

func (s *Stream) logFiller(base int64) filler {
	store := s.source.store
	return func(ctx context.Context, x *extent) error {
		x.offsetBytes = -1
		if x.data == nil {
			x.data = make([]byte, x.end-x.at)
		}
		n, err := store.ReadAt(ctx, x.object.name, base, x.data[:cap(x.data)], x.at)
		x.data = x.data[:n]
		return err
	}
}

// readAhead starts the requests for what follows byte at of the open segment.
func (s *Stream) readAhead(at int64) {
	lead := -at // the distance from at to the start of entries[i]
	for i := 0; i < len(s.entries) && i <= depth; i++ {
		e := &s.entries[i]
		if s.ahead.Offset > e.Base {
			lead += e.Size
			continue
		}
		if s.ahead.Offset < e.Base {
			s.ahead = log.Position{Offset: e.Base}
		}
		for s.ahead.Byte < e.Size {
			from := s.ahead.Byte
			if lead+from >= depth*s.window() {
				return
			}
			x, _ := s.source.start(e.Name(s.label), span{from, from, min(from+s.window(), e.Size), true}, s.logFiller(e.Base))
			if x == nil {
				return
			}
			cache.unpin(x)
			s.ahead.Byte = x.end
		}
		lead += e.Size
	}
}

package cold

import (
	"context"
	"errors"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

const (
	// A request is for as much as its stream has read so far, within these bounds.
	minFetch, maxFetch = 16 << 10, 8 << 20
	// Once a stream has read aheadFrom bytes, depth requests run ahead of it.
	aheadFrom, depth = 256 << 10, 2
)

// Stream is one reader's way through cold segments. The more it reads, the larger
// its requests and the further they run ahead. It holds nothing between reads, so
// it needs no closing. It is not safe for concurrent use.
type Stream struct {
	source *Source
	label  string
	eager  bool

	ctx     context.Context // of the last Open
	entries Entries         // the first is being read, and the rest will be
	name    string          // of the first

	run     int64        // bytes read; fewer, once crowded
	crowded bool         // the cache has dropped what was fetched ahead before it was read
	ahead   log.Position // how far requests have been made: a segment's base, and a byte in it
}

// NewStream returns a Stream over the objects under a label. Only an eager one reads ahead.
func (s *Source) NewStream(label string, eager bool) *Stream {
	return &Stream{source: s, label: label, eager: eager}
}

// Enter has ReadAt read the first of entries, under ctx. It makes no request.
func (s *Stream) Enter(ctx context.Context, entries Entries) {
	if len(s.entries) == 0 || s.entries[0] != entries[0] {
		s.name = entries[0].Name(s.label)
	}
	s.ctx, s.entries = ctx, entries
}

// Open returns the first of entries as a segment that reads under ctx, until the
// next Open. Unless indexed, the caller will read it only in order from its base.
func (s *Stream) Open(ctx context.Context, entries Entries, indexed bool) (*segment.Segment, error) {
	s.Enter(ctx, entries)
	e := &entries[0]
	if !indexed && !e.Gaps || e.Bytes() == e.Size {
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
func (s *Stream) indexFiller(e Entry) filler {
	source, label := s.source, s.label
	return func(ctx context.Context, x *extent) (err error) {
		if x.data, err = source.storedIndexes(ctx, label, &e); !errors.Is(err, errIndexes) {
			x.offsetBytes = e.OffsetBytes
			return err
		}
		scan := &Stream{source: source, label: label, ctx: ctx, entries: Entries{e}, name: x.object.name}
		x.data, x.offsetBytes, err = segment.Remote(scan.name, &e.Layout, scan, nil).Reindex()
		return err
	}
}

var errIndexes = errors.New("its indexes do not match their digest")

func (s *Source) storedIndexes(ctx context.Context, label string, e *Entry) (data []byte, err error) {
	size := e.Bytes() - e.Size
	err = s.store.get(ctx, e.Name(label), e.Base, e.Size, size, func(body io.Reader) (err error) {
		data, err = io.ReadAll(io.LimitReader(body, size)) // memory for what arrives, whatever the entry claims
		return err
	})
	if err == nil && (int64(len(data)) < size || xxhash.Sum64(data) != e.IndexSum) {
		return nil, errIndexes
	}
	return data, err
}

// Verify is segment.Verify for the first of entries. An object that is missing is
// damage like any other.
func (s *Stream) Verify(ctx context.Context, entries Entries) (found segment.Findings, err error) {
	e := &entries[0]
	seg, err := s.Open(ctx, entries, true)
	if err == nil {
		found, err = seg.Verify(ctx)
	}
	if err == nil && e.Bytes() > e.Size {
		if _, err = s.source.storedIndexes(ctx, s.label, e); errors.Is(err, errIndexes) {
			found.Stale, err = &log.CorruptError{Path: s.name, Position: e.Size, Offset: -1, Reason: err.Error()}, nil
		}
	}
	if err == nil { // a pass minds an object of the wrong size, or an empty one that is missing, as no read does
		var beyond int
		if beyond, err = s.source.store.readAt(ctx, s.name, e.Base, make([]byte, 1), e.Bytes()); beyond > 0 {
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
// read met was done on the way.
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
		asked := e.Base < s.ahead.Offset || e.Base == s.ahead.Offset && at < s.ahead.Byte
		end := (at + max(int64(len(p)-n), s.window()) + minFetch - 1) / minFetch * minFetch
		want := span{from: at / minFetch * minFetch, at: at, end: min(end, at/minFetch*minFetch+maxFetch, e.Size)}
		if asked { // so if it has to be fetched, the cache is too busy for this much read-ahead
			want.end = min(want.end, at+max(int64(len(p)-n), s.window()/8))
		}
		x, isNew, err := s.source.await(s.ctx, s.name, want, s.logFiller(e.Base))
		if err != nil {
			return n, err
		}
		copied := copy(p[n:], x.data[min(at-x.at, int64(len(x.data))):])
		if cache.unpin(x); copied == 0 {
			return n, io.EOF
		}
		if isNew && asked {
			s.run, s.crowded = s.run/4, true
		}
		if !asked || isNew {
			s.ahead = log.Position{Offset: e.Base, Byte: x.end}
		}
		n, at = n+copied, at+int64(copied)
		if s.crowded {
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
		if x.offsetBytes = -1; x.data == nil {
			x.data = make([]byte, x.end-x.at)
		}
		n, err := store.readAt(ctx, x.object.name, base, x.data[:cap(x.data)], x.at)
		x.data = x.data[:n]
		return err
	}
}

// readAhead starts the requests for what follows a byte of the open segment.
func (s *Stream) readAhead(at int64) {
	lead := -at // how far s.ahead is beyond it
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

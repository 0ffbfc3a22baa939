package read

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Get returns the record at offset, in memory of its own.
func (l *Log) Get(ctx context.Context, offset int64) (record log.Record, err error) {
	g := getters.Get().(*getter)
	defer g.release()
	// A read-only log need not look for new records first, if it knows of this one.
	if s, err := l.current.LoadOpen(ctx); err == nil && s.LocalStart() <= offset && offset < s.End() {
		if found, err := g.get(ctx, l, s, offset, &record); found && err == nil && l.source.Holds(s) {
			return record, nil
		}
	}
	for {
		s, err := snapshot.Latest(ctx, l.source)
		if err != nil {
			return log.Record{}, err
		}
		if offset < s.Start || offset >= s.End() {
			return log.Record{}, s.OutOfRange(offset)
		}
		found, err := g.get(ctx, l, s, offset, &record)
		retry, err := snapshot.ShouldRetry(l.source, s, err)
		switch {
		case retry:
		case err != nil:
			return log.Record{}, err
		case !found:
			return log.Record{}, fmt.Errorf("offset %d lies in a gap: %w", offset, errs.ErrNotFound)
		default:
			return record, nil
		}
	}
}

// getter is the scratch space of one Get.
type getter struct {
	buf     []byte
	decoder log.Decoder
}

var getters = sync.Pool{New: func() any { return &getter{buf: make([]byte, 128<<10)} }}

func (g *getter) release() {
	g.decoder.Discard()
	g.decoder.Recycle()
	getters.Put(g)
}

func (g *getter) get(ctx context.Context, l *Log, s *snapshot.Snapshot, offset int64, record *log.Record) (found bool, err error) {
	pos := position{oneBatch: true}
	batches, err := pos.read(ctx, l, s, g.buf, offset)
	if len(batches) == 0 {
		return false, err
	}
	batch, _ := log.First(batches)
	if hidden, err := new(transactions).hides(ctx, l, s, batch); hidden || err != nil {
		return false, err
	}
	g.decoder.Recycle()
	if err = g.decoder.Reset(batch); err == nil {
		g.decoder.Skip(offset)
	}
	for err == nil && g.decoder.More() {
		err = g.decoder.Next(record)
		if err == nil && record.Offset >= offset {
			detach(record)
			return record.Offset == offset, nil
		}
	}
	if err != nil {
		return false, pos.segment.Corrupt(pos.startOf(batches), err)
	}
	return false, nil
}

// Clone returns a copy of a record that shares no memory with it.
func Clone(r log.Record) log.Record {
	detach(&r)
	return r
}

// detach moves all of a record's bytes into one new allocation.
func detach(r *log.Record) {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	free := make([]byte, size)
	move := func(b *[]byte) {
		if *b != nil {
			n := copy(free, *b)
			*b, free = free[:n:n], free[n:]
		}
	}
	move(&r.Key)
	move(&r.Value)
	r.Headers = slices.Clone(r.Headers)
	for i := range r.Headers {
		move(&r.Headers[i].Value)
	}
}

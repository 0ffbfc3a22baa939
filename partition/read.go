package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/log"
)

// Records yields the records from an offset to the end of the log as it is now.
// They belong to the caller; neighbours share one allocation, so copy a small one
// that you keep for long. An error is the last thing it yields.
func (p *Partition) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return p.iterate(ctx, from, false)
}

// Follow is Records that waits at the end of the log for more. It ends by
// yielding an error: the context's, ErrClosed, or that of a read.
func (p *Partition) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return p.iterate(ctx, from, true)
}

func (p *Partition) iterate(ctx context.Context, from int64, follow bool) iter.Seq2[Record, error] {
	v := p.latestView()
	limit := v.end()
	if from == Latest {
		from = limit
	}
	if follow {
		limit = Latest
	}
	return func(yield func(Record, error) bool) {
		r := p.newReader(v, from, ReaderOptions{Follow: follow, MaxRecords: 128})
		r.limit = limit
		var records []Record
		for {
			var err error
			if records, err = r.read(ctx, records[:0]); err != nil {
				if err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
					yield(Record{}, p.readError(ctx, err))
				}
				return
			}
			for i := range records {
				// The loop's body may have changed the log, and must see that at once.
				if i > 0 && (p.view.Load() != r.view || ctx.Err() != nil) {
					r.seek(records[i-1].Offset + 1)
					break
				}
				if !yield(records[i], nil) {
					return
				}
			}
		}
	}
}

// Get returns the record at offset, which belongs to the caller. An offset in a
// gap is ErrNotFound: Repair leaves gaps, as do Kafka's compaction and transactions.
func (p *Partition) Get(ctx context.Context, offset int64) (record Record, err error) {
	g := getters.Get().(*getter)
	defer g.release()
	for {
		v, err := p.readView(ctx)
		if err == nil && (offset < v.start || offset >= v.end()) {
			err = v.outOfRange(offset)
		}
		if err != nil {
			return Record{}, p.readError(ctx, err)
		}
		found, err := g.get(ctx, p, v, offset, &record)
		switch stands, err := p.stands(v, err); {
		case !stands:
		case err != nil:
			return Record{}, p.readError(ctx, err)
		case !found:
			return Record{}, p.opError("read", fmt.Errorf("offset %d lies in a gap: %w", offset, ErrNotFound))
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
	getters.Put(g)
}

func (g *getter) get(ctx context.Context, p *Partition, v *view, offset int64, record *Record) (found bool, err error) {
	pl := place{lookup: true}
	batches, err := pl.read(ctx, p, v, g.buf, offset)
	if len(batches) == 0 {
		return false, err
	}
	batch, _ := log.First(batches)
	if hidden, err := new(transactions).hides(ctx, p, v, batch); hidden || err != nil {
		return false, err
	}
	g.decoder.Recycle()
	for err = g.decoder.Reset(batch); err == nil && g.decoder.More(); {
		if err = g.decoder.Next(record); err == nil && record.Offset >= offset {
			detach(record)
			return record.Offset == offset, nil
		}
	}
	if err != nil {
		err = pl.segment.Corrupt(log.Position{Byte: pl.at.Byte - int64(len(batches)), Offset: batch.BaseOffset()}, err)
	}
	return false, err
}

// detach moves all of a record's bytes into one new allocation.
func detach(r *Record) {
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

// OffsetAt returns the lowest offset whose record has a Time at or after t, or
// EndOffset if there is none. Times need not be in order. They are kept to the
// millisecond, so a record appended with a finer Time lies just before that Time.
func (p *Partition) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	for {
		v, err := p.readView(ctx)
		if err != nil {
			return 0, p.readError(ctx, err)
		}
		offset, err := p.search(ctx, v, t)
		if stands, err := p.stands(v, err); stands {
			return offset, p.readError(ctx, err)
		}
	}
}

func (p *Partition) search(ctx context.Context, v *view, t time.Time) (int64, error) {
	ms, end := t.UnixMilli(), v.end()
	switch {
	case t.Unix() < 0:
		ms = log.NoTime
	case t.Unix() >= math.MaxInt64/1000:
		ms = math.MaxInt64 / 1000 * 1000
	case t.After(time.UnixMilli(ms)):
		ms++
	}
	for info := range v.infos {
		if info.MaxTime < ms {
			continue
		}
		pl := place{lookup: true}
		if err := pl.reach(ctx, p, v, info.Base); err != nil {
			return 0, err
		}
		from, err := pl.segment.Search(ms)
		if err != nil {
			return 0, err
		}
		r := p.newReader(v, min(max(from, v.start), end), ReaderOptions{ReuseBuffers: true})
		r.limit = min(info.Next, end)
		if offset, err := r.find(ctx, t); !errors.Is(err, errNoneLater) {
			return offset, err
		}
	}
	return end, nil
}

var errNoneLater = errors.New("no record is that late")

func (r *Reader) find(ctx context.Context, t time.Time) (int64, error) {
	for {
		var err error
		if r.records, err = r.read(ctx, r.records[:0]); err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
			return 0, errNoneLater
		} else if err != nil {
			return 0, err
		}
		for i := range r.records {
			if !r.records[i].Time.Before(t) {
				return r.records[i].Offset, nil
			}
		}
	}
}

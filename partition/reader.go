package partition

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
)

// OffsetReset is Kafka's auto.offset.reset: what a Reader does when its offset is
// out of range.
type OffsetReset string

// The values of auto.offset.reset. The empty string is ResetNone.
const (
	ResetNone     OffsetReset = "none" // return ErrOutOfRange
	ResetEarliest OffsetReset = "earliest"
	ResetLatest   OffsetReset = "latest"
)

// ReaderOptions configure a Reader. The zero value reads to the end of the log,
// and gives the caller records to keep.
type ReaderOptions struct {
	_ [0]func() // not comparable, so that a field of any type can join

	// MaxRecords bounds the records of one Read. The default is 1,024.
	MaxRecords int
	// MaxBytes bounds their keys, values and headers together, but a Read returns at
	// least one record. The default is 1 MiB.
	MaxBytes int
	// Follow makes Read wait at the end of the log, in place of returning io.EOF.
	Follow bool
	// ReuseBuffers makes what Read returns valid only until the next Read, and
	// spares all allocation.
	ReuseBuffers bool
	// AutoOffsetReset lets the Reader jump when it is out of range. Missed says where.
	AutoOffsetReset OffsetReset
}

// Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// Reader reads a partition in order, many records at a time. It holds no file and
// needs no closing. It is not safe for concurrent use.
type Reader struct {
	p    *Partition
	opts ReaderOptions

	view     *view // the last that offset was checked against
	offset   int64 // the next to return
	limit    int64 // where to stop, if before the end of the log
	floating bool  // asked for Earliest, and has yet to reach a record or the end
	missed   []Range

	// What has been read ahead of offset, nearest first.
	held     bool // next is decoded, and did not fit the last Read
	next     Record
	decoder  log.Decoder
	batch    log.Position // where the decoder's batch starts
	batchEnd int64
	batches  []byte
	place    // after batches

	transactions transactions
	buf          []byte
	records      []Record
}

const minChunk, maxChunk = 8 << 10, 256 << 10

// NewReader returns a Reader that starts at from, which may be Earliest or Latest.
// An offset out of range is an error from Read.
func (p *Partition) NewReader(from int64, opts ReaderOptions) (*Reader, error) {
	v, err := p.readView(context.Background())
	switch {
	case err != nil:
	case opts.MaxRecords < 0 || opts.MaxBytes < 0:
		err = fmt.Errorf("MaxRecords is %d and MaxBytes is %d; each must be 0, for the default, or more", opts.MaxRecords, opts.MaxBytes)
	default:
		opts.AutoOffsetReset, err = settings.OffsetReset(opts.AutoOffsetReset)
	}
	if err != nil {
		return nil, p.opError("read", err)
	}
	return p.newReader(v, from, opts), nil
}

func (p *Partition) newReader(v *view, from int64, opts ReaderOptions) *Reader {
	if opts.MaxRecords == 0 {
		opts.MaxRecords = 1024
	}
	if opts.MaxBytes == 0 {
		opts.MaxBytes = 1 << 20
	}
	r := &Reader{p: p, opts: opts, view: v, offset: from, limit: Latest, floating: from == Earliest}
	switch from {
	case Earliest:
		r.offset = v.start
	case Latest:
		r.offset = v.end()
	}
	return r
}

// Offset is where the next Read starts: the offset to commit once the records
// read so far are dealt with.
func (r *Reader) Offset() int64 { return r.offset }

// Missed returns the offsets that AutoOffsetReset has jumped over since the last call.
func (r *Reader) Missed() []Range {
	missed := r.missed
	r.missed = nil
	return missed
}

// Commit stores Offset as the named cursor. Unlike CommitCursor, it fails with
// ErrTruncated if the records that the Reader returned have since been replaced.
func (r *Reader) Commit(name string) error {
	return r.p.commitCursor(name, r.offset, func() error { return r.checkHistory(r.p.view.Load()) })
}

// Read returns the next records: at least one, or else an error. At the end of
// the log that is io.EOF, and a later Read returns what was appended since. When
// ctx ends, the error is the context's own.
func (r *Reader) Read(ctx context.Context) ([]Record, error) {
	if err := r.p.refresh(false); err != nil {
		return nil, r.p.readError(ctx, err)
	}
	var records []Record
	if r.opts.ReuseBuffers {
		records = r.records[:0]
	}
	records, err := r.read(ctx, records)
	if r.opts.ReuseBuffers {
		r.records = records
	}
	if err != nil {
		return nil, r.p.readError(ctx, err)
	}
	return records, nil
}

// readError leaves bare the errors that callers compare with ==.
func (p *Partition) readError(ctx context.Context, err error) error {
	if err == io.EOF || err == ctx.Err() { //nolint:errorlint // a wrapped one has another cause
		return err
	}
	return p.opError("read", err)
}

// read appends at least one record to records, which is empty, or fails.
func (r *Reader) read(ctx context.Context, records []Record) ([]Record, error) {
	for {
		end, err := r.check(ctx)
		if err != nil {
			return records, err
		}
		if records, err = r.decode(ctx, records, end); len(records) > 0 {
			r.floating = false
			return records, nil // an error comes up again at the next read
		}
		r.floating = r.floating && r.offset < end
		switch {
		case err != nil:
		case r.offset < end:
			err = r.fetch(ctx)
		case r.opts.Follow:
			r.p.await(ctx, r.view, r.offset)
			err = r.p.refresh(false)
		default:
			err = io.EOF
		}
		if err != nil {
			return records, err
		}
	}
}

// check moves the reader to the latest view, and returns where to stop.
func (r *Reader) check(ctx context.Context) (end int64, err error) {
	v, err := r.p.openView(ctx)
	if err != nil {
		return 0, err
	}
	if err := r.checkHistory(v); err != nil {
		return 0, err
	}
	if v.history != r.view.history {
		if r.limit != Latest {
			r.limit = min(r.limit, r.view.history.sharedWith(v.history))
		}
		r.seek(r.offset)
	} else if v != r.view && v.newObject(r.view, r.offset) {
		r.seek(r.offset) // a repair may have given up a batch that was read ahead, and its marker
	}
	r.view, end = v, v.end()
	switch {
	case v.start <= r.offset && r.offset <= end:
	case r.floating:
		r.seek(v.start)
	case r.offset >= r.limit && r.offset <= end: // it has all that it came for
	case r.opts.AutoOffsetReset == ResetEarliest:
		r.jump(v.start)
	case r.opts.AutoOffsetReset == ResetLatest:
		r.jump(end)
	default:
		return 0, v.outOfRange(r.offset)
	}
	return min(end, r.limit), nil
}

func (r *Reader) checkHistory(v *view) error {
	if cut := r.view.history.sharedWith(v.history); cut < r.offset && !r.floating {
		return &TruncatedError{Offset: r.offset, Cut: cut}
	}
	return nil
}

func (r *Reader) jump(to int64) {
	if from := max(r.offset, 0); from < to {
		r.missed = append(r.missed, Range{From: from, To: to})
	}
	r.seek(to)
}

// seek forgets all that was read ahead.
func (r *Reader) seek(offset int64) {
	r.offset, r.held, r.batchEnd, r.batches, r.segment = offset, false, 0, nil, nil
	r.decoder.Discard()
	r.transactions = transactions{}
}

// decode appends the records that were read ahead and lie below end, within the bounds.
func (r *Reader) decode(ctx context.Context, records []Record, end int64) ([]Record, error) {
	for room := r.opts.MaxBytes; len(records) < r.opts.MaxRecords; {
		if !r.held && !r.decoder.More() {
			if more, err := r.nextBatch(ctx, end, len(records) == 0); !more {
				return records, err
			}
			continue
		}
		// In its place, because a Record is large.
		n := len(records)
		records = slices.Grow(records, 1)
		record := &records[:n+1][n]
		if r.held {
			*record = r.next
		} else if err := r.decoder.Next(record); err != nil {
			return records, r.malformed(err)
		} else if record.Offset < r.offset {
			continue
		}
		room -= len(record.Key) + len(record.Value)
		for _, h := range record.Headers {
			room -= len(h.Key) + len(h.Value)
		}
		if r.held = room < 0 && n > 0; r.held {
			r.next = *record
			break
		}
		records, r.offset = records[:n+1], record.Offset+1
	}
	return records, nil
}

// nextBatch starts the decoder on the next batch, if there is one to start on.
// idle means that no record in the reader's buffers is still the caller's.
func (r *Reader) nextBatch(ctx context.Context, end int64, idle bool) (bool, error) {
	r.offset = max(r.offset, r.batchEnd)
	if len(r.batches) == 0 {
		return false, nil
	}
	batch, rest := log.First(r.batches)
	if batch.BaseOffset() >= end {
		r.offset = max(r.offset, end)
		return false, nil
	}
	if r.opts.ReuseBuffers {
		if idle {
			r.decoder.Recycle()
		} else if r.decoder.Expanded() > r.opts.MaxBytes {
			return false, nil
		}
	}
	if _, transactional := batch.Transaction(); transactional {
		if hidden, err := r.transactions.hides(ctx, r.p, r.view, batch); err != nil {
			r.seek(r.offset)
			if stands, err := r.p.stands(r.view, err); stands {
				return false, err
			}
			return false, nil
		} else if hidden {
			r.batches, r.batchEnd = rest, batch.NextOffset()
			return true, nil
		}
	}
	r.batch = log.Position{Byte: r.at.Byte - int64(len(r.batches)), Offset: batch.BaseOffset()}
	r.batches, r.batchEnd = rest, batch.NextOffset()
	if err := r.decoder.Reset(batch); err != nil {
		return false, r.malformed(err)
	}
	return true, nil
}

func (r *Reader) malformed(cause error) error {
	err := r.segment.Corrupt(r.batch, cause)
	r.seek(r.offset)
	return err
}

// fetch reads ahead, unless the log changed meanwhile.
func (r *Reader) fetch(ctx context.Context) error {
	if r.buf == nil {
		r.buf = make([]byte, minChunk)
	}
	batches, err := r.place.read(ctx, r.p, r.view, r.buf, r.offset)
	if stands, err := r.p.stands(r.view, err); !stands || err != nil {
		r.seek(r.offset)
		if !stands {
			return nil
		}
		return err
	}
	if r.batches = batches; len(batches) == 0 {
		r.offset = max(r.offset, min(r.at.Offset, r.view.end()))
	}
	outgrown := len(batches) > cap(r.buf)
	switch {
	case r.opts.ReuseBuffers && outgrown:
		r.buf = batches
	case !r.opts.ReuseBuffers && !outgrown:
		r.batches = bytes.Clone(batches) // one allocation for all the records in it
	}
	// A reader that keeps up with the writer never needs a large buffer.
	if cap(r.buf) < maxChunk && r.segment.End().Byte-r.at.Byte > int64(cap(r.buf)) {
		r.buf = make([]byte, min(4*cap(r.buf), maxChunk))
	}
	return nil
}

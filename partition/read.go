package partition

import (
	"context"
	"iter"
	"time"
)

// Records yields the records from an offset to the end of the log as it is now. After
// an error it yields nothing more. If the log is compacted meanwhile, it goes on to the end of
// the compacted part, so that it misses no key.
//
// The records belong to the caller. Neighbouring records share one allocation, so
// copy a small one that you keep for long, or it keeps the others in memory too.
func (p *Partition) Records(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return p.iterate(ctx, from, false)
}

// Follow is Records that waits at the end of the log for more. It ends by
// yielding an error: the context's, ErrClosed, or that of a read.
func (p *Partition) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return p.iterate(ctx, from, true)
}

// Backward yields the records at or below from, newest first, down to the start of the log. Latest
// is the last record. A from that is more than one below the start is ErrOutOfRange, so paging can
// go on from the last offset seen, less one. If a truncation removes a record that was yielded,
// the error is ErrTruncated. If the log is compacted meanwhile, it may miss a key that has
// been written again. The records belong to the caller, as with Records.
func (p *Partition) Backward(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return p.reads.Backward(ctx, p.latest(), from, func(err error) error { return p.readError(ctx, err) })
}

func (p *Partition) iterate(ctx context.Context, from int64, follow bool) iter.Seq2[Record, error] {
	return p.reads.Records(ctx, p.latest(), from, follow, func(err error) error { return p.readError(ctx, err) })
}

// Get returns the record at offset, which belongs to the caller. An offset in a
// gap is ErrNotFound: Compact, Erase and Repair leave gaps, as do Kafka's transactions.
func (p *Partition) Get(ctx context.Context, offset int64) (record Record, err error) {
	record, err = p.reads.Get(ctx, offset)
	return record, p.readError(ctx, err)
}

// OffsetAt returns the lowest offset whose record has a Time at or after t, or
// EndOffset if there is none. Times need not be in order.
//
// A record's Time is rounded down to the millisecond when it is stored. So to find
// a record by the Time that it was appended with, round t down too.
func (p *Partition) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	offset, err := p.reads.OffsetAt(ctx, t)
	return offset, p.readError(ctx, err)
}

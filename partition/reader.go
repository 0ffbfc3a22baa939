package partition

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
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
	_ [0]func() // not comparable, so that a later release can add a field of any type

	// MaxRecords bounds the records of one Read. The default is 1,024.
	MaxRecords int
	// MaxBytes bounds their memory: the keys, values and headers and, beyond their first
	// 4 KiB, the Record and Header values themselves. The default is 1 MiB. A Read returns
	// at least one record, and a Reader holds the whole batch that it is in, decompressed.
	MaxBytes int
	// Follow makes Read wait at the end of the log, in place of returning io.EOF.
	Follow bool
	// ReuseBuffers makes what Read returns valid only until the next Read. In return,
	// Read allocates only when the Reader has been idle, or the batches change in size.
	ReuseBuffers bool
	// AutoOffsetReset lets the Reader jump to the start or the end of the log when its
	// offset is out of range. Missed returns the offsets that it jumped over.
	AutoOffsetReset OffsetReset
}

// Range is the offsets from From up to, but not including, To.
type Range struct{ From, To int64 }

// Reader reads a partition in order, many records at a time. It holds no file and
// needs no closing. It is not safe for concurrent use.
type Reader struct {
	p      *Partition
	reader read.Reader
}

// NewReader returns a Reader that starts at from, which may be Earliest or Latest.
// An offset out of range is an error from Read.
func (p *Partition) NewReader(from int64, opts ReaderOptions) (*Reader, error) {
	s, err := snapshot.Latest(context.Background(), p.source)
	if err != nil {
		return nil, p.opError("read", err)
	}
	checked, err := opts.check()
	if err != nil {
		return nil, p.opError("read", err)
	}
	return &Reader{p: p, reader: p.reads.NewReader(s, from, checked)}, nil
}

func (o *ReaderOptions) check() (read.Options, error) {
	if o.MaxRecords < 0 || o.MaxBytes < 0 {
		return read.Options{}, fmt.Errorf("MaxRecords is %d and MaxBytes is %d; each must be 0, for the default, or more", o.MaxRecords, o.MaxBytes)
	}
	reset, err := settings.OffsetReset(o.AutoOffsetReset)
	return read.Options{
		MaxRecords: o.MaxRecords, MaxBytes: o.MaxBytes, Follow: o.Follow, ReuseBuffers: o.ReuseBuffers,
		ResetToEarliest: reset == ResetEarliest, ResetToLatest: reset == ResetLatest,
	}, err
}

// Read returns the next records: at least one, or else an error. At the end of
// the log that is io.EOF, and a later Read returns what was appended since. When
// ctx ends, the error is the context's own.
func (r *Reader) Read(ctx context.Context) ([]Record, error) {
	records, err := r.reader.Read(ctx)
	return records, r.p.readError(ctx, err)
}

// Offset is where the next Read starts: the offset to commit once the records
// read so far are processed.
func (r *Reader) Offset() int64 { return r.reader.Offset() }

// Missed returns the offsets that AutoOffsetReset has jumped over since the last call.
func (r *Reader) Missed() (missed []Range) {
	for _, skipped := range r.reader.Missed() {
		missed = append(missed, Range(skipped))
	}
	return missed
}

// Commit stores Offset as the named cursor. Unlike CommitCursor, it fails with
// ErrTruncated if TruncateFrom has since removed records that the Reader returned.
func (r *Reader) Commit(name string) error { return r.CommitAt(name, r.Offset()) }

// CommitAt is Commit for a caller that has processed only the records below offset. The Reader
// does not move. An offset past Offset is fs.ErrInvalid.
func (r *Reader) CommitAt(name string, offset int64) error {
	if offset > r.Offset() {
		return r.p.opError("commit a cursor of", fmt.Errorf("offset %d is past the reader, which is at %d: %w", offset, r.Offset(), fs.ErrInvalid))
	}
	return r.p.commitCursor(name, offset, r.reader.CheckEpoch)
}

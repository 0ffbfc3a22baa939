package read

import (
	"cmp"
	"context"
	"iter"
	"sync"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Batches yields the stored batches that have any offset from one up to another, also below the
// start of the log. Each is valid until the next. The caller passes an error to snapshot.ShouldRetry.
func (l *Log) Batches(ctx context.Context, s *snapshot.Snapshot, from, to int64) iter.Seq2[log.Batch, error] {
	return func(yield func(log.Batch, error) bool) {
		var pos position
		buf := batchBuffers.Get().(*[maxChunk]byte)
		defer batchBuffers.Put(buf)
		for next := from; next < min(to, s.End()); next = max(next, pos.at.Offset) {
			batches, err := pos.read(ctx, l, s, buf[:], next)
			if err = cmp.Or(err, ctx.Err()); err != nil {
				yield(nil, err)
				return
			}
			for len(batches) > 0 {
				var b log.Batch
				b, batches = log.First(batches)
				if b.BaseOffset() >= to || !yield(b, nil) {
					return
				}
			}
		}
	}
}

var batchBuffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// Hidden returns a function that reports whether a batch of s belongs to a Kafka transaction that
// did not commit. It must be asked about batches in the order of their offsets.
func (l *Log) Hidden(ctx context.Context, s *snapshot.Snapshot) func(log.Batch) (bool, error) {
	var t transactions
	return func(b log.Batch) (bool, error) { return t.hides(ctx, l, s, b) }
}

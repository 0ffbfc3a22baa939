package read

import (
	"context"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// ReadBatches is that of serving.PartitionMethods.
func (l *Log) ReadBatches(ctx context.Context, buf []byte, from int64) ([]byte, error) {
	if cap(buf) < log.HeaderSize {
		buf = make([]byte, log.HeaderSize)
	}
	for {
		s, err := snapshot.Latest(ctx, l.source)
		if err != nil {
			return nil, err
		}
		offset, end := from, s.End()
		switch {
		case from == Earliest:
			offset = s.Start
		case from == Latest:
			offset = end
		case from < s.Start || from > end:
			return nil, s.OutOfRange(from)
		}
		if offset == end {
			return nil, nil
		}
		batches, err := l.readVisible(ctx, s, buf, offset, end)
		retry, err := snapshot.ShouldRetry(l.source, s, err)
		if err != nil {
			return nil, err
		} else if !retry {
			return batches, nil
		}
	}
}

// readVisible goes on across gaps and segments until a read has a batch that readers may see.
func (l *Log) readVisible(ctx context.Context, s *snapshot.Snapshot, buf []byte, offset, end int64) ([]byte, error) {
	var pos position
	var open transactions
	for ; offset < end; offset = max(offset, pos.at.Offset) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		rest, err := pos.read(ctx, l, s, buf, offset)
		if err != nil {
			return nil, err
		}
		visible := rest[:0]
		for len(rest) > 0 && log.Batch(rest).BaseOffset() < end {
			var b log.Batch
			b, rest = log.First(rest)
			switch hidden, err := open.hides(ctx, l, s, b); {
			case err != nil && len(visible) > 0: // the next read meets the error, as at a transaction that is still open
				return visible, nil
			case err != nil:
				return nil, err
			case !hidden:
				visible = append(visible, b...) // which copies nothing unless a batch before was hidden
			}
		}
		if len(visible) > 0 {
			return visible, nil
		}
	}
	return append(buf[:0], log.EmptyBatch(end-1)...), nil
}

// WaitPast is that of serving.PartitionMethods.
func (l *Log) WaitPast(ctx context.Context, offset int64) error {
	first, err := snapshot.Latest(ctx, l.source)
	for s := first; err == nil && s.End() <= offset && s.Epoch == first.Epoch; {
		l.source.Wait(ctx, s, offset)
		s, err = snapshot.Latest(ctx, l.source)
	}
	return err
}

package operations

import (
	"context"
	"errors"

	"github.com/seglog/seglog/partition"
)

// stream is a partition to read.
type stream struct {
	number    int
	p         *partition.Partition
	from, end int64
}

func (c *consumer) newStream(ctx context.Context, n int, p *partition.Partition) (s stream, err error) {
	s = stream{number: n, p: p}
	switch {
	case c.Last.Given && c.key != nil:
		s.end = p.EndOffset()
		s.from, err = startOfLastWithKey(ctx, p, c.key, c.Last.Value, s.end)
	case c.Last.Given:
		s.end = p.EndOffset() // first, so that later appends do not add to the count
		s.from, err = startOfLast(ctx, p, c.Last.Value, s.end)
	default:
		s.from, err = c.start(ctx, p)
		s.end = p.EndOffset()
	}
	return s, err
}

// startOfLast returns the offset of the oldest of the last count records below end, or end if
// there is no record. It keeps none of them, so that a large count needs no more memory.
func startOfLast(ctx context.Context, p *partition.Partition, count int, end int64) (int64, error) {
	from := end
	for r, err := range p.Backward(ctx, end-1) {
		if err != nil {
			return 0, err
		}
		from = r.Offset
		count--
		if count == 0 {
			break
		}
	}
	return from, nil
}

// startOfLastWithKey is startOfLast for the records of one key.
func startOfLastWithKey(ctx context.Context, p *partition.Partition, key []byte, count int, end int64) (int64, error) {
	var last []int64
	for r, err := range p.RecordsOf(ctx, key, partition.Earliest) {
		if err != nil {
			return 0, err
		} else if r.Offset < end {
			last = append(last[max(len(last)+1-count, 0):], r.Offset)
		}
	}
	if len(last) == 0 {
		return end, nil
	}
	return last[0], nil
}

// start returns the offset at which to begin reading p. For a new group, it also commits that offset.
func (c *consumer) start(ctx context.Context, p *partition.Partition) (int64, error) {
	switch {
	case c.Group != "":
		if offset, err := p.Cursor(c.Group); !errors.Is(err, partition.ErrNotFound) {
			return offset, err
		}
		start := p.StartOffset()
		return start, p.CommitCursor(c.Group, start)
	case c.Since.Given:
		return p.OffsetAt(ctx, c.Since.Value)
	case c.Offset.Given && c.Offset.Value != partition.Latest:
		return c.Offset.Value, nil
	case c.Offset.Given || c.Follow && !c.FromBeginning:
		return p.EndOffset(), nil
	}
	return partition.Earliest, nil
}

package read

import (
	"context"
	"math"
	"time"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// OffsetAt returns the lowest offset whose record has a time at or after t, or the end of
// the log if there is none.
func (l *Log) OffsetAt(ctx context.Context, t time.Time) (int64, error) {
	for {
		s, err := snapshot.Latest(ctx, l.source)
		if err != nil {
			return 0, err
		}
		offset, err := l.search(ctx, s, t)
		retry, err := snapshot.ShouldRetry(l.source, s, err)
		if !retry {
			return offset, err
		}
	}
}

func (l *Log) search(ctx context.Context, s *snapshot.Snapshot, t time.Time) (int64, error) {
	ms, end := ceilMillis(t), s.End()
	summary := s.Summary()
	for i := summary.Before(ms); i <= summary.Len(); i++ {
		info := s.Info(i)
		if info.MaxTime < ms {
			continue
		}
		pos := position{oneBatch: true}
		if err := pos.enter(ctx, l, s, info.Base); err != nil {
			return 0, err
		}
		from, err := pos.segment.Search(ms)
		if err != nil {
			return 0, err
		}
		r := l.NewReader(s, min(max(from, s.Start), end), Options{ReuseBuffers: true})
		r.limit = min(info.Next, end)
		offset, err := r.find(ctx, t)
		if !isEOF(err) {
			return offset, err
		}
	}
	return end, nil
}

// ceilMillis rounds a time up to a millisecond, within the range that records can have.
func ceilMillis(t time.Time) int64 {
	ms := t.UnixMilli()
	switch {
	case t.Unix() < 0:
		return log.NoTime
	case t.Unix() >= math.MaxInt64/1000:
		return math.MaxInt64 / 1000 * 1000
	case t.After(time.UnixMilli(ms)):
		return ms + 1
	}
	return ms
}

// find returns the offset of the reader's next record with a time at or after t, or io.EOF.
func (r *Reader) find(ctx context.Context, t time.Time) (offset int64, err error) {
	for {
		records, err := r.read(ctx)
		if err != nil {
			return 0, err
		}
		for i := range records {
			if !records[i].Time.Before(t) {
				return records[i].Offset, nil
			}
		}
	}
}

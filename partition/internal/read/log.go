package read

import (
	"context"
	"io"
	"iter"
	"math"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Earliest and Latest stand for the start and the end of the log.
const (
	Earliest int64 = math.MinInt64
	Latest   int64 = math.MaxInt64
)

// Log reads one open log.
type Log struct {
	source  snapshot.Source
	current *snapshot.Current // the source's, kept here to save an interface call for each record
	cold    *coldread.Source
	dir     *segment.Dir
}

// New returns a Log that reads the evicted segments of source through coldReads.
func New(source snapshot.Source, coldReads *coldread.Source, dir *segment.Dir) *Log {
	return &Log{source: source, current: source.Current(), cold: coldReads, dir: dir}
}

// Records yields the records from an offset to the end of s or, if follow is set, without
// end. It yields an error last, after passing it through wrap.
func (l *Log) Records(ctx context.Context, s *snapshot.Snapshot, from int64, follow bool, wrap func(error) error) iter.Seq2[log.Record, error] {
	limit := s.End()
	if from == Latest {
		from = limit
	}
	if follow {
		limit = Latest
	}
	return func(yield func(log.Record, error) bool) {
		r := l.NewReader(s, from, Options{Follow: follow, MaxRecords: 128})
		r.limit, r.reuseRecords, r.needsEveryKey = limit, true, true
		for {
			records, err := r.read(ctx)
			if err != nil {
				if !isEOF(err) {
					yield(log.Record{}, wrap(err))
				}
				return
			}
			for i := range records {
				// If the loop's body has changed the log, the records read ahead may be out of date.
				if i > 0 && (l.current.Load() != r.snapshot || ctx.Err() != nil) {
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

// isEOF reports whether a reader has reached its end. A wrapped io.EOF is a failure instead.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // see above

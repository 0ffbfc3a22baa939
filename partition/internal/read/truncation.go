package read

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// CheckTruncation refuses a truncation at point that would keep records of a committed
// Kafka transaction but not its marker, which would hide them. An abort marker may go:
// seglog writes no markers, so nothing can commit those records later.
//
// No batch from the offset noTransactionsFrom on is in a transaction.
func (l *Log) CheckTruncation(s *snapshot.Snapshot, point, noTransactionsFrom int64) error {
	if point <= s.Start || point >= noTransactionsFrom {
		return nil
	}
	removesCommit, err := l.hasCommit(s, point, noTransactionsFrom)
	if !removesCommit && !errors.Is(err, log.ErrCorrupt) { // a damaged batch may have been a marker
		return err
	}
	f := splitFinder{point: point, open: map[int64]int64{}}
	for b, err := range l.Batches(context.Background(), s, s.Start, noTransactionsFrom) {
		// With no sign of a transaction, damage here must not keep the user from truncating
		// other damage away.
		if errors.Is(err, log.ErrCorrupt) && !removesCommit && len(f.open) == 0 {
			break
		} else if err != nil {
			return fmt.Errorf("cannot tell whether a cut at %d would split one of Kafka's transactions; "+
				"repair the log if it is damaged, and try again: %w", point, err)
		}
		f.add(b, s.Start)
		if len(f.open) == 0 && b.NextOffset() >= point {
			break
		}
	}
	return f.refusal()
}

// hasCommit reports whether a commit marker lies in a range of offsets.
func (l *Log) hasCommit(s *snapshot.Snapshot, from, to int64) (bool, error) {
	for b, err := range l.Batches(context.Background(), s, from, to) {
		if err != nil {
			return false, err
		}
		if _, committed, _ := b.Marker(); committed {
			return true, nil
		}
	}
	return false, nil
}

// splitFinder follows a log's transactions in order, to find those that a truncation point
// falls inside. A transaction's range runs from its first offset to just past its marker.
type splitFinder struct {
	point int64
	open  map[int64]int64 // for each producer, the first offset of its open transaction
	split snapshot.Range  // the first committed transaction that point falls inside
	// merged has the ranges of the latest committed transactions, merged where they overlap.
	// A truncation at either end of one splits no transaction.
	merged []snapshot.Range
}

func (f *splitFinder) splits(r snapshot.Range) bool { return r.From < f.point && f.point < r.To }

// add takes in the next batch of a log that starts at start.
func (f *splitFinder) add(b log.Batch, start int64) {
	if producer, ok := b.Transaction(); ok {
		if len(f.open) == 0 {
			f.merged = f.merged[:0]
		}
		if _, begun := f.open[producer]; !begun {
			f.open[producer] = max(b.BaseOffset(), start)
		}
	} else if producer, committed, ok := b.Marker(); ok {
		if first, begun := f.open[producer]; begun && committed {
			f.commit(snapshot.Range{From: first, To: b.NextOffset()})
		}
		delete(f.open, producer)
	}
}

func (f *splitFinder) commit(r snapshot.Range) {
	if f.splits(r) && !f.splits(f.split) {
		f.split = r
	}
	n := len(f.merged)
	for ; n > 0 && f.merged[n-1].To > r.From; n-- {
		r.From = min(r.From, f.merged[n-1].From)
	}
	f.merged = append(f.merged[:n], r)
}

func (f *splitFinder) refusal() error {
	for _, r := range f.merged {
		if f.splits(r) {
			return fmt.Errorf("a cut at %d would hide records below it, of the Kafka transaction that starts at offset %d and commits at %d; "+
				"cut at %d or at %d, the nearest offsets that split none: %w", f.point, f.split.From, f.split.To-1, r.From, r.To, fs.ErrInvalid)
		}
	}
	return nil
}

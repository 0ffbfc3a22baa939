package read

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Batches can only be read forwards. So a backward read takes a window of offsets at a time, and
// yields it in reverse. The window starts small and doubles, so that the cost follows what is yielded.
const (
	firstWindow    = 32
	maxWindowBytes = 2 << 20
)

// Backward yields the records of s at or below from, newest first. It yields an error last,
// after passing it through wrap.
func (l *Log) Backward(ctx context.Context, s *snapshot.Snapshot, from int64, wrap func(error) error) iter.Seq2[log.Record, error] {
	if from == Earliest {
		from = s.Start
	}
	return func(yield func(log.Record, error) bool) {
		b := backward{log: l, snapshot: s, next: min(from, s.End()-1), window: firstWindow}
		var err error
		if from < s.Start-1 {
			err = s.OutOfRange(from)
		} else {
			err = b.run(ctx, yield)
		}
		if err != nil {
			yield(log.Record{}, wrap(err))
		}
	}
}

type backward struct {
	log        *Log
	snapshot   *snapshot.Snapshot
	next       int64 // the highest offset that is still to be yielded
	yieldedEnd int64 // one past the newest record that was yielded, or 0
	window     int64
	stream     *coldread.Stream
}

func (b *backward) run(ctx context.Context, yield func(log.Record, error) bool) error {
	for {
		if err := b.catchUp(ctx); err != nil || b.next < b.snapshot.Start {
			return err
		}
		rewrites := b.snapshot.Rewrites
		records, from, err := b.readWindow(ctx)
		switch {
		case errors.Is(err, errs.ErrOutOfRange), errors.Is(err, errs.ErrTruncated):
			continue // the log has changed, and catchUp decides what follows
		case errors.Is(err, log.ErrCorrupt) && from < b.next:
			b.window = (b.next + 1 - from) / 2 // to reach the records above the damage
			continue
		case err != nil:
			return err
		}
		for _, r := range slices.Backward(records) {
			if err := b.catchUp(ctx); err != nil || r.Offset < b.snapshot.Start {
				return err
			}
			if b.snapshot.Rewrites != rewrites { // the rest of the window may have been erased
				from = r.Offset + 1
				break
			}
			if r.Offset > b.next { // a truncation has removed it
				continue
			}
			b.yieldedEnd = max(b.yieldedEnd, r.Offset+1)
			if !yield(r, nil) {
				return nil
			}
		}
		b.next = min(b.next, from-1)
	}
}

// catchUp moves to the latest snapshot, unless that lacks a record that was yielded.
func (b *backward) catchUp(ctx context.Context) error {
	s, err := b.log.current.LoadOpen(ctx)
	if err != nil {
		return err
	}
	point := b.snapshot.Epoch.UnchangedBelow(s.Epoch)
	if point < b.yieldedEnd {
		return &errs.TruncatedError{Offset: b.yieldedEnd, Cut: point}
	}
	b.snapshot, b.next = s, min(b.next, point-1)
	return nil
}

// readWindow returns the records from some offset up to b.next, all from one segment.
func (b *backward) readWindow(ctx context.Context) (records []log.Record, from int64, err error) {
	s := b.snapshot
	base := s.Segments[s.Find(b.next)].Base()
	if entries := s.EvictedFrom(b.next); len(entries) > 0 {
		base = entries[0].Base
		if b.stream == nil {
			b.stream = b.log.cold.NewStream(s.Prefix.Label, false) // reading ahead would go the wrong way
		}
	}
	from = max(s.Start, base, b.next+1-b.window)
	r := b.log.NewReader(s, from, Options{MaxBytes: maxWindowBytes / 4})
	r.limit, r.reuseRecords, r.position.stream = b.next+1, true, b.stream
	room := newAllowance(maxWindowBytes)
	for {
		more, err := r.read(ctx)
		if isEOF(err) {
			break
		} else if err != nil {
			return nil, from, err
		}
		// A reader finishes the batch in which its limit lies.
		more = slices.DeleteFunc(more, func(r log.Record) bool { return r.Offset > b.next })
		if len(more) == 0 {
			break
		}
		if room.exceeded() { // the older records will be read again
			records, from, room = nil, more[0].Offset, newAllowance(maxWindowBytes)
			b.window = b.next + 1 - from
		}
		for i := range more {
			room.spend(&more[i])
		}
		records = append(records, more...)
	}
	usedWholeWindow := from == b.next+1-b.window
	if usedWholeWindow && room.total > maxWindowBytes/2 {
		b.window *= 2
	}
	return records, from, nil
}

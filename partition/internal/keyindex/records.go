package keyindex

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// RecordsOf yields the records with a key, from an offset to the end of s. It yields an error last,
// after passing it through wrap.
func (ix *Index) RecordsOf(ctx context.Context, s *snapshot.Snapshot, key []byte, from int64, wrap func(error) error) iter.Seq2[log.Record, error] {
	limit := s.End()
	if from == read.Latest {
		from = limit
	}
	return func(yield func(log.Record, error) bool) {
		h := history{index: ix, term: term{bytes: key}, yield: yield, snapshot: s, next: from, limit: limit, atEarliest: from == read.Earliest}
		err := errNilKey
		if key != nil {
			err = h.run(ctx)
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(log.Record{}, wrap(err))
		}
	}
}

// errStopped means that the caller wants no more records.
var errStopped = errors.New("stopped")

// history is how far a search for all the records with a term has got.
type history struct {
	index       *Index
	term        term
	yield       func(log.Record, error) bool
	snapshot    *snapshot.Snapshot // the last that next and limit were checked against
	next, limit int64
	yieldedEnd  int64 // one past the last record that was yielded, or 0
	atEarliest  bool  // it started at Earliest, and has yielded nothing
}

func (h *history) run(ctx context.Context) error {
	for {
		l, err := h.index.begin(ctx, false)
		if err != nil {
			return err
		}
		if err := h.catchUp(l.snapshot, l.end); err != nil {
			return err
		}
		if err = h.search(ctx, &l); !errors.Is(err, errStopped) {
			err = l.settle(err)
		}
		if !errors.Is(err, errChanged) {
			return err
		}
	}
}

// catchUp moves to a later snapshot.
func (h *history) catchUp(s *snapshot.Snapshot, end int64) error {
	point := h.snapshot.Epoch.UnchangedBelow(s.Epoch)
	if point < h.yieldedEnd {
		return &errs.TruncatedError{Offset: h.yieldedEnd, Cut: point}
	}
	if point < h.next && h.next <= h.limit { // the search has passed the point
		h.next = point
	}
	h.limit = min(h.limit, point)
	if s.Rewrites != h.snapshot.Rewrites { // a record may have been dropped in favour of one past the limit
		h.limit = end
	}
	h.snapshot = s
	if h.atEarliest {
		h.next = max(h.next, s.Start)
	}
	if isDone := h.next >= h.limit; h.next > end || h.next < 0 || h.next < s.Start && !isDone {
		return s.OutOfRange(h.next)
	}
	return nil
}

// search yields the records up to the limit, unless the log changes first.
func (h *history) search(ctx context.Context, l *lookup) error {
	room := make([]int64, 0, 128)
	for q := (query{hash: l.hash(h.term)}); h.next < h.limit; {
		src, _, end := l.view.at(h.next)
		q.from, q.to = h.next, min(end, h.limit)
		offsets, err := l.candidates(src, q, room)
		if errors.Is(err, errHole) {
			err = h.scan(ctx, l, q.to)
		} else if err == nil {
			err = h.pick(ctx, l, offsets)
		}
		if err != nil {
			return err
		}
		if len(offsets) < cap(room) {
			h.next = q.to
		}
	}
	return nil
}

// scan reads every record up to an offset.
func (h *history) scan(ctx context.Context, l *lookup, to int64) (err error) {
	reached, scanErr := l.reads.Scan(ctx, l.snapshot, h.next, to, func(r *log.Record) bool {
		if h.term.matches(r) {
			err = h.deliver(ctx, l, read.Clone(*r))
		}
		return err == nil
	})
	if err != nil {
		return err
	}
	h.next = reached
	return scanErr
}

// pick reads the records at some offsets.
func (h *history) pick(ctx context.Context, l *lookup, offsets []int64) error {
	offsets = slices.Compact(offsets) // a record has two entries if its key and its token have one hash
	var records []log.Record
	for len(offsets) > 0 {
		records = records[:0]
		n, err := l.reads.Pick(ctx, l.snapshot, offsets, func(r log.Record) {
			if h.term.matches(&r) {
				records = append(records, r)
			}
		})
		if err = l.settle(err); err != nil {
			return err
		}
		for _, r := range records {
			if err := h.deliver(ctx, l, r); err != nil {
				return err
			}
		}
		h.next, offsets = offsets[n-1]+1, offsets[n:]
	}
	return nil
}

// deliver yields a record, unless the log has changed since it was read, as by the loop's body.
func (h *history) deliver(ctx context.Context, l *lookup, r log.Record) error {
	now, err := l.current.LoadOpen(ctx)
	if err != nil {
		return err
	}
	if now.Epoch != l.snapshot.Epoch || now.Rewrites != l.snapshot.Rewrites || r.Offset < now.Start {
		return errChanged
	}
	h.next, h.yieldedEnd, h.atEarliest = r.Offset+1, r.Offset+1, false
	if !h.yield(r, nil) {
		return errStopped
	}
	return nil
}

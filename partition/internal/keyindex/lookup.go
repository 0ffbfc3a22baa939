package keyindex

import (
	"context"
	"errors"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// These never leave the package.
var (
	errChanged  = errors.New("the log or the index changed, so the look-up must start again")
	errHole     = errors.New("the key index does not cover these offsets")
	errMustRead = errors.New("the look-up has to read the log")
)

// lookup searches the log as it was at one time.
type lookup struct {
	*Index
	snapshot *snapshot.Snapshot
	end      int64 // the snapshot has every offset below this
	view     *view // of the snapshot's epoch, or nil if the index is off
	// memoryOnly makes the look-up fail with errMustRead where it would read the log.
	memoryOnly bool
}

// begin starts a look-up in the log as it is now.
func (ix *Index) begin(ctx context.Context, memoryOnly bool) (lookup, error) {
	for {
		s, err := snapshot.Latest(ctx, ix.source)
		if err != nil {
			return lookup{}, err
		}
		if ix.engine == nil {
			ix.follow(ctx, s)
		}
		l := lookup{Index: ix, snapshot: s, end: s.End(), view: ix.view.Load(), memoryOnly: memoryOnly}
		if l.view != nil && (l.view.epoch != s.Epoch || !l.view.table.canReach(s)) {
			l.view = ix.change(func(v *view, s *snapshot.Snapshot) {
				if !v.table.canReach(s) {
					v.table = newTable(s.End())
				}
			})
		}
		// If the log has rolled, the end may lie in a segment that s lacks.
		if ix.current.Load() == s {
			err := l.fillTable(ctx)
			return l, err
		}
	}
}

// canReach reports whether the table can be filled to the end of s, within its bound and without the store.
func (t *table) canReach(s *snapshot.Snapshot) bool {
	return s.End()-t.from <= maxOffsets && t.end.Load() >= s.LocalStart()
}

// fillTable adds the records that the table lacks. What cannot be read stays a hole, and a look-up
// that needs it meets the error again.
func (l *lookup) fillTable(ctx context.Context) error {
	if l.view == nil || l.view.table.end.Load() >= l.end {
		return nil
	}
	t := l.view.table
	if err := l.fillMu.Lock(ctx); err != nil {
		return err
	}
	defer l.fillMu.Unlock()
	switch from := t.end.Load(); {
	case from >= l.end:
	case l.memoryOnly:
		return errMustRead
	default:
		entries, reached, _ := l.readEntries(ctx, l.snapshot, l.view.secret, from, l.end)
		t.extend(entries, reached)
	}
	return nil
}

// readEntries returns the entries of the records of s from an offset up to reached, which is to
// unless they are too many or there is an error.
func (ix *Index) readEntries(ctx context.Context, s *snapshot.Snapshot, key secret, from, to int64) (entries []entry, reached int64, err error) {
	entries = make([]entry, 0, min(2*min(to-from, maxOffsets), maxOffsets))
	reached, err = ix.reads.Scan(ctx, s, from, to, func(r *log.Record) bool {
		entries = key.appendEntries(entries, r)
		return int64(len(entries)) < maxOffsets-1 // a record has two at most
	})
	return entries, reached, err
}

// candidates is source.find. If a run fails, the error is errChanged or, if its range has to be
// scanned instead, errHole.
func (l *lookup) candidates(src source, q query, offsets []int64) ([]int64, error) {
	switch src := src.(type) { // a call through the interface would move offsets to the heap
	case *table:
		return src.find(q, offsets)
	case *run:
		found, err := src.find(q, offsets)
		if err == nil {
			return found, nil
		} else if errors.Is(err, errRunClosed) {
			return nil, errChanged
		}
		l.drop(src, err)
	}
	l.noteHole(q.to)
	return nil, errHole
}

// settle is called after a search, with its error. It returns errChanged unless the result counts.
func (l *lookup) settle(searchErr error) error {
	retry, err := snapshot.ShouldRetry(l.source, l.snapshot, searchErr)
	if retry {
		return errChanged
	}
	return err
}

// lostRecords reports whether retention or a rewrite has removed records since the look-up began.
// A key that it did not find may then have a record after its end.
func (l *lookup) lostRecords() bool {
	now := l.current.Load()
	return now.Start != l.snapshot.Start || now.Rewrites != l.snapshot.Rewrites
}

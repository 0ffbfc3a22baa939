package keyindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// ErrNoRecord is what Last returns, unwrapped, for a key that is absent.
var ErrNoRecord = fmt.Errorf("no record has that key: %w", errs.ErrNotFound)

var errNilKey = fmt.Errorf("a nil key is no key; the empty key is []byte{}: %w", fs.ErrInvalid)

// Last returns the newest record with a key.
func (ix *Index) Last(ctx context.Context, key []byte) (log.Record, error) {
	if key == nil {
		return log.Record{}, errNilKey
	}
	var epoch *snapshot.Epoch
	var from int64 // in that epoch, no record below this has the key
	for {
		l, err := ix.begin(ctx, false)
		if err != nil {
			return log.Record{}, err
		}
		if l.snapshot.Epoch != epoch {
			epoch, from = l.snapshot.Epoch, 0
		}
		record, found, err := l.newest(ctx, term{bytes: key}, from)
		switch err = l.settle(err); {
		case errors.Is(err, errChanged):
		case err != nil:
			return log.Record{}, err
		case found:
			return record, nil
		case l.lostRecords():
			from = l.end
		default:
			return log.Record{}, ErrNoRecord
		}
	}
}

// newest returns the newest record at or after from that has a term.
func (l *lookup) newest(ctx context.Context, t term, from int64) (record log.Record, found bool, err error) {
	from = max(from, l.snapshot.Start)
	room := make([]int64, 0, 1)
	q := query{hash: l.hash(t), to: l.end, newestFirst: true}
	l.view.prefetch(q.hash, from)
	for q.to > from {
		src, first, _ := l.view.at(q.to - 1)
		q.from = max(first, from)
		offsets, err := l.candidates(src, q, room)
		switch {
		case err == nil && len(offsets) == 0:
			q.to = q.from
		case l.memoryOnly:
			err = errMustRead
		case errors.Is(err, errHole):
			record, found, err = l.reads.FindLast(ctx, l.snapshot, q.from, q.to, t.clone().matches)
			q.to = q.from
		case err == nil:
			_, err = l.reads.Pick(ctx, l.snapshot, offsets, func(r log.Record) { record, found = r, t.matches(&r) })
			q.to = offsets[0]
		}
		if err != nil || found {
			return record, found, err
		}
	}
	return log.Record{}, false, nil
}

func (l *lookup) hash(t term) uint64 {
	if l.view == nil {
		return 0
	}
	return l.view.secret.hash(t)
}

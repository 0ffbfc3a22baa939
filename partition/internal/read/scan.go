package read

import (
	"cmp"
	"context"
	"errors"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Scan calls visit for each record of s in [from, to), until visit returns false. A record is
// valid only during the call. Every record of s below reached has been visited. After an error,
// the caller must ask snapshot.ShouldRetry.
func (l *Log) Scan(ctx context.Context, s *snapshot.Snapshot, from, to int64, visit func(*log.Record) bool) (reached int64, err error) {
	const guessedSize, minRead = 256, 4 << 10 // so that a scan of few offsets does not read far past them
	g := getters.Get().(*getter)
	defer g.release()
	size := minRead + min(to-from, int64(len(g.buf)-minRead)/guessedSize)*guessedSize
	sc := scanner{log: l, snapshot: l.renewed(s), decoder: &g.decoder, visit: visit, reached: from, to: to}
	for sc.reached < sc.to && err == nil {
		err = sc.readOnce(ctx, g.buf[:size:size])
	}
	return min(sc.reached, sc.to), err
}

// renewed returns the latest snapshot if that has all the records of s, in the same tiers, and
// otherwise s. A read-only log can close the segments of s at any Refresh, and open them anew.
func (l *Log) renewed(s *snapshot.Snapshot) *snapshot.Snapshot {
	now := l.current.Load()
	if now.Epoch == s.Epoch && now.Rewrites == s.Rewrites && now.Start == s.Start && now.LocalBase() == s.LocalBase() {
		return now
	}
	return s
}

type scanner struct {
	log          *Log
	snapshot     *snapshot.Snapshot
	decoder      *log.Decoder
	visit        func(*log.Record) bool
	reached, to  int64 // to comes down to reached once visit has had enough
	position     position
	transactions transactions
	record       log.Record
}

// errChanged never reaches a user, as snapshot.ShouldRetry then says to retry.
var errChanged = errors.New("the log changed meanwhile")

func (sc *scanner) readOnce(ctx context.Context, buf []byte) error {
	batches, err := sc.position.read(ctx, sc.log, sc.snapshot, buf, sc.reached)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	retry, err := snapshot.ShouldRetry(sc.log.source, sc.snapshot, nil)
	if retry || err != nil {
		return cmp.Or(err, errChanged)
	}
	sc.snapshot = sc.log.renewed(sc.snapshot)
	for len(batches) > 0 && sc.reached < sc.to {
		batch, rest := log.First(batches)
		hidden, err := sc.transactions.hides(ctx, sc.log, sc.snapshot, batch)
		if err != nil {
			return err
		}
		if !hidden {
			if err := sc.decode(batch); err != nil {
				return sc.position.segment.Corrupt(sc.position.startOf(batches), err)
			}
		}
		batches, sc.reached = rest, batch.NextOffset()
	}
	sc.reached = max(sc.reached, sc.position.at.Offset)
	return nil
}

func (sc *scanner) decode(batch log.Batch) error {
	sc.decoder.Discard()
	sc.decoder.Recycle()
	if err := sc.decoder.Reset(batch); err != nil {
		return err
	}
	sc.decoder.Skip(sc.reached)
	for r := &sc.record; sc.decoder.More(); {
		if err := sc.decoder.Next(r); err != nil || r.Offset >= sc.to {
			return err
		}
		if r.Offset < sc.reached {
			continue
		}
		sc.reached = r.Offset + 1
		wantsMore := sc.visit(r)
		if !wantsMore {
			sc.to = sc.reached
		}
	}
	return nil
}

// FindLast returns the newest record of s in [from, to) that matches. The caller must then
// ask snapshot.ShouldRetry.
func (l *Log) FindLast(ctx context.Context, s *snapshot.Snapshot, from, to int64, matches func(*log.Record) bool) (record log.Record, found bool, err error) {
	// The log can only be read forwards. The window grows, so that the cost follows the distance.
	for window := int64(firstWindow); to > from && !found; {
		start := max(from, to-window)
		reached, err := l.Scan(ctx, s, start, to, func(r *log.Record) bool {
			if matches(r) {
				record, found = Clone(*r), true
			}
			return true
		})
		switch {
		case err == nil:
			to, window = start, min(2*window, maxScanWindow)
		case errors.Is(err, log.ErrCorrupt) && reached < to-1:
			found, window = false, (to-reached)/2 // a match above the damage makes it harmless
		default:
			return log.Record{}, false, err
		}
	}
	return record, found, nil
}

const maxScanWindow = 1 << 20

package keyindex

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// scope says what an update indexes.
type scope struct {
	from      int64 // it leaves the holes below this
	atLeast   int64 // it leaves the offsets after the last run if there are fewer than this
	localOnly bool  // it leaves the evicted segments
	sync      bool  // it first syncs the log, so that all of that can be indexed
	rewritten bool  // it replaces the runs that are older than the last rewrite
	brief     bool  // it leaves the merges that would take long
	until     int64 // it leaves the offsets from here on, so that it ends while appends go on
}

// Update indexes the local segments. It must come before an eviction, or the index would have to
// read the evicted records from the store.
func (ix *Index) Update(ctx context.Context) {
	if ix.view.Load() != nil {
		ix.report(ix.update(ctx, scope{atLeast: 1, localOnly: true, sync: true}))
	}
}

// Tidy removes the runs whose records have all left the log, and those beyond the disk budget.
func (ix *Index) Tidy(ctx context.Context) {
	if ix.view.Load() == nil {
		return
	}
	_ = ix.withFiles(ctx, ix.sweepLocked) // the next update tries again, and reports any failure
	ix.wakeIfIncomplete(runOffsets)
}

// update writes runs for the holes in scope, and merges runs. It goes on past offsets that
// cannot be read, and returns the first error.
func (ix *Index) update(ctx context.Context, sc scope) (failure error) {
	rule := mergeRule{maxEntries: maxEntries}
	if sc.brief {
		rule.maxEntries = 2 * maxOffsets
	}
	sc.until = ix.current.Load().End()
	if sc.sync && ix.current.Synced() < sc.until {
		if _, _, err := ix.engine.Durable(); err != nil {
			return err
		}
	}
	for {
		err := ix.withFiles(ctx, func() error { return errors.Join(ix.sweepLocked(), ix.mergeLocked(ctx, rule)) })
		if !errors.Is(err, errNoRoom) { // a merge can wait for room
			failure = cmp.Or(failure, err)
		}
		h, found := ix.nextHole(sc)
		if !found || ctx.Err() != nil {
			return cmp.Or(failure, ctx.Err())
		}
		entries, reached, readErr := ix.readEntries(ctx, h.snapshot, h.view.secret, h.From, h.To)
		changed, readErr := snapshot.ShouldRetry(ix.source, h.snapshot, readErr)
		if changed && !ix.current.Load().Closed {
			continue
		}
		if reached > h.From {
			if err := ix.fill(ctx, h, entries, reached); err != nil {
				return cmp.Or(failure, err)
			}
		}
		if readErr != nil {
			failure, sc.from = cmp.Or(failure, readErr), afterFailure(h.snapshot, reached, readErr)
		}
	}
}

// afterFailure returns the offset at which to go on after a read at offset has failed: the next
// segment, or the first local one if the store has failed.
func afterFailure(s *snapshot.Snapshot, offset int64, cause error) int64 {
	if offset < s.LocalBase() && !errors.Is(cause, log.ErrCorrupt) {
		return s.LocalBase()
	}
	for info := range s.Infos {
		if info.Base > offset {
			return info.Base
		}
	}
	return max(s.End(), offset+1)
}

// hole is a range of synced offsets that needs a run.
type hole struct {
	snapshot.Range
	snapshot *snapshot.Snapshot
	view     *view
}

// nextHole returns the first hole in scope.
func (ix *Index) nextHole(sc scope) (_ hole, found bool) {
	var status snapshot.Status
	v := ix.change(func(*view, *snapshot.Snapshot) { status = ix.current.Status() })
	if v == nil || status.Closed || v.epoch != status.Epoch || ix.engine.Failed() {
		return hole{}, false
	}
	s, parts := status.Snapshot, v.parts
	if sc.rewritten {
		parts = slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return p.run.Rewrites != s.Rewrites })
	}
	from, to := max(sc.from, s.Start), min(status.Synced, sc.until)
	if sc.localOnly {
		from = max(from, s.LocalStart())
	}
	r, found := holeIn(parts, from, to)
	if !found || r.From >= v.runsEnd() && r.To-r.From < sc.atLeast {
		return hole{}, false
	}
	return hole{r, s, v}, true
}

// holeIn returns the first range in [from, to) that parts do not cover.
func holeIn(parts []part, from, to int64) (_ snapshot.Range, found bool) {
	for _, p := range parts {
		if p.from > from {
			to = min(to, p.from)
			break
		}
		from = max(from, p.to)
	}
	return snapshot.Range{From: from, To: to}, from < to
}

// fill writes the run for a hole, whose entries were read up to the offset reached.
func (ix *Index) fill(ctx context.Context, h hole, entries []entry, reached int64) error {
	entries = sorted(entries)
	// Readers see a rewrite before it is durable. If a crash undid it, the run would lack the
	// records that came back. A rewrite holds the engine's Tx to its end.
	if err := ix.engine.Edit(func(*engine.Tx) error { return nil }); err != nil {
		return err
	}
	return ix.withFiles(ctx, func() error {
		// A Purge may have run since the entries were read, or the index been turned off.
		v, s := ix.view.Load(), ix.current.Load()
		if v == nil || v.secret != h.view.secret || s.Rewrites != h.snapshot.Rewrites {
			return nil
		}
		fillsHole := func(p part) bool { return p.from <= h.From && h.From < p.to && p.run.Rewrites == s.Rewrites }
		if slices.ContainsFunc(v.parts, fillsHole) { // another update was first
			return nil
		}
		planned := header{From: h.From, To: reached, Rewrites: s.Rewrites}.plan(int64(len(entries)))
		return ix.addRunLocked(h.view, planned, func(w *runWriter) error {
			for _, e := range entries {
				w.add(e)
			}
			return nil
		})
	})
}

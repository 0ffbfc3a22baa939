package keyindex

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Purge leaves the index with no entry for a record that has left the log. Nothing says which
// records a rewrite removed, so the runs from before it are made again from the log. A run that
// cannot be replaced is removed, unless the cause is one that passes: ctx, or the store.
func (ix *Index) Purge(ctx context.Context) error {
	rewrites := ix.current.Load().Rewrites
	isOld := func(p part) bool { return p.run.Rewrites < rewrites }
	hasUnused := func(p part) bool { return isOld(p) || !p.isWhole() }
	var parts []part
	ix.change(func(v *view, s *snapshot.Snapshot) {
		if v.rewrites != s.Rewrites {
			v.rewrites, v.table = s.Rewrites, newTable(v.table.from)
		}
		parts = v.parts
	})
	if slices.ContainsFunc(parts, isOld) {
		err := ix.update(ctx, scope{atLeast: 1, rewritten: true})
		if ctx.Err() != nil || errors.Is(err, errs.ErrUnavailable) {
			return cmp.Or(err, ctx.Err())
		}
		ix.report(err)
	}
	return ix.withFiles(ctx, func() error {
		if err := ix.mergeLocked(ctx, mergeRule{exact: true, maxEntries: maxEntries}); ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		ix.change(func(v *view, _ *snapshot.Snapshot) { v.parts = slices.DeleteFunc(v.parts, hasUnused) })
		if err := ix.sweepLocked(); err != nil {
			return err
		}
		ix.wakeIfIncomplete(runOffsets)
		return ix.syncRemovalsLocked()
	})
}

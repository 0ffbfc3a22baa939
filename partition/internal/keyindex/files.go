package keyindex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// withFiles calls f under filesMu, unless the index is closed.
func (ix *Index) withFiles(ctx context.Context, f func() error) error {
	if err := ix.filesMu.Lock(ctx); err != nil {
		return err
	}
	defer ix.filesMu.Unlock()
	if ix.closed {
		return errs.ErrClosed
	}
	return f()
}

func listRuns(dir *segment.Dir) ([]string, error) {
	names, err := meta.Root(dir).List()
	return slices.DeleteFunc(names, func(name string) bool { return !isRunName(name) }), err
}

// follow keeps a read-only index in step with the writer's setting and runs. It looks at the
// directory only if the writer may have a run that would save a scan or shorten the table.
func (ix *Index) follow(ctx context.Context, s *snapshot.Snapshot) {
	v := ix.view.Load()
	isStale := (v != nil) != ix.isOn()
	if v != nil && !isStale {
		hole, _ := holeIn(v.parts, s.Start, math.MaxInt64)
		isStale = v.epoch != s.Epoch || v.rewrites != s.Rewrites || hole.From < v.table.from ||
			s.End()-v.loadedAt >= runOffsets || !v.table.canReach(s)
	}
	if isStale {
		_ = ix.withFiles(ctx, func() error { // the look-up meets the same error
			ix.loadLocked()
			return nil
		})
	}
}

// loadLocked publishes a view of the runs in the directory, or none if the index is off. The writer
// removes the files that the view does not use.
func (ix *Index) loadLocked() {
	status := ix.current.Status()
	s, isOn := status.Snapshot, ix.isOn()
	names, err := listRuns(ix.dir)
	var candidates []part
	var wasAhead bool
	for _, name := range names {
		r, openErr := ix.openLocked(name)
		if openErr != nil {
			err = errors.Join(err, openErr)
			continue
		}
		if !r.isOpen.Load() { // it left the index, and its file could not be removed
			continue
		}
		to := min(r.To, ix.unchangedBelow(r, s))
		if to > status.Synced && ix.engine != nil {
			wasAhead = true // the log was put back to an earlier state, and will give these offsets out again
			continue
		}
		candidates = append(candidates, within([]part{{r, r.From, to}}, s.Start, status.End())...)
	}

	if isOn {
		ix.publish(ix.newView(candidates, s, status.End()))
	} else {
		ix.publish(nil)
	}
	sweepErr := ix.sweepLocked()
	if ix.engine == nil {
		return
	}
	if wasAhead {
		sweepErr = errors.Join(sweepErr, ix.syncRemovalsLocked())
	}
	ix.engine.Warn("some files of the key index could not be used", errors.Join(err, sweepErr))
}

// openLocked returns the run with a name. If the file is not a run, the writer removes it.
func (ix *Index) openLocked(name string) (*run, error) {
	if i := slices.IndexFunc(ix.runs, func(r *run) bool { return r.path.Base() == name }); i >= 0 {
		return ix.runs[i], nil
	}
	path := meta.Root(ix.dir).Join(name)
	r, err := openRun(path, ix.engine != nil)
	if err != nil {
		r = &run{path: path}
	}
	ix.runs = append(ix.runs, r)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return r, err
}

// unchangedBelow returns the offset below which s has the records that a run was made from.
func (ix *Index) unchangedBelow(r *run, s *snapshot.Snapshot) int64 {
	switch {
	case r.Log != s.ID || r.Epoch > s.Epoch.Number || r.Rewrites > s.Rewrites:
		return 0
	case r.Epoch == s.Epoch.Number:
		return math.MaxInt64
	}
	c, _, err := meta.ReadCheckpoint(ix.dir)
	if err != nil || c.Epoch < s.Epoch.Number {
		return 0
	}
	return c.UnchangedBelow(r.Epoch)
}

// newView makes a view of s, which ends at end. It keeps the present table if it can.
func (ix *Index) newView(candidates []part, s *snapshot.Snapshot, end int64) *view {
	v, old := &view{epoch: s.Epoch, rewrites: s.Rewrites, loadedAt: end}, ix.view.Load()
	switch parts := arrange(candidates); {
	case len(parts) > 0:
		v.secret = parts[0].run.Secret
	case old != nil:
		v.secret = old.secret
	default:
		v.secret = newSecret()
	}
	v.parts = arrange(slices.DeleteFunc(candidates, func(p part) bool { return p.run.Secret != v.secret }))
	from := max(v.runsEnd(), s.LocalStart())
	switch {
	case old == nil || old.epoch != v.epoch || old.secret != v.secret || old.rewrites != v.rewrites:
		v.table = newTable(from)
	case old.table.from < from:
		v.table = old.table.after(from)
	default:
		v.table = old.table
	}
	return v
}

// sweepLocked closes the runs that the view does not use. The writer also removes their files.
func (ix *Index) sweepLocked() (err error) {
	var parts []part
	if v := ix.change(ix.fitBudget); v != nil {
		parts = v.parts
	}
	var kept []*run
	for _, r := range ix.runs {
		if slices.ContainsFunc(parts, func(p part) bool { return p.run == r }) {
			kept = append(kept, r)
			continue
		}
		r.close()
		if ix.engine == nil {
			continue
		}
		if removeErr := r.path.Remove(); removeErr != nil {
			kept, err = append(kept, r), removeErr
		}
		ix.removed = true
	}
	ix.runs = kept
	if ix.engine != nil {
		ix.engine.CountKeyIndex(ix.spaceLocked())
	}
	return err
}

// fitBudget gives up the oldest runs if the disk budget was lowered after they were written.
// Eviction does not shrink the index, so it could otherwise keep every append out.
func (ix *Index) fitBudget(v *view, _ *snapshot.Snapshot) {
	if ix.engine == nil {
		return
	}
	room := ix.engine.KeyIndexLimit()
	for i, p := range slices.Backward(v.parts) {
		isCounted := slices.ContainsFunc(v.parts[i+1:], func(later part) bool { return later.run == p.run })
		if !isCounted {
			room -= budget.Blocks(p.run.size())
		}
		if room < 0 {
			v.parts = v.parts[i+1:]
			return
		}
	}
}

// syncRemovalsLocked keeps a crash from bringing back the files that were removed.
func (ix *Index) syncRemovalsLocked() error {
	if !ix.removed {
		return nil
	}
	err := ix.engine.SyncDir()
	ix.removed = err != nil
	return err
}

func (ix *Index) spaceLocked() (space int64) {
	for _, r := range ix.runs {
		space += budget.Blocks(r.size())
	}
	return space
}

var errNoRoom = fmt.Errorf("%w in disk.budget.bytes, of which the key index may take half", errs.ErrFull)

// addRunLocked writes a run of the epoch of v, and puts it in place of what covered its range.
func (ix *Index) addRunLocked(v *view, planned header, fill func(*runWriter) error) (err error) {
	defer func() { err = errors.Join(err, ix.sweepLocked()) }()
	if !ix.engine.GrowKeyIndex(budget.Blocks(planned.size())) {
		return errNoRoom
	}
	planned.Log, planned.Secret, planned.Epoch = ix.current.Load().ID, v.secret, v.epoch.Number
	path, err := writeRun(meta.Root(ix.dir), planned, fill)
	if err != nil {
		return err
	}
	r, err := ix.openLocked(path.Base())
	if err != nil {
		return err
	}
	ix.change(func(now *view, s *snapshot.Snapshot) {
		for _, p := range within([]part{{r, r.From, r.To}}, s.Start, v.epoch.UnchangedBelow(s.Epoch)) {
			now.parts = overlay(now.parts, p)
		}
	})
	return nil
}

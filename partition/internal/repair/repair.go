package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/keyindex"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Options configure Repair.
type Options struct {
	Engine engine.Options
	// These are Tier, Cold and TrustTier of partition.RepairOptions.
	Store      cold.Store
	Cold       []snapshot.Range
	TrustStore bool
}

// repair is what both phases of a repair use.
type repair struct {
	opts       Options
	dir        *segment.Dir
	lock       *meta.LockedDir
	quarantine *quarantine.Files
	report     *Report
	journal    []Damage
}

// Repair removes the damage in a partition, and adds it to report.
func Repair(ctx context.Context, opts Options, report *Report) error {
	lock, err := engine.Lock(opts.Engine)
	if err != nil {
		return err
	}
	opts.Cold = slices.Clone(opts.Cold)
	r := &repair{opts: opts, dir: opts.Engine.Dir, lock: lock, report: report}
	err = r.run(ctx)
	r.reportJournal()
	return explain(err)
}

// run releases the lock.
func (r *repair) run(ctx context.Context) error {
	if err := (&offline{repair: r}).run(ctx); err != nil {
		return errors.Join(err, r.lock.Abandon())
	}
	e, err := engine.Open(r.lock, r.opts.Engine, func(found *scan.Result) error {
		r.report.noteAll(found.BadSeals...)
		return nil
	})
	if err != nil {
		return errors.Join(err, r.lock.Abandon())
	}
	reads := coldread.NewSource(r.opts.Store)
	defer reads.Close()
	if err := newOnline(r, e, reads).run(ctx); err != nil {
		return errors.Join(err, e.Abort())
	}
	return errors.Join(r.repairKeyIndex(ctx), e.Close())
}

// repairKeyIndex removes the damaged files of the key index. After any other damage it removes
// them all, as the repair may have brought back records that they lack. Finish syncs the directory.
func (r *repair) repairKeyIndex(ctx context.Context) error {
	logWasDamaged := len(r.report.Damage) > 0 || len(r.journal) > 0
	damage, err := keyindex.RemoveDamaged(ctx, r.dir)
	r.report.noteAll(damage...)
	if err == nil && logWasDamaged {
		return keyindex.RemoveAll(r.dir)
	}
	return err
}

// Finish opens a repaired partition, which builds the indexes and the seals of the segments that
// changed, and then removes the journal.
func Finish(opts engine.Options) error {
	lock, err := engine.Lock(opts)
	if err != nil {
		return err
	}
	e, err := engine.Open(lock, opts, (*scan.Result).RefuseDamage)
	if err != nil {
		return explain(errors.Join(err, lock.Abandon()))
	}
	if err := e.Close(); err != nil {
		return explain(err)
	}
	// The removal needs no sync. If a crash undoes it, the next repair only repeats the report.
	return vfs.At(meta.Root(opts.Dir).String()).Join(journalName).Remove()
}

// explain says what to do about an error of the disk's. The engine's advice, to reopen the
// partition, is of no use to a caller of Repair.
func explain(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, log.ErrUnknownOutcome) {
		err = cause
	}
	if vfs.IsFull(err) {
		return fmt.Errorf("%w for a copy of the damaged files: free some, or else move the oldest .log files to another disk, and repair again; "+
			"those that the store has are then evicted, and the others are reported as lost: %w", errs.ErrFull, err)
	}
	return err
}

package repair

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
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
}

// Repair removes the damage in a partition, and adds it to report. The segments that it
// changes have no indexes or seals until the partition is next opened.
func Repair(ctx context.Context, opts Options, report *Report) error {
	lock, err := engine.Lock(opts.Engine)
	if err != nil {
		return err
	}
	r := &repair{opts: opts, dir: opts.Engine.Dir, lock: lock, report: report}
	if err := (offline{r}).run(ctx); err != nil {
		return errors.Join(err, lock.Release())
	}
	e, err := engine.Open(lock, opts.Engine, func(found *scan.Result) error {
		report.noteAll(found.BadSeals...)
		return nil
	})
	if err != nil {
		return errors.Join(err, lock.Release())
	}
	reads := coldread.NewSource(opts.Store)
	defer reads.Close()
	if err := newOnline(r, e, reads).run(ctx); err != nil {
		return errors.Join(err, e.Abort())
	}
	return e.Close()
}

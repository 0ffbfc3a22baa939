package compaction

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Erase removes the records that match picks from every segment and object, and returns how many
// of them readers could see.
func (c *Compactor) Erase(ctx context.Context, match func(log.Record) bool) (removed int64, err error) {
	if err := c.mu.Lock(ctx); err != nil {
		return 0, err
	}
	defer c.mu.Unlock()
	e := &eraser{match: match}
	defer func() { removed += e.result.RemovedRecords }()
	defer errs.Recover("the function given to Erase", &err)
	for {
		s := c.Engine.Current().Load() // before the seal, as a truncation may make a sealed segment active again
		if err := c.seal(ctx); err != nil {
			return removed, err
		}
		removed += e.result.RemovedRecords
		e.rewriter = c.newRewriter(s)
		if err := e.run(ctx, s); !errors.Is(err, errTruncated) {
			return removed, err
		}
	}
}

type eraser struct {
	rewriter
	match func(log.Record) bool
}

func (e *eraser) run(ctx context.Context, s *snapshot.Snapshot) error {
	end := e.Engine.Checkpoint().Synced.Segment
	if err := e.rewrite(ctx, 0, end, job{clean: e.clean}); err != nil {
		return err
	}
	// Segments that lie wholly below the start were not rewritten, so none may stay on the disk.
	if err := e.Engine.Edit(func(tx *engine.Tx) error { return tx.DeleteBefore(tx.Snapshot().Start) }); err != nil {
		return err
	}
	if err := e.deleteUnusedObjects(ctx); err != nil {
		return err
	}
	e.warnOfCopies(s)
	return e.reportDamage("its records cannot be erased")
}

// clean also asks about the records that readers cannot see, since their bytes are stored all the same.
func (e *eraser) clean(b log.Batch, hidden bool) (cleaned, error) {
	c, err := e.keepOnly(b, func(r *log.Record) bool { return !e.match(read.Clone(*r)) })
	if hidden {
		c.removed = 0
	}
	return c, err
}

// warnOfCopies logs the places that may still have erased records. s is from before the erasure.
func (e *eraser) warnOfCopies(s *snapshot.Snapshot) {
	dir := meta.Root(e.Dir).String()
	listing, err := meta.List(e.Dir)
	e.Engine.Warn("quarantine files, which Erase does not change, could not be listed", err)
	for _, path := range quarantine.Find(e.Dir, listing).Paths() {
		e.Logger.Warn("a quarantine file may have erased records; delete it", "dir", dir, "path", path)
	}
	for _, name := range append(listing.EndingIn(".log.deleted"), listing.EndingIn(".log.cleaned")...) {
		e.Logger.Warn("a file that Kafka left may have erased records; delete it", "dir", dir, "path", meta.Root(e.Dir).Join(name).String())
	}
	owners := map[[16]byte]bool{s.ID: true}
	for _, entry := range s.Uploaded {
		if !owners[entry.Owner] {
			owners[entry.Owner] = true
			e.Logger.Warn("inherited objects may have erased records; erase them in the original too, or purge it",
				"dir", dir, "archive", cold.Prefix{Label: s.Prefix.Label, ID: entry.Owner}.String())
		}
	}
}

package partition

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/segment"
)

// findArchive returns the store's archive of the partition with an identity, or nil.
// It lists the whole store, as the label may have been lost with the manifest.
func (p *Partition) findArchive(ctx context.Context, id [16]byte) (*cold.Archive, error) {
	listing, err := p.cold.store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for home, edition := range cold.Editions(listing) {
		if home.ID == id {
			return p.cold.store.Fetch(ctx, edition)
		}
	}
	return nil, nil
}

// repairManifest makes a lost manifest again from the store's archive. The segments
// that are still local will be uploaded again.
func (p *Partition) repairManifest(ctx context.Context, s *survey, report *Report) error {
	cause := p.readManifest(s)
	if !errors.Is(cause, ErrCorrupt) {
		return cause
	}
	c := s.checkpoint
	home, entries := cold.NewHome(p.dir.Path, c.ID), cold.Entries(nil)
	if needed := c.Cold.LocalStart > c.Start; needed || p.opts.Tier != nil {
		a, err := p.findArchive(ctx, c.ID)
		switch {
		case err != nil:
			return errors.Join(cause, err)
		case a != nil:
			home, entries = a.Home, a.Entries.Below(c.Cold.LocalStart).From(c.Start)
		}
		if !entries.Cover(c.Start, c.Cold.LocalStart) {
			return fmt.Errorf("%w, and this store has no copy of it; give the log's own store, or make the backup or the restore again", cause)
		}
	}
	if err := p.giveUp(manifestName, cause, report); err != nil {
		return err
	}
	s.stored.Cold.lower(c.Cold.LocalStart)
	if err := p.createCheckpoint(s.stored); err != nil {
		return err
	}
	_, err := cold.WriteManifest(p.path(manifestName), home, c.Cold.Serial, entries)
	return err
}

// recallCold completes a checkpoint that was made up from the local files, with the
// segments below them that the store's archive has.
func (p *Partition) recallCold(ctx context.Context, l listing, c *checkpoint) error {
	if !l.has(manifestName) && p.opts.Tier == nil {
		return nil
	}
	if m, err := cold.OpenManifest(p.path(manifestName)); err == nil {
		c.ID = m.Home.ID
	}
	a, err := p.findArchive(ctx, c.ID)
	first := l.logs()[0]
	switch {
	case err != nil || a == nil && (first == 0 || !l.has(manifestName)):
		return err
	case a == nil:
		return fmt.Errorf("the checkpoint is lost, and this store knows nothing of the log; give the log's own store, or remove %s to give up what is cold: %w",
			p.path(manifestName), ErrCorrupt)
	}
	entries := a.Entries.Below(first)
	c.Generation, c.Cold = a.Generation+1, coldMarks{Serial: int64(len(entries)), Edition: a.Edition}
	c.Start = max(c.Start, min(a.Start, c.Mark.Offset))
	if n := len(entries); n > 0 {
		end := entries[n-1].Next
		c.Start, c.DenseFrom = a.Start, max(c.DenseFrom, denseFrom(entries))
		c.Cold.LocalStart, c.Cold.Published, c.Cold.End = end, end, end
	}
	if _, err := cold.WriteManifest(p.path(manifestName), a.Home, c.Cold.Serial, entries); err != nil {
		return err
	}
	return p.syncer.dir.Sync()
}

// fallBackOnCold evicts a damaged segment if the store has it whole, so that nothing
// is lost. If not, it makes sure that the repaired segment will be uploaded.
func (p *Partition) fallBackOnCold(ctx context.Context, seg *segment.Segment) (evicted bool, err error) {
	v, end := p.view.Load(), seg.End().Offset
	entries := v.uploaded.From(seg.Base()).Below(end)
	if len(entries) == 0 {
		return false, nil
	}
	whole := entries[len(entries)-1].Next == end
	for stream := p.cold.source.NewStream(v.home.Label, true); whole && len(entries) > 0; entries = entries[1:] {
		found, err := stream.Verify(ctx, entries)
		if err != nil {
			return false, err
		}
		whole = len(found.Damage) == 0
	}
	if whole {
		if err := p.publish(ctx); err != nil {
			return false, err
		}
	}
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	if !whole || p.coldMarks().Published < end {
		return false, p.rewindLocked(seg.Base())
	}
	if err := p.evictLocked(v.find(end)); err != nil {
		return false, err
	}
	return true, p.unlinkDroppedLocked()
}

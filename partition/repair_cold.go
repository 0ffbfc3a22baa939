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
func (p *Partition) findArchive(ctx context.Context, id [16]byte) (*cold.RemoteManifest, error) {
	listing, err := p.cold.store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for home, edition := range cold.LatestManifests(listing) {
		if home.ID == id {
			return p.cold.store.Fetch(ctx, edition)
		}
	}
	return nil, nil
}

// repairManifest makes a lost manifest again from the store's archive.
func (p *Partition) repairManifest(ctx context.Context, s *survey, report *Report) error {
	cause := p.readManifest(s)
	if !errors.Is(cause, ErrCorrupt) {
		return cause
	}
	c := s.checkpoint
	home, entries := cold.NewPrefix(p.dir.Path, c.ID), cold.Entries(nil)
	if needed := c.Cold.LocalStart > c.Start; needed || p.opts.Tier != nil {
		a, err := p.findArchive(ctx, c.ID)
		switch {
		case err != nil:
			return errors.Join(cause, err)
		case a != nil:
			uncut := c.lowestCutSince(a.Generation)
			home, entries = a.Prefix, p.stillTrue(a, c.Cold.LocalStart, uncut).Below(c.Cold.End).From(c.Start)
		}
		if !entries.Below(c.Cold.LocalStart).Cover(c.Start, c.Cold.LocalStart) {
			return fmt.Errorf("%w, and this store has no copy of it; give the log's own store, or make the backup or the restore again", cause)
		}
	}
	if err := p.giveUp(manifestName, cause, report); err != nil {
		return err
	}
	end := c.Cold.LocalStart
	if n := len(entries); n > 0 {
		end = entries[n-1].Next
	}
	s.stored.Cold.lower(end)
	if err := p.createCheckpoint(s.stored); err != nil {
		return err
	}
	_, err := cold.WriteManifest(p.path(manifestName), home, c.Cold.Serial, entries)
	return err
}

// stillTrue returns the archive's entries that no truncation has outdated: those below
// the first local segment, and up to the last that a local seal bears out. One without a
// seal also counts if it lies below uncut, where no truncation since has reached.
func (p *Partition) stillTrue(a *cold.RemoteManifest, local, uncut int64) cold.Entries {
	dir, end := segment.Dir{Path: p.dir.Path, ID: a.Prefix.ID}, local
	for _, e := range a.Entries.From(local) {
		seg, err := dir.Sealed(e.Base)
		if err == nil && seg.Info() != e.Info {
			break
		}
		if err == nil || e.Next <= uncut {
			end = e.Next
		}
	}
	return a.Entries.Below(end)
}

// recallCold completes a checkpoint that was made up from the local files, with the
// segments below them that the store's archive has.
func (p *Partition) recallCold(ctx context.Context, l listing, c *checkpoint) error {
	if !l.has(manifestName) && p.opts.Tier == nil {
		return nil
	}
	if m, err := cold.OpenManifest(p.path(manifestName)); err == nil {
		c.ID = m.Prefix.ID
	} else if errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	a, err := p.findArchive(ctx, c.ID)
	first := l.logs()[0]
	switch {
	case err != nil || a == nil && (first == 0 || !l.has(manifestName)):
		return err
	case a == nil:
		return fmt.Errorf("the checkpoint is lost, and this store knows nothing of the log; give the log's own store, make the backup or the restore again, or remove %s to give up what is cold: %w",
			p.path(manifestName), ErrCorrupt)
	}
	// The segment before the first local one was published before it was evicted.
	if below := cold.Recorded(p.path(manifestName)).Below(first); len(below) > 0 && !p.cold.trusted {
		if e := below[len(below)-1]; e.Next == first && first > a.Start && !knows(a, e) {
			return errOldCopy(e, a.Prefix.Label, "no archive with this object")
		}
	}
	entries := p.stillTrue(a, first, 0)
	c.Generation, c.Cold = a.Generation+1, coldMarks{Serial: int64(len(entries)), Version: a.Version}
	c.Start, c.OwnFrom = max(c.Start, min(a.Start, c.Mark.Offset)), min(c.OwnFrom, a.OwnFrom)
	if evicted := entries.Below(first); len(evicted) > 0 {
		c.Start, c.DenseFrom, c.Cold.LocalStart = a.Start, max(c.DenseFrom, denseFrom(evicted)), evicted[len(evicted)-1].Next
	}
	if n := len(entries); n > 0 {
		c.Cold.Published, c.Cold.End = entries[n-1].Next, entries[n-1].Next
	}
	if _, err := cold.WriteManifest(p.path(manifestName), a.Prefix, c.Cold.Serial, entries); err != nil {
		return err
	}
	return p.syncer.dir.Sync()
}

// fallBackOnCold evicts a damaged segment if the store has it whole, so that nothing
// is lost.
func (p *Partition) fallBackOnCold(ctx context.Context, seg *segment.Segment) error {
	end := seg.End().Offset
	if len(p.view.Load().uploaded.From(seg.Base()).Below(end)) == 0 {
		return nil
	}
	if err := p.audit(ctx); err != nil {
		return err
	}
	v := p.view.Load()
	own := v.uploaded.From(seg.Base()).Below(end)
	damage, err := p.firstColdDamage(ctx, v, own)
	if err != nil {
		return err
	}
	whole := damage == nil && len(own) > 0 && own[len(own)-1].Next == end
	if whole {
		// The local segments before it are evicted with it, so their objects must be whole too.
		if damage, err = p.firstColdDamage(ctx, v, v.uploaded.From(v.segments[0].Base()).Below(seg.Base())); err == nil && damage != nil {
			return fmt.Errorf("%w; that keeps the segment at offset %d, which only the store has whole, from being evicted: copy the first %d bytes of %s over its .log, and repair again",
				damage, seg.Base(), own[0].Size, own[0].Name(v.home.Label))
		}
		if err == nil {
			err = p.refuseOldCopy(ctx)
		}
		if err == nil {
			err = p.publish(ctx)
		}
		if err != nil {
			return err
		}
	}
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	if !whole || p.coldMarks().Published < end {
		return nil
	}
	if err := p.evictLocked(v.find(end)); err != nil {
		return err
	}
	return p.unlinkDroppedLocked()
}

// forgetUploads makes sure that a segment is uploaded again once it is repaired.
func (p *Partition) forgetUploads(seg *segment.Segment) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	return p.forgetUploadsLocked(seg.Base())
}

func (p *Partition) firstColdDamage(ctx context.Context, v *view, entries cold.Entries) (*CorruptError, error) {
	for stream := p.cold.source.NewStream(v.home.Label, true); len(entries) > 0; entries = entries[1:] {
		if found, err := verifyTwice(ctx, stream, v.home.Label, entries); err != nil {
			return nil, err
		} else if len(found.Damage) > 0 {
			return found.Damage[0].Cause, p.confirmMissing(ctx, &object{entries[0], found})
		}
	}
	return nil, nil
}

package partition

import (
	"errors"
	"slices"
)

// DeleteBefore makes offset the start of the log, even in the middle of a batch,
// and unlinks the sealed segments that lie wholly below it. It is durable when it
// returns, and needs no free space. An offset at or below the start changes
// nothing; one that is negative or past the end is ErrOutOfRange.
//
// If it removes uploaded records it tells the store, and waits up to two seconds for
// that. Their objects go in the next Retain.
func (p *Partition) DeleteBefore(offset int64) error {
	before := p.view.Load()
	err := p.deleteBefore(offset)
	if err == nil && offset > before.start && len(before.uploaded) > 0 {
		p.announce()
	}
	return p.opError("delete from", err)
}

func (p *Partition) deleteBefore(offset int64) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	err := p.writable()
	if v := p.view.Load(); err == nil && (offset < 0 || offset > v.end()) {
		err = v.outOfRange(offset)
	} else if err == nil {
		err = p.moveStartLocked(max(offset, v.start))
	}
	if err == nil {
		err = p.unlinkDroppedLocked()
	}
	return err
}

// moveStartLocked records a start, and takes the segments below it out of the
// log. It needs upkeep.mu.
func (p *Partition) moveStartLocked(start int64) error {
	if v := p.view.Load(); start > v.start {
		if err := p.needStore(v, v.start); err != nil {
			return err
		}
	}
	sealedBelow, err := p.commitStart(start)
	if err != nil {
		return err
	}
	old := p.view.Load()
	gone := old.segments[:old.find(min(start, sealedBelow))]
	if start == old.start && len(gone) == 0 {
		return nil
	}
	for _, s := range gone {
		p.upkeep.dropped = append(p.upkeep.dropped, dropped{base: s.Base(), space: footprint(s)})
		p.counters.dropped(s.Info().Size)
	}
	for _, e := range old.coldOnly().Below(start) {
		p.counters.dropped(e.Size)
	}
	p.tail.mu.Lock()
	p.updateViewLocked(func(v *view) {
		v.start, v.segments, v.uploaded = start, slices.Clone(v.segments[len(gone):]), v.uploaded.From(start)
	})
	p.budget.dropped = spaceOf(p.upkeep.dropped)
	p.tail.mu.Unlock()
	p.warn("a dropped segment did not close", closeSegments(gone, nil))
	p.expireTornTailsLocked(start)
	return nil
}

// commitStart returns the base of the first segment that is not sealed.
func (p *Partition) commitStart(start int64) (int64, error) {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	f, depth := &p.syncer.file, sealRolled
	if start > f.checkpoint.Mark.Offset {
		depth = syncData
	}
	if err := p.flushTailLocked(depth); err != nil {
		return 0, err
	}
	if c := f.checkpoint; start > c.Start {
		c.Start = start
		if err := f.commit(c); err != nil {
			return 0, p.fail(err)
		}
	}
	return f.checkpoint.Mark.Segment, nil
}

// dropped is a segment that has left the log, and the space that it still takes.
type dropped struct{ base, space int64 }

// unlinkDroppedLocked needs upkeep.mu. What it cannot unlink waits for the next
// call. It needs no sync: after a crash, Open unlinks what lies below the start.
func (p *Partition) unlinkDroppedLocked() (err error) {
	if len(p.upkeep.dropped) == 0 {
		return nil
	}
	p.upkeep.dropped = slices.DeleteFunc(p.upkeep.dropped, func(d dropped) bool {
		removeErr := p.dir.Remove(d.base)
		err = errors.Join(err, removeErr)
		return removeErr == nil
	})
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.budget.dropped = spaceOf(p.upkeep.dropped)
	return err
}

func spaceOf(list []dropped) (space int64) {
	for _, d := range list {
		space += d.space
	}
	return space
}

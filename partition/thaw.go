package partition

import (
	"context"
	"errors"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// thawed is the part of a cold segment that a truncation keeps. It is downloaded
// before the truncation takes its locks, to become the active segment.
type thawed struct {
	entry cold.Entry
	known segment.Known
	path  string
}

var errMoved = errors.New("the segment changed tiers")

// thaw returns nil if the offset is not cold.
func (p *Partition) thaw(offset int64) (*thawed, error) {
	v := p.view.Load()
	entries := v.coldFrom(offset)
	if offset < v.start || len(entries) == 0 {
		return nil, nil
	}
	if err := errors.Join(p.writable(), p.needStore(v, offset)); err != nil {
		return nil, err
	}
	t := &thawed{entry: entries[0], path: p.dir.File(entries[0].Base, segment.Log) + vfs.TempSuffix}
	t.known.Synced = log.Position{Offset: offset}
	stream := p.cold.source.NewStream(v.home.Label, true)
	var err error
	if offset > t.entry.Base {
		var seg *segment.Segment
		if seg, err = stream.Open(context.Background(), entries[:1], true); err == nil {
			t.known, err = seg.Cut(offset)
		}
		t.known.Vouch = segment.Vouch{Gaps: t.known.Vouch.Gaps} // the indexes stay in the store
	}
	if err == nil {
		err = vfs.WriteFile(t.path, vfs.Section(stream, 0, t.known.Synced.Byte-int64(len(t.known.Patch))))
	}
	if err == nil {
		return t, nil
	}
	if stands, _ := p.stands(v, err); !stands {
		err = errMoved
	}
	return nil, err
}

// placeLocked gives a thawed segment its name. Below LocalStart that means
// nothing, and Open removes it, until the intent is written.
func (p *Partition) placeLocked(t *thawed) error {
	// An unlink that is still owed must not meet the segments that take these names.
	p.upkeep.dropped = slices.DeleteFunc(p.upkeep.dropped, func(d dropped) bool {
		return d.base >= t.entry.Base && p.dir.Remove(d.base) == nil
	})
	p.budget.dropped = spaceOf(p.upkeep.dropped)
	if slices.ContainsFunc(p.upkeep.dropped, func(d dropped) bool { return d.base >= t.entry.Base }) {
		return errors.New("an evicted segment cannot be unlinked; Retain says why")
	}
	if err := vfs.At(t.path).Rename(t.path, p.dir.File(t.entry.Base, segment.Log)); err != nil {
		return err
	}
	t.path = p.dir.File(t.entry.Base, segment.Log)
	if err := p.syncer.dir.Sync(); err != nil {
		return p.fail(err)
	}
	return nil
}

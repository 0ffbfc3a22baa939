package partition

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// A damaged object is never changed. What is readable in it is uploaded under a new
// name, and the repair commits when a manifest with that entry takes the place of the
// old one. Whichever of the two objects is left out, a later pass collects.

// object is an evicted segment, and what a repair found in it.
type object struct {
	entry cold.Entry
	found segment.Findings
}

// missing reports whether the store said that it has no such object.
func (o *object) missing() bool { return len(o.found.Damage) > 0 && o.found.Damage[0].To.Byte == 0 }

// readable returns the .log without its damage, which must be sorted.
func (o *object) readable(log io.ReaderAt) io.Reader {
	var kept []io.Reader
	from := int64(0)
	for _, d := range o.found.Damage {
		kept, from = append(kept, vfs.Section(log, from, d.From.Byte-from)), d.To.Byte
	}
	if o.found.Batches > 0 { // or else there may be no object
		kept = append(kept, vfs.Section(log, from, o.entry.Size-from))
	}
	return io.MultiReader(kept...)
}

// judgeObjects verifies the evicted segments that hold any of some offsets.
func (p *Partition) judgeObjects(ctx context.Context, offsets []Range, open *openTransactions) (objects []*object, err error) {
	v := p.view.Load()
	stream := p.cold.source.NewStream(v.home.Label, true)
	for _, e := range v.coldOnly() {
		if !slices.ContainsFunc(offsets, func(r Range) bool { return max(r.From, e.Base) < min(r.To, e.Next) }) {
			open.skip(e.Base)
			continue
		}
		// In another store, or one that is not mounted, every object would look lost.
		if err := p.audit(ctx); err != nil {
			return nil, err
		}
		o := &object{entry: e}
		if o.found, err = verifyTwice(ctx, stream, v.home.Label, cold.Entries{e}); err != nil {
			return nil, err
		}
		open.follow(segment.Remote(e.Name(v.home.Label), &e.Layout, stream, nil), &o.found)
		objects = append(objects, o)
	}
	return objects, p.confirmMissing(ctx, objects...)
}

// verifyTwice verifies the first of entries, and believes in damage only if a second
// download has the same.
func verifyTwice(ctx context.Context, stream *cold.Stream, label string, entries cold.Entries) (segment.Findings, error) {
	whole := func(f segment.Findings) bool { return len(f.Damage) == 0 && f.Stale == nil }
	first, err := stream.Verify(ctx, entries)
	if err != nil || whole(first) {
		return first, err
	}
	stream.Forget()
	second, err := stream.Verify(ctx, entries)
	if err != nil || whole(second) {
		return second, err
	}
	if (first.Stale == nil) != (second.Stale == nil) ||
		!slices.EqualFunc(first.Damage, second.Damage, func(a, b segment.Damage) bool { return a.From == b.From && a.To == b.To }) {
		return second, cold.InconsistentDownload(entries[0].Name(label))
	}
	return second, nil
}

// repairObjects replaces the objects that are damaged, and tells the store.
func (p *Partition) repairObjects(ctx context.Context, objects []*object, report *Report) error {
	if len(objects) == 0 {
		return nil
	}
	if err := p.refuseOldCopy(ctx); err != nil {
		return err
	}
	for _, o := range objects {
		reported := report.add(o.found, p.view.Load().start)
		if len(reported) == 0 && o.found.Stale == nil {
			continue
		}
		if err := p.repairObject(ctx, o, reported); err != nil {
			return err
		}
	}
	// After a crash, an archive ahead of the manifest would pass for that of an old copy.
	if err := p.syncer.dir.Sync(); err != nil {
		return err
	}
	p.cold.published = nil // its version does not change with an entry
	return p.publish(ctx)
}

func (p *Partition) repairObject(ctx context.Context, o *object, reported []Damage) error {
	v := p.view.Load()
	stream := p.cold.source.NewStream(v.home.Label, true)
	stream.Enter(ctx, cold.Entries{o.entry})
	var err error
	for i, d := range o.found.Damage {
		if reported[i].SavedAs, err = p.setAside(d.From.Offset, damagedKind, io.NewSectionReader(stream, d.From.Byte, d.To.Byte-d.From.Byte)); err != nil {
			return err
		}
	}
	if err := p.syncer.dir.Sync(); err != nil {
		return err
	}
	entry, err := p.uploadReadable(ctx, o, stream)
	if err != nil {
		return err
	}
	c := p.syncer.file.checkpoint
	c.DenseFrom = max(c.DenseFrom, denseFrom(cold.Entries{entry}))
	if err := p.commitRepair(c); err != nil {
		return err
	}
	return p.replaceEntry(entry)
}

// uploadReadable stores the segment without its damage, and with new indexes.
func (p *Partition) uploadReadable(ctx context.Context, o *object, data io.ReaderAt) (cold.Entry, error) {
	layout := segment.Layout{Info: o.entry.Info}
	layout.Gaps = layout.Gaps || len(o.found.Damage) > 0
	path := p.dir.File(layout.Base, segment.Log) + vfs.TempSuffix
	if err := vfs.WriteFile(path, o.readable(data)); err != nil {
		return cold.Entry{}, err
	}
	defer func() { p.warn("a downloaded segment stays until the next open", vfs.Remove(path)) }()
	file, err := vfs.Open(path, os.O_RDONLY)
	if err != nil {
		return cold.Entry{}, err
	}
	defer file.Close()
	if layout.Size, err = file.Size(); err != nil {
		return cold.Entry{}, err
	}
	seg := segment.Remote(path, &layout, file, nil)
	if _, _, err := seg.Reindex(); err != nil {
		return cold.Entry{}, err
	}
	image, err := seg.Image(ctx)
	if err != nil {
		return cold.Entry{}, err
	}
	v := p.view.Load()
	return p.cold.store.Upload(ctx, v.home, v.history.generation, image)
}

// replaceEntry writes the manifest anew, since an entry that is added replaces all after it too.
func (p *Partition) replaceEntry(e cold.Entry) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	v := p.view.Load()
	entries := slices.Concat(v.uploaded.Below(e.Base), cold.Entries{e}, v.uploaded.From(e.Next))
	m, err := cold.WriteManifest(p.path(manifestName), v.home, p.coldMarks().Serial, entries)
	if err != nil {
		return err
	}
	p.setManifestLocked(m)
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.updateViewLocked(func(v *view) { v.uploaded = entries })
	return nil
}

package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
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
		return second, cold.Fickle(entries[0].Name(label))
	}
	return second, nil
}

// confirmMissing asks the store's listing about the objects that it did not serve.
// Nothing of those can be set aside, and a later pass deletes any that is there after all.
func (p *Partition) confirmMissing(ctx context.Context, objects ...*object) error {
	if !slices.ContainsFunc(objects, (*object).missing) {
		return nil
	}
	archives, err := p.relatedArchives(ctx)
	if err != nil {
		return err
	}
	home := p.view.Load().home
	for _, o := range objects {
		if !o.missing() {
			continue
		}
		name := o.entry.Name(home.Label)
		if err := p.checkKnown(o.entry, archives); err != nil {
			return err
		}
		listing, err := p.cold.store.List(ctx, name)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(listing, func(l tier.Object) bool { return l.Name == name && !l.Unfinished }) {
			return fmt.Errorf("%w: the cold store lists %s, but does not serve it; if that lasts, delete the object to give it up", ErrUnavailable, name)
		}
	}
	return nil
}

// checkKnown refuses a store that lacks a published object, unless it once had it.
func (p *Partition) checkKnown(e cold.Entry, archives []*cold.Archive) error {
	if p.cold.trusted || e.Base >= p.coldMarks().Published || slices.ContainsFunc(archives, func(a *cold.Archive) bool { return knows(a, e) }) {
		return nil
	}
	return errOldCopy(e, p.view.Load().home.Label, "neither this object nor an archive with it")
}

// knows reports whether an archive shows that its store once had an object: it names
// it, or is that of an owner that has dropped it since.
func knows(a *cold.Archive, e cold.Entry) bool {
	return slices.Contains(a.Entries, e) || a.Home.ID == e.Owner && e.Next <= a.Start
}

func errOldCopy(e cold.Entry, label, has string) error {
	return &CorruptError{Path: e.Name(label), Offset: e.Base, Reason: "the store has " + has + ", so it may be an old copy; " +
		"give the log's own store or, if this is all that is left of it, repair with RepairOptions.TrustTier (repair --trust-tier)"}
}

// refuseOldCopy comes before a repair's first write to the store. An archive published in
// an old copy would name the objects that it never had, which would then pass for lost.
func (p *Partition) refuseOldCopy(ctx context.Context) error {
	if p.cold.current {
		return nil
	}
	v := p.view.Load()
	listing, err := p.cold.store.List(ctx, v.home.Label+"/")
	if err != nil {
		return err
	}
	if lacking := v.uploaded.Lacking(v.home.Label, listing); len(lacking) > 0 {
		archives, err := p.relatedArchives(ctx)
		if err != nil {
			return err
		}
		for _, e := range lacking {
			if err := p.checkKnown(e, archives); err != nil && !(cold.Entries{e}).AnyListed(v.home.Label, listing) {
				return err
			}
		}
	}
	p.cold.current = true
	return nil
}

// relatedArchives returns those that can be read of this partition, its originals and its
// copies. It audits the store again, as its volume may have gone.
func (p *Partition) relatedArchives(ctx context.Context) ([]*cold.Archive, error) {
	if err := p.cold.talk.enter(ctx); err != nil {
		return nil, err
	}
	defer p.cold.talk.leave()
	if _, _, err := p.inspect(ctx); err != nil {
		return nil, err
	}
	archives, err := fetchArchives(ctx, p.opts.Tier, p.view.Load().home.Label)
	if errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnavailable) {
		err = nil
	}
	return archives, err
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

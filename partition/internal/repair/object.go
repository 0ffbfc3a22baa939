package repair

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// A damaged object is never changed. What is readable in it is uploaded under a new name, and
// the repair commits when a manifest with the new entry replaces the old one. A later
// retention run deletes whichever of the two objects the manifest does not list.

// object is an uploaded segment, and what a repair found in it.
type object struct {
	entry cold.Entry
	found segment.Findings
}

// missing reports whether the store said that it has no such object.
func (o *object) missing() bool { return len(o.found.Damage) > 0 && o.found.Damage[0].To.Byte == 0 }

func (r *online) newStream() *coldread.Stream {
	return r.reads.NewStream(r.snapshot().Prefix.Label, true)
}

// verifyObjects verifies the evicted segments that hold any offset of Options.Cold.
func (r *online) verifyObjects(ctx context.Context, open *openTransactions) (objects []*object, err error) {
	s, stream := r.snapshot(), r.newStream()
	for _, e := range s.Evicted() {
		overlaps := func(wanted snapshot.Range) bool { return max(wanted.From, e.Base) < min(wanted.To, e.Next) }
		if !slices.ContainsFunc(r.opts.Cold, overlaps) {
			open.skip(e.Base)
			continue
		}
		// In another log's store, or one that is not mounted, every object would look lost.
		if err := r.tierer.ValidateOnce(ctx); err != nil {
			return nil, err
		}
		o, err := r.verifyObject(ctx, stream, cold.Entries{e})
		if err != nil {
			return nil, err
		}
		open.follow(segment.Remote(e.Name(s.Prefix.Label), &e.Layout, stream, nil), &o.found)
		objects = append(objects, o)
	}
	return objects, r.confirmMissing(ctx, objects...)
}

// forgetDamagedUploads makes retention upload a local segment again if its object is damaged,
// which eviction would not notice. It does notice an object that is missing. The log does not
// need these objects yet, so only a repair of cold offsets fails if the store cannot be reached.
func (r *online) forgetDamagedUploads(ctx context.Context) error {
	s, stream := r.snapshot(), r.newStream()
	for entries := s.Uploaded.From(s.LocalBase()); len(entries) > 0; entries = entries[1:] {
		o, err := r.verifyObject(ctx, stream, entries)
		if errors.Is(err, errs.ErrUnavailable) && len(r.opts.Cold) == 0 {
			return nil
		} else if err != nil {
			return err
		}
		if isDamaged(o.found) && !o.missing() {
			r.report.noteAll(sidefile.Corrupt(o.entry.Name(s.Prefix.Label), "the object is damaged, so the local segment will be uploaded again"))
			return r.engine.Edit(func(tx *engine.Tx) error { return tx.ForgetUploadsFrom(o.entry.Base) })
		}
	}
	return nil
}

// firstObjectDamage returns the first damage to the records in any of entries, or nil.
func (r *online) firstObjectDamage(ctx context.Context, entries cold.Entries) (*log.CorruptError, error) {
	for stream := r.newStream(); len(entries) > 0; entries = entries[1:] {
		o, err := r.verifyObject(ctx, stream, entries)
		if err != nil {
			return nil, err
		}
		if len(o.found.Damage) > 0 {
			return o.found.Damage[0].Cause, r.confirmMissing(ctx, o)
		}
	}
	return nil, nil
}

// verifyObject verifies the first of entries. The stream reads ahead into the others.
func (r *online) verifyObject(ctx context.Context, stream *coldread.Stream, entries cold.Entries) (*object, error) {
	verify := func(again bool) (segment.Findings, bool, error) {
		if again {
			stream.Forget()
		}
		found, err := stream.Verify(ctx, entries)
		return found, err == nil && isDamaged(found), err
	}
	found, err := cold.DownloadTwice(entries[0].Name(r.snapshot().Prefix.Label), verify, sameDamage)
	return &object{entries[0], found}, err
}

func sameDamage(a, b segment.Findings) bool {
	sameRange := func(a, b segment.Damage) bool { return a.From == b.From && a.To == b.To }
	return (a.Stale == nil) == (b.Stale == nil) && slices.EqualFunc(a.Damage, b.Damage, sameRange)
}

// repairObjects replaces the objects that are damaged, and publishes the result.
func (r *online) repairObjects(ctx context.Context, objects []*object) error {
	if len(objects) == 0 {
		return nil
	}
	if err := r.refuseOldCopy(ctx); err != nil {
		return err
	}
	for _, o := range objects {
		reported := r.report.addSegment(o.found, r.snapshot().Start)
		if !isDamaged(o.found) {
			continue
		}
		if err := r.repairObject(ctx, o, reported); err != nil {
			return err
		}
	}
	return r.tierer.Republish(ctx)
}

func (r *online) repairObject(ctx context.Context, o *object, reported []Damage) (err error) {
	stream := r.newStream()
	stream.Enter(ctx, cold.Entries{o.entry})
	for i, d := range o.found.Damage {
		if reported[i].SavedAs, err = r.quarantineFrom(stream, d); err != nil {
			return err
		}
	}
	if err := errors.Join(r.lock.Sync(), r.saveJournal()); err != nil {
		return err
	}
	entry, err := r.uploadReadable(ctx, o, stream)
	if err != nil {
		return err
	}
	return r.engine.Edit(func(tx *engine.Tx) error { return tx.ReplaceUpload(entry) })
}

// uploadReadable stores the segment without its damage, and with new indexes.
func (r *online) uploadReadable(ctx context.Context, o *object, data io.ReaderAt) (cold.Entry, error) {
	layout := segment.Layout{Info: o.entry.Info}
	layout.Gaps = layout.Gaps || len(o.found.Damage) > 0
	readable := segfile.WithoutDamage(data, o.entry.Size, o.found.Damage)
	if o.found.Batches == 0 { // there may be no object to read
		readable = bytes.NewReader(nil)
	}
	path := meta.SegmentFile(r.dir, layout.Base, segment.Log).Temp()
	if err := path.WriteFile(readable); err != nil {
		return cold.Entry{}, err
	}
	defer func() { r.engine.Warn("a downloaded segment stays until the next open", path.Remove()) }()
	file, err := path.Open(os.O_RDONLY)
	if err != nil {
		return cold.Entry{}, err
	}
	defer file.Close()
	if layout.Size, err = file.Size(); err != nil {
		return cold.Entry{}, err
	}
	seg := segment.Remote(path.String(), &layout, file, nil)
	if _, _, err := seg.Reindex(); err != nil {
		return cold.Entry{}, err
	}
	image, err := seg.Image(ctx)
	if err != nil {
		return cold.Entry{}, err
	}
	s := r.snapshot()
	return r.opts.Store.Upload(ctx, s.Prefix, s.Epoch.Number, image, false)
}

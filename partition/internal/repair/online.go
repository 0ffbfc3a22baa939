package repair

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/partition/internal/tiering"
	"github.com/seglog/seglog/segment"
)

// online is the second phase of a repair, which removes damage from segments and objects.
type online struct {
	*repair
	engine *engine.Engine
	reads  *coldread.Source
	tierer *tiering.Tierer

	storeIsCurrent bool                      // refuseOldCopy has accepted the store
	downloaded     map[*segment.Segment]bool // the damaged segments whose .log was replaced with the store's
}

func newOnline(r *repair, e *engine.Engine, reads *coldread.Source) *online {
	o := &online{repair: r, engine: e, reads: reads, downloaded: map[*segment.Segment]bool{}}
	o.tierer = o.newTierer(true)
	return o
}

func (r *online) newTierer(keepLostUploads bool) *tiering.Tierer {
	return tiering.New(r.engine, r.reads, tiering.Options{
		Store: r.opts.Store, Dir: r.dir, Logger: r.opts.Engine.Logger,
		TrustStore: r.opts.TrustStore, KeepLostUploads: keepLostUploads,
		MismatchHint: "; if it really has lost them all, repair with RepairOptions.TrustTier (repair --trust-tier)",
	})
}

func (r *online) snapshot() *snapshot.Snapshot { return r.engine.Current().Load() }

// run verifies everything before it removes anything, because damage in one segment can take
// the marker of a Kafka transaction that has batches in an earlier one.
func (r *online) run(ctx context.Context) (err error) {
	segments := r.snapshot().Segments
	findings := make([]segment.Findings, len(segments))
	for i, seg := range segments {
		findings[i], err = r.verifyLocal(ctx, seg)
		if err == nil && len(findings[i].Damage) > 0 {
			err = r.recoverFromStore(ctx, seg)
		}
		if err != nil {
			return err
		}
	}
	// The objects are verified next, so that the segments just evicted are among them.
	open := newOpenTransactions(r.engine.Checkpoint().NoTransactionsFrom)
	objects, err := r.verifyObjects(ctx, open)
	if err != nil {
		return err
	}
	for i, seg := range segments {
		switch {
		case r.downloaded[seg]:
			open.skip(seg.Base())
		case seg.Base() >= r.snapshot().LocalBase():
			open.follow(seg, &findings[i])
		case slices.ContainsFunc(objects, func(o *object) bool { return o.entry.Base == seg.Base() }):
			// The report counts the segment's object, so it must not count the segment too.
			r.report.Segments--
			findings[i].Batches, findings[i].Records = 0, 0
		}
	}
	if err := open.check(); err != nil {
		return err
	}

	if err := r.repairObjects(ctx, objects); err != nil {
		return err
	}
	for i, seg := range segments {
		if err := r.repairSegment(seg, findings[i]); err != nil {
			return err
		}
	}
	if err := r.forgetDamagedUploads(ctx); err != nil {
		return err
	}
	// A trusted store may lack the objects of local segments. Forget those uploads, or the
	// next retention run would take the store for another log's.
	if r.opts.TrustStore && r.tierer.Validated() {
		return r.newTierer(false).Validate(ctx)
	}
	return nil
}

// verifyLocal is seg.Verify that also compares the segment with its upload.
func (r *online) verifyLocal(ctx context.Context, seg *segment.Segment) (segment.Findings, error) {
	found, err := seg.Verify(ctx)
	info, uploads := seg.Info(), r.snapshot().Uploaded.From(seg.Base())
	if len(found.Damage) > 0 || len(uploads) == 0 {
		return found, err
	}
	if e := uploads[0]; e.Base != info.Base || e.Next != info.Next || e.Size != info.Size || e.MaxTime != info.MaxTime {
		cause := seg.Corrupt(log.Position{Offset: info.Base}, errors.New(segfile.Replaced))
		found.Damage = append(found.Damage, segment.Damage{From: seg.End(), To: seg.End(), Cause: cause})
	}
	return found, err
}

func (r *online) repairSegment(seg *segment.Segment, found segment.Findings) (err error) {
	s := r.snapshot()
	reported := r.report.addSegment(found, s.Start)
	if wasEvicted := seg.Base() < s.LocalBase(); wasEvicted || r.downloaded[seg] || len(reported) == 0 {
		for i := range reported {
			reported[i].Offsets, reported[i].Unknown = snapshot.Range{}, false // the store has these records
		}
		return nil
	}
	// The repaired segment must be uploaded again.
	if err := r.engine.Edit(func(tx *engine.Tx) error { return tx.ForgetUploadsFrom(seg.Base()) }); err != nil {
		return err
	}
	// The checkpoint records the length of the active segment, so only a sealed one can shrink.
	if !seg.Finished() {
		if err := r.engine.Roll(); err != nil {
			return err
		}
	}
	for i, d := range found.Damage {
		if reported[i].SavedAs, err = r.quarantineRange(d); err != nil {
			return err
		}
	}
	if err := r.saveJournal(); err != nil {
		return err
	}
	return r.engine.Edit(func(tx *engine.Tx) error { return tx.Excise(seg, found.Damage) })
}

// quarantineRange copies a damaged range of a local .log. An empty range gets an empty file,
// which is the lasting record that its offsets were lost.
func (r *online) quarantineRange(d segment.Damage) (path string, err error) {
	if d.From.Byte == d.To.Byte { // the .log may be missing
		return r.quarantine.Add(d.From.Offset, quarantine.Damaged, bytes.NewReader(nil))
	}
	file, err := meta.Root(r.dir).Join(filepath.Base(d.Cause.Path)).Open(os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return r.quarantineFrom(file, d)
}

func (r *online) quarantineFrom(data io.ReaderAt, d segment.Damage) (path string, err error) {
	return r.quarantine.Add(d.From.Offset, quarantine.Damaged, io.NewSectionReader(data, d.From.Byte, d.To.Byte-d.From.Byte))
}

// recoverFromStore loses nothing of a damaged segment that the store has whole. It evicts the
// segment, which needs no room, or else downloads it.
func (r *online) recoverFromStore(ctx context.Context, seg *segment.Segment) error {
	end := seg.End().Offset
	if len(r.snapshot().Uploaded.From(seg.Base()).Below(end)) == 0 {
		return nil
	}
	if err := r.tierer.ValidateOnce(ctx); err != nil {
		return err
	}
	s := r.snapshot()
	own := s.Uploaded.From(seg.Base()).Below(end)
	damage, err := r.firstObjectDamage(ctx, own)
	if err != nil || damage != nil || own.End(-1) != end {
		return err
	}
	// The local segments before it are evicted with it, so their objects must be whole too.
	damage, err = r.firstObjectDamage(ctx, s.Uploaded.From(s.LocalBase()).Below(seg.Base()))
	if err != nil {
		return err
	} else if damage != nil {
		return r.download(ctx, seg, own)
	}
	if err := r.refuseOldCopy(ctx); err != nil {
		return err
	}
	if err := r.tierer.Publish(ctx); err != nil {
		return err
	}
	return r.engine.Edit(func(tx *engine.Tx) (err error) {
		if tx.Cold().Published >= end {
			_, err = tx.EvictBelow(end)
		}
		return err
	})
}

// download replaces the .log of seg with the one in the objects of entries.
func (r *online) download(ctx context.Context, seg *segment.Segment, entries cold.Entries) error {
	var parts []io.Reader
	for i := range entries {
		stream := r.newStream()
		stream.Enter(ctx, entries[i:i+1])
		parts = append(parts, vfs.Section(stream, 0, entries[i].Size))
	}
	temp := meta.SegmentFile(r.dir, seg.Base(), segment.Log).Temp()
	if err := temp.WriteFile(io.MultiReader(parts...)); err != nil {
		return err
	}
	r.downloaded[seg] = true
	return r.engine.Edit(func(tx *engine.Tx) error { return tx.ReplaceLog(seg, temp) })
}

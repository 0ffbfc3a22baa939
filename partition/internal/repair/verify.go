package repair

import (
	"context"
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/keyindex"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/partition/internal/watch"
	"github.com/seglog/seglog/segment"
)

// Verify adds the damage in a log's side files and segments to report. Evicted segments are
// read through coldReads, or skipped if that is nil. A writer may run meanwhile.
func Verify(ctx context.Context, w *watch.Watcher, coldReads *coldread.Source, report *Report) error {
	if err := verifySideFiles(w.LastScan(), report); err != nil {
		return err
	}
	damage, err := keyindex.Verify(ctx, w.LastScan().Dir)
	if err != nil {
		return err
	}
	report.noteAll(damage...)
	first := w.Current().Load()
	end := first.End()
	var stream *coldread.Stream
	if coldReads != nil {
		stream = coldReads.NewStream(first.Prefix.Label, true)
	}
	for offset := int64(0); offset <= end; {
		s, err := snapshot.Latest(ctx, w)
		if err != nil {
			return err
		}
		var found segment.Findings
		seg, entries := s.Segments[s.Find(offset)], s.EvictedFrom(offset)
		next, isLast := seg.End().Offset, seg == s.Active()
		if len(entries) > 0 && stream != nil {
			next, isLast = entries[0].Next, false
			found, err = stream.Verify(ctx, entries)
		} else {
			found, err = seg.Verify(ctx)
		}
		if s.TruncationPending && isLast {
			found.Stale = nil // the truncation replaces its indexes
		}
		// A segment that the writer drops or truncates meanwhile looks damaged, so apparent
		// damage goes through ShouldRetry as a failed read does.
		if err == nil && isDamaged(found) {
			err = errLooksDamaged
		}
		retry, err := snapshot.ShouldRetry(w, s, err)
		if retry {
			continue
		} else if err != nil && !errors.Is(err, errLooksDamaged) {
			return err
		}
		if w.LastScan().IsBeingRewritten(seg.Base()) {
			found.Stale = nil
		}
		report.addSegment(found, s.Start)
		if isLast {
			break
		}
		offset = next
	}
	return nil
}

var errLooksDamaged = errors.New("the segment looks damaged")

func verifySideFiles(r *scan.Result, report *Report) (err error) {
	if r.NotAdopted {
		return verifyNotAdopted(r, report)
	}
	report.noteAll(r.BadSeals...)
	for _, seg := range r.Sealed {
		shouldHaveSeal := seg.Base() < r.Stored.Synced.Segment && !r.IsMissing(seg) && !r.IsBeingRewritten(seg.Base())
		if shouldHaveSeal && !r.Listing.HasFile(seg.Base(), segment.Seal) {
			report.noteAll(sidefile.Corrupt(r.Dir.File(seg.Base(), segment.Seal), "it is missing, and the next Open rebuilds it"))
		}
	}
	files := []meta.File{meta.CheckpointFile(r.Dir), meta.SettingsFile(r.Dir)}
	for _, file := range append(files, r.Listing.CursorFiles()...) {
		err = errors.Join(err, report.Note(verifySlots(file)))
	}
	return errors.Join(err, report.Note(verifyCompactionState(r.Dir)))
}

// A file that a running writer is overwriting looks damaged for a moment, so damage must show in
// this many reads.
const reads = 5

func verifyCompactionState(dir *segment.Dir) (damage error) {
	for range reads {
		_, damage = meta.ReadCompactionState(dir)
		info, _ := meta.CompactionPath(dir).Stat()
		if damage == nil || info.Size == 0 { // it is missing, or has just been created
			return nil
		}
	}
	return damage
}

// verifySlots returns the damage to either slot of a file.
func verifySlots(file meta.File) (damage error) {
	for range reads {
		state, err := file.Read()
		damage = errors.Join(err, state.Damage)
		if damage == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return damage
}

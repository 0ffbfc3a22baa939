package engine

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Download is the part of an evicted segment that a truncation keeps, in a temporary file.
// It becomes the active segment.
type Download struct {
	Entry cold.Entry
	Known segment.Known
	Path  vfs.Path
}

// TruncateFrom atomically removes the records from offset on. It reports whether the store
// may have any of them.
//
// prepare does the work that may wait for a store, while appends go on. It may refuse the
// truncation, and must return a Download if offset is in an evicted segment. It is called
// again if the log changes under it.
func (e *Engine) TruncateFrom(offset int64, prepare func(*snapshot.Snapshot) (*Download, error)) (mayBeUploaded bool, err error) {
	for {
		mayBeUploaded, err = e.tryTruncation(e.current.Load(), offset, prepare)
		if !errors.Is(err, errLogChanged) {
			return mayBeUploaded, err
		}
	}
}

func (e *Engine) tryTruncation(s *snapshot.Snapshot, offset int64, prepare func(*snapshot.Snapshot) (*Download, error)) (mayBeUploaded bool, err error) {
	if err := e.checkTruncation(s, offset); err != nil || offset >= s.End() {
		return false, err
	}
	if offset < s.LocalBase() {
		if err := e.downloadMu.Lock(context.Background()); err != nil {
			return false, err
		}
		defer e.downloadMu.Unlock()
	} else {
		// This may have to read the whole segment, which is better done while appends go on.
		// A failure comes back when the segment is cut.
		_ = s.Segments[s.Find(offset)].Load()
	}
	download, err := prepare(s)
	retry, _ := snapshot.ShouldRetry(e, s, err)
	if retry {
		err = errLogChanged
	}
	if err == nil {
		mayBeUploaded, err = e.truncate(s.Epoch, offset, download)
	}
	if err != nil && download != nil && e.writable() == nil {
		e.Warn("a downloaded segment stays until the next open", download.Path.Remove())
	}
	return mayBeUploaded, err
}

func (e *Engine) checkTruncation(s *snapshot.Snapshot, offset int64) error {
	if err := e.writable(); err != nil {
		return err
	}
	if offset < s.Start {
		return s.OutOfRange(offset)
	}
	return e.needStore(s, offset)
}

// truncate does the part of a truncation that stops all other writing, unless another
// truncation has ended the epoch in which it was prepared.
func (e *Engine) truncate(prepared *snapshot.Epoch, offset int64, download *Download) (mayBeUploaded bool, err error) {
	tx, resume := e.pauseAll()
	defer resume()
	s := e.current.Load()
	if s.Epoch != prepared {
		return false, errLogChanged
	}
	err = e.truncateLocked(tx, offset, download)
	// Any sealed segment counts, because after a repair the remote manifest can list more
	// than the local one.
	return s.HasManifest && offset < s.Active().Base(), err
}

func (e *Engine) truncateLocked(tx *Tx, offset int64, download *Download) error {
	old := e.current.Load()
	if err := e.checkTruncation(old, offset); err != nil {
		return err
	}
	if download == nil && offset < old.LocalStart() {
		return errLogChanged // the segment was evicted after prepare looked
	}
	if err := e.flushAllLocked(); err != nil {
		return e.fail(err)
	}
	plan, err := e.planTruncationLocked(tx, offset, download)
	if err != nil {
		return err
	}
	removed := old.Segments[len(plan.Sealed):]
	wasSealed := download == nil && removed[0].Finished()
	if err := e.commitTruncationRecordLocked(plan, wasSealed); err != nil {
		return errors.Join(err, plan.Active().Close())
	}

	plan.Publish(e.current) // readers move to the new snapshot before any file changes under them
	err = snapshot.CloseSegments(removed, nil)
	if err == nil {
		err = e.resumeLocked(plan)
	}
	if err == nil {
		err = e.flushAllLocked()
	}
	if err != nil {
		return e.fail(err)
	}
	return nil
}

// planTruncationLocked returns the result that a scan would have after a crash in the middle
// of the truncation, so that the same code finishes the work in both cases.
func (e *Engine) planTruncationLocked(tx *Tx, offset int64, download *Download) (plan *scan.Result, err error) {
	s, c := e.current.Load(), e.syncer.checkpoint.Last()
	i := s.Find(offset)
	info := s.Segments[i].Info()
	var known segment.Known
	if download != nil {
		info, known = download.Entry.Info, download.Known
		err = e.installDownloadLocked(tx, download)
	} else {
		known, err = s.Segments[i].Cut(offset)
	}
	if err != nil {
		return nil, err
	}
	listing, err := meta.List(e.dir)
	if err != nil {
		return nil, err
	}
	known.DenseFrom = min(c.GapFreeFrom, offset)
	kept, err := e.dir.Scan(info.Base, known)
	if err != nil {
		return nil, err
	}
	if err := kept.Damage(); err != nil {
		return nil, errors.Join(err, kept.Close())
	}

	if info.Base != s.Active().Base() {
		c.FirstAppend = info.WrittenAt
	}
	c.Synced = meta.Position{Segment: info.Base, Position: known.Synced}
	c.IndexDigests, c.GapFreeFrom, c.ClockBehind = known.Vouch, known.DenseFrom, info.ClockBehind
	c.NoTransactionsFrom = min(c.NoTransactionsFrom, offset)
	c.NextEpoch(offset)
	c.Cold.ForgetFrom(info.Base)
	kept.Touch(c.LastWrite, c.ClockBehind)
	return &scan.Result{
		Dir: e.dir, Listing: listing, Checkpoint: c, TruncationPending: true, Patch: known.Patch,
		Sealed: s.Segments[:i], Tail: []*segment.Segment{kept},
		Manifest: tx.manifest, Uploaded: s.Uploaded.Below(info.Base),
	}, nil
}

// installDownloadLocked gives a download its segment's name. Until the truncation record is
// written, that file is below the local log, so recovery would remove it.
func (e *Engine) installDownloadLocked(tx *Tx, download *Download) error {
	// A pending unlink of an evicted segment would later remove a new segment of the same name.
	err := tx.unlinkDroppedFrom(download.Entry.Base)
	e.tail.accountLocked(tx.countFiles)
	if err != nil {
		return errors.New("an evicted segment cannot be unlinked; Retain says why")
	}
	path := meta.SegmentFile(e.dir, download.Entry.Base, segment.Log)
	if err := download.Path.Rename(path); err != nil {
		return err
	}
	download.Path = path
	if err := e.lock.Sync(); err != nil {
		return e.fail(err)
	}
	return nil
}

// commitTruncationRecordLocked is the commit point of a truncation. If it returns an error,
// either nothing has changed or the engine has failed.
func (e *Engine) commitTruncationRecordLocked(plan *scan.Result, wasSealed bool) error {
	if wasSealed { // a backup may share the file through a hard link, so it must not change in place
		if err := plan.Active().CopyCut(); err != nil {
			return err
		}
		if err := e.lock.Sync(); err != nil {
			return e.fail(err)
		}
	}
	record := meta.Truncation{Checkpoint: plan.Checkpoint, Patch: plan.Patch}
	if err := record.Create(e.dir); err != nil {
		return errors.Join(err, meta.SegmentFile(e.dir, plan.Active().Base(), segment.CutCopy).Remove())
	}
	if err := e.lock.Sync(); err != nil {
		return e.fail(err)
	}
	return nil
}

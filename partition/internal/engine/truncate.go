package engine

import (
	"context"
	"errors"
	"fmt"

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
	e.commits.drain()
	for {
		mayBeUploaded, err = e.tryTruncation(e.current.Load(), offset, prepare)
		if !errors.Is(err, ErrLogChanged) {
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
		err = ErrLogChanged
	}
	if err == nil {
		mayBeUploaded, err = e.truncate(s, offset, download)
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
// truncation or a rewrite has come since the snapshot in which it was prepared.
func (e *Engine) truncate(prepared *snapshot.Snapshot, offset int64, download *Download) (mayBeUploaded bool, err error) {
	tx, resume := e.pauseAll()
	defer resume()
	s := e.current.Load()
	if s.Epoch != prepared.Epoch || s.Rewrites != prepared.Rewrites {
		return false, ErrLogChanged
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
		return ErrLogChanged // the segment was evicted after prepare looked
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
	if wasSealed { // a backup may share the file through a hard link, so it must not change in place
		err = plan.Active().CopyCut()
	}
	if err == nil {
		err = e.commitRecordLocked(meta.Truncation{Checkpoint: plan.Checkpoint, Patch: plan.Patch}, wasSealed)
	}
	if err != nil {
		return errors.Join(err, plan.Active().Close())
	}
	if err := e.finishTruncationLocked(plan, removed); err != nil {
		return e.fail(err)
	}
	return nil
}

// finishTruncationLocked follows the commit. After an error, the caller must stop all writing.
func (e *Engine) finishTruncationLocked(plan *scan.Result, removed []*segment.Segment) error {
	plan.Publish(e.current) // readers move to the new snapshot before any file changes under them
	if err := snapshot.CloseSegments(removed, nil); err != nil {
		return err
	}
	if err := e.resumeLocked(plan); err != nil {
		return err
	}
	return e.flushAllLocked()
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
	if err := e.unlinkDroppedLocked(tx, download.Entry.Base); err != nil {
		return err
	}
	// Otherwise a power cut could bring back the evicted segment's indexes beside the download,
	// which a scan would then take for a segment that is newer than the checkpoint.
	if err := e.lock.Sync(); err != nil {
		return e.fail(err)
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

// unlinkDroppedLocked comes before the log can reach a lower offset, since an unlink that is
// still pending would later remove a new segment of the same name.
func (e *Engine) unlinkDroppedLocked(tx *Tx, from int64) error {
	err := tx.unlinkDroppedFrom(from)
	e.tail.accountLocked(tx.countFiles)
	if err != nil {
		return fmt.Errorf("a segment that has left the log cannot be unlinked: %s", err.Error())
	}
	return nil
}

// commitRecordLocked is the commit point of a truncation. hasCopy means that a CutCopy file was
// written for it. If it returns an error, either nothing has changed or the engine has failed.
func (e *Engine) commitRecordLocked(record meta.Truncation, hasCopy bool) error {
	if hasCopy {
		if err := e.lock.Sync(); err != nil {
			return e.fail(err)
		}
	}
	if err := record.Create(e.dir); err != nil {
		return errors.Join(err, meta.SegmentFile(e.dir, record.Checkpoint.Synced.Segment, segment.CutCopy).Remove())
	}
	if err := e.lock.Sync(); err != nil {
		return e.fail(err)
	}
	return nil
}

package engine

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// CommitRewrite puts seg in place of the sealed segments that have its offsets. seg was made from
// the snapshot since, and scanned from its synced meta.RewriteCopy file. upload is its object if
// the old segments are in the store, and otherwise nil.
//
// If the old segments have since left the log or changed tiers, the error is ErrLogChanged. Unless
// inLog is true, the caller still has to close seg and remove its file.
func (tx *Tx) CommitRewrite(since *snapshot.Snapshot, seg *segment.Segment, upload *cold.Entry) (inLog bool, err error) {
	s, pending := tx.Snapshot(), meta.Rewrite{Base: seg.Base(), End: seg.End()}
	if s.Epoch != since.Epoch || !canReplace(s, pending, upload != nil) {
		return false, ErrLogChanged
	}
	isLocal, entries := pending.Base >= s.LocalBase(), s.Uploaded
	if upload != nil {
		pending.Nonce = upload.Nonce
		entries = slices.Concat(entries.Below(upload.Base), cold.Entries{*upload}, entries.From(upload.Next))
	}
	// Once the manifest has the new object, recovery needs the new .log. And it would take an evicted
	// .log that came back, and no longer matches the manifest, for a newer one.
	if upload != nil {
		if err := tx.unlinkDropped(); err != nil {
			return false, err
		}
		if err := tx.syncer.syncDir(); err != nil {
			return false, err
		}
	}
	if err := tx.recordRewrite(pending); err != nil {
		return false, err
	}
	if upload != nil {
		if err := tx.rewriteManifest(entries); err != nil {
			return false, errors.Join(err, tx.recordRewrite(meta.Rewrite{}))
		}
		if err := tx.syncer.syncDir(); err != nil {
			return false, err
		}
	}
	replaced := tx.publishRewrite(seg, isLocal, entries)
	if isLocal {
		if err := tx.installRewritten(seg, replaced); err != nil {
			return true, tx.fail(err)
		}
	}
	return isLocal, tx.recordRewrite(meta.Rewrite{})
}

// canReplace reports whether the offsets of r are all in the log, and all at the same step of tiering.
func canReplace(s *snapshot.Snapshot, r meta.Rewrite, uploaded bool) bool {
	splits := func(offset int64) bool { return r.Base < offset && offset < r.End.Offset }
	uploadedEnd := s.Uploaded.End(0)
	inLog := s.FirstBase() <= r.Base && s.Start < r.End.Offset
	return inLog && uploaded == (r.Base < uploadedEnd) && !slices.ContainsFunc([]int64{s.LocalBase(), s.Published, uploadedEnd}, splits)
}

// recordRewrite commits the beginning of a rewrite or, given the zero value, its end.
func (tx *Tx) recordRewrite(pending meta.Rewrite) error {
	return tx.syncer.commit(func(c *meta.Checkpoint) {
		c.Rewrites.Set(pending)
		c.GapFreeFrom = max(c.GapFreeFrom, pending.End.Offset)
	})
}

// publishRewrite moves readers to the new segment, and returns the local ones that it replaces.
func (tx *Tx) publishRewrite(seg *segment.Segment, isLocal bool, entries cold.Entries) (replaced []*segment.Segment) {
	// This is the generation once the rewrite has ended. The key index stores it, so the next Open must find the same.
	generation := 2 * (tx.syncer.Checkpoint().Rewrites.Count + 1)
	tx.tail.publish(func(s *snapshot.Snapshot, u *budget.Usage) {
		s.Rewrites = generation
		s.Uploaded = entries
		if !isLocal {
			return
		}
		from, to := s.Find(seg.Base()), s.Find(seg.End().Offset)
		replaced = s.Segments[from:to]
		s.Segments = slices.Concat(s.Segments[:from], []*segment.Segment{seg}, s.Segments[to:])
		u.Finished, u.Rewrite = budget.Tally{}, 0
		for _, old := range replaced {
			u.Rewrite += budget.Footprint(old)
		}
	})
	return replaced
}

// installRewritten makes the files agree with the snapshot. The old segments are closed first,
// because they open their files by name.
func (tx *Tx) installRewritten(seg *segment.Segment, replaced []*segment.Segment) error {
	tx.Warn("a replaced segment did not close", snapshot.CloseSegments(replaced, nil))
	var merged []int64
	for _, old := range replaced[1:] {
		merged = append(merged, old.Base())
	}
	if err := renameRewritten(tx.dir, seg.Base(), tx.syncer.syncDir); err != nil {
		return err
	}
	if err := removeMerged(tx.dir, merged, tx.syncer.syncDir); err != nil {
		return err
	}
	seg.Freeze()
	tx.syncer.saveIndexes([]*segment.Segment{seg})
	return tx.syncer.syncDir()
}

// renameRewritten gives a new .log its name. No crash may leave the old seal beside it.
func renameRewritten(dir *segment.Dir, base int64, syncDir func() error) error {
	for _, kind := range segfile.Derived {
		if err := meta.SegmentFile(dir, base, segment.FileKind(kind)).Remove(); err != nil {
			return err
		}
	}
	if err := syncDir(); err != nil {
		return err
	}
	return meta.SegmentFile(dir, base, meta.RewriteCopy).Rename(meta.SegmentFile(dir, base, segment.Log))
}

// removeMerged makes the name of the new .log durable, and then removes the segments whose
// records it has taken.
func removeMerged(dir *segment.Dir, bases []int64, syncDir func() error) error {
	if err := syncDir(); err != nil {
		return err
	}
	for _, base := range bases {
		if err := dir.Remove(base); err != nil {
			return err
		}
	}
	return nil
}

// FinishRewrite ends the rewrite that is pending in c, the checkpoint of the locked directory. If
// the rewrite has replaced a .log or a manifest entry it is completed, and otherwise abandoned.
func FinishRewrite(lock *meta.LockedDir, dir *segment.Dir, c meta.Checkpoint) error {
	pending := c.Rewrites.Pending
	mustRename, err := onlyObjectIsReplaced(dir, &c)
	if err == nil && mustRename {
		err = renameRewritten(dir, pending.Base, lock.Sync)
	}
	if err != nil {
		return err
	}
	listing, err := meta.List(dir)
	if err != nil {
		return err
	}
	merged, err := pending.Replaced(listing)
	if err != nil {
		return err
	}
	if err := removeMerged(dir, merged, lock.Sync); err != nil {
		return err
	}
	if err := lock.Sync(); err != nil {
		return err
	}
	w, err := meta.OpenCheckpoint(dir, c)
	if err != nil {
		return err
	}
	c.Rewrites.Set(meta.Rewrite{})
	return errors.Join(w.Commit(c), w.Close())
}

// onlyObjectIsReplaced reports whether the manifest lists the pending rewrite's object, while the
// local segment is still the old one.
func onlyObjectIsReplaced(dir *segment.Dir, c *meta.Checkpoint) (bool, error) {
	pending := c.Rewrites.Pending
	if pending.Nonce == 0 || pending.Base < c.Cold.LocalStart {
		return false, nil
	}
	file, err := meta.SegmentFile(dir, pending.Base, meta.RewriteCopy).Stat()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	_, entries, err := meta.ReadManifest(dir, c)
	if errors.Is(err, log.ErrCorrupt) { // a repair will make one that fits the local segments
		return false, nil
	}
	isListed := slices.ContainsFunc(entries, func(e cold.Entry) bool { return e.Nonce == pending.Nonce })
	return isListed && file.Size == pending.End.Byte, err
}

// ClaimRewriteSpace sets the space that a rewrite takes of the disk budget, and reports whether
// the budget has it.
func (e *Engine) ClaimRewriteSpace(bytes int64) bool { return e.tail.claimRewriteSpace(bytes) }

// SealAll starts a new active segment unless the present one is empty, and waits until all the
// others are sealed. Unlike Roll it does not wait for queued appends, which may be waiting for it.
func (e *Engine) SealAll() error {
	if err := e.syncer.rollIf(func(expiry.State) bool { return true }, time.Time{}); err != nil {
		return err
	}
	return e.syncer.flush(sealRolled)
}

// Durable implements snapshot.Source. It waits for a Tx, during which the snapshot may have a
// rewritten segment whose file is not in place yet.
func (e *Engine) Durable() (*snapshot.Snapshot, meta.Checkpoint, error) {
	_, resume := e.editor.pause()
	defer resume()
	return e.syncer.durable()
}

package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// readCheckpoint reads the checkpoint and the truncation record. If the checkpoint is lost, it
// begins one that has the log's identity.
func (r *offline) readCheckpoint() error {
	path := meta.CheckpointFile(r.dir).Path
	stored, _, cause := meta.ReadCheckpoint(r.dir)
	if errors.Is(cause, fs.ErrNotExist) {
		cause = sidefile.Corrupt(path.String(), "it is missing")
	}
	r.stored, r.trust = stored, current
	if cause == nil {
		cause = r.checkNotOutdated()
	}
	if cause != nil {
		if err := r.quarantineFile(path, cause, ""); err != nil {
			return err
		}
		id, err := r.findIdentity()
		if err != nil {
			return err
		}
		r.trust = lost
		// No truncation record belongs with this epoch.
		stored = meta.Checkpoint{ID: id, FirstAppend: log.NoTime, LastWrite: max(r.opts.Engine.NowMillis(), 0), Epoch: math.MaxUint64}
	}
	r.truncation, cause = meta.ReadTruncation(r.dir, &stored)
	if cause != nil {
		if err := r.quarantineFile(meta.TruncationPath(r.dir), cause, ""); err != nil {
			return err
		}
	}
	r.checkpoint = stored
	if r.truncation != nil {
		r.checkpoint = r.truncation.Checkpoint
	} else if r.trust == lost {
		r.checkpoint.Epoch = 0
	}
	return nil
}

// checkNotOutdated returns damage to a checkpoint that would have recovery unlink a .log which
// may be newer. Such a checkpoint is treated as lost.
func (r *offline) checkNotOutdated() error {
	c := &r.stored
	if pending, _ := meta.ReadTruncation(r.dir, c); pending != nil { // the caller deals with its errors
		return nil
	}
	found := &scan.Result{Dir: r.dir, Listing: r.files, Checkpoint: *c}
	if !r.files.HasFile(c.Synced.Segment, segment.Log) {
		hasRemoved, err := found.HasRemovedLog()
		if hasRemoved {
			return sidefile.Corrupt(meta.CheckpointFile(r.dir).Path.String(), "its last segment is missing, and one that it counts as removed is here")
		}
		if err != nil {
			return err
		}
	}
	r.dir.ID = c.ID
	found.Uploaded, _ = cold.Recorded(meta.ManifestPath(r.dir), c.ID)
	if _, counted, err := meta.ReadManifest(r.dir, c); err == nil {
		found.Uploaded = counted
	}
	return found.CheckRemovedLogs()
}

// noteDamagedSlots reports the side files that have lost one slot. Opening the log rewrites it.
func (r *offline) noteDamagedSlots() error {
	checkpoint := meta.CheckpointFile(r.dir)
	for _, file := range append(r.files.CursorFiles(), checkpoint, meta.SettingsFile(r.dir)) {
		state, _ := file.Read() // the step for each file deals with its errors
		r.report.noteAll(state.Damage)
		if file == checkpoint {
			r.lostSlot = state.Damage != nil
		}
	}
	return nil
}

// findIdentity returns the identity in the manifest or a seal, or a new one.
func (r *offline) findIdentity() ([16]byte, error) {
	m, err := cold.OpenManifest(meta.ManifestPath(r.dir))
	if !errors.Is(err, log.ErrCorrupt) {
		return m.Prefix.ID, err
	}
	for _, base := range slices.Backward(r.files.Bases(segment.Seal)) {
		if err := r.dir.Identify(base); !errors.Is(err, log.ErrCorrupt) {
			return r.dir.ID, err
		}
	}
	return meta.NewID(), nil
}

// findEnd moves the synced position so that no readable record lies beyond it, where recovery
// would take it for part of a torn tail. It also decides whether the checkpoint is behind.
func (r *offline) findEnd() error {
	c, logs := &r.checkpoint, r.files.Bases(segment.Log)
	if r.truncation != nil { // the files beyond its position are to be removed
		r.trust = behind
		return nil
	}
	if len(logs) > 0 {
		last := logs[len(logs)-1]
		end, err := r.dir.LastBatch(last)
		if err != nil {
			return scan.ExplainLegacy(err)
		}
		if found := (meta.Position{Segment: last, Position: end}); r.trust == lost || isBeyond(found, c) {
			r.moveEnd(found)
		}
	}
	for _, info := range r.seals {
		if info.Next > c.Synced.Segment {
			r.moveEnd(meta.SegmentStart(info.Next))
		}
		if info.WrittenAt > c.LastWrite {
			r.trust, c.LastWrite = min(r.trust, behind), info.WrittenAt
		}
	}
	if bases := r.files.AllBases(); len(logs) == 0 && r.trust == lost && len(bases) > 0 {
		r.moveEnd(meta.SegmentStart(max(c.Synced.Segment, bases[len(bases)-1])))
	}
	if r.trust != current {
		return r.syncUnsealed()
	}
	return nil
}

// isBeyond reports whether the last valid batch ends at a position that c does not cover.
func isBeyond(last meta.Position, c *meta.Checkpoint) bool {
	synced := c.Synced
	if last.Segment != synced.Segment {
		return last.Segment > synced.Segment || last.Offset > synced.Segment
	}
	// With the same length, a difference is damage to the batch's offset, which has no CRC.
	// Among gaps, such damage to any batch also makes those after it look invalid.
	return last.Byte > synced.Byte || last.Byte < synced.Byte && last.Offset > synced.Offset && !c.IndexDigests.Gaps
}

func (r *offline) moveEnd(to meta.Position) {
	c := &r.checkpoint
	c.Synced, c.IndexDigests, c.FirstAppend = to, segment.Vouch{}, log.NoTime
	c.Start, c.LastWrite = min(c.Start, to.Offset), max(c.LastWrite, r.opts.Engine.NowMillis())
	if to.Byte > 0 {
		c.FirstAppend = c.LastWrite
	}
	c.Cold.ForgetFrom(to.Segment)
	r.trust = min(r.trust, behind)
}

// syncUnsealed makes durable what the moved synced position will claim. As in recovery, the
// bytes are written again, because a sync that failed may have left them only in the page cache.
func (r *offline) syncUnsealed() error {
	for _, base := range r.files.Bases(segment.Log) {
		if _, sealed := r.seals[base]; sealed || base < r.stored.Synced.Segment {
			continue
		}
		end, err := r.dir.LastBatch(base)
		if err != nil {
			return scan.ExplainLegacy(err)
		}
		file, err := meta.SegmentFile(r.dir, base, segment.Log).Open(os.O_RDWR)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.NewOffsetWriter(file, 0), io.NewSectionReader(file, 0, end.Byte))
		if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// storeCheckpoint reports what the files do not confirm, and then stores the checkpoint.
func (r *offline) storeCheckpoint(ctx context.Context) error {
	c := &r.checkpoint
	if r.trust != current {
		r.allowGaps()
	}
	missingTail, err := r.confirmSegments(ctx)
	if err != nil {
		return err
	}
	if r.trust != current || r.digestsDiffer || r.report.hasUnknown() {
		// Neither a lost nor an old checkpoint says which epochs have been used.
		c.Epoch += 1<<20 + rand.Uint64N(1<<40)
	}
	if err := r.saveJournal(); err != nil {
		return err
	}
	// The engine syncs the directory when it opens.
	if r.truncation != nil {
		r.truncation.Checkpoint = *c
		err = r.truncation.Create(r.dir)
	} else if *c != r.stored {
		err = c.Create(r.dir)
	}
	if err != nil {
		return err
	}
	return r.removeContradicted(missingTail)
}

// removeContradicted removes the files that do not belong with the stored checkpoint. If the
// segment of the synced position has no .log, it creates an empty one, because recovery writes
// there. The online phase then finds any missing records as damage.
func (r *offline) removeContradicted(missingTail bool) error {
	if r.truncation == nil {
		if err := meta.TruncationPath(r.dir).Remove(); err != nil {
			return err
		}
	}
	if missingTail {
		return meta.CreateEmptyLog(r.dir, r.checkpoint.Synced.Segment)
	}
	return nil
}

// allowGaps covers the gaps that a lost or old checkpoint does not know of. Only a seal shows
// that a segment has none. confirmSegments reports those that no seal accounts for.
func (r *offline) allowGaps() {
	c := &r.checkpoint
	mayHaveGaps := r.trust == lost && len(r.seals) == 0
	for _, info := range r.seals {
		mayHaveGaps = mayHaveGaps || info.Gaps && info.Next > c.GapFreeFrom
	}
	if mayHaveGaps {
		c.GapFreeFrom = c.Synced.Offset
	}
	c.GapFreeFrom = min(c.GapFreeFrom, c.Synced.Offset)
}

func (r *offline) startIsUnknown(from, to int64) {
	const reason = "whether these offsets were deleted or lost is unknown; if the log has a cold store that has them, repair again with it"
	r.report.unknown(meta.CheckpointFile(r.dir).Path.String(), snapshot.Range{From: from, To: to}, reason+r.startHint)
}

func (r *offline) endIsUnknown(end int64, why string) {
	reason := fmt.Sprintf("the end of the log is unknown, because %s; any records from offset %d on are gone, "+
		"and their offsets will be given out again under a new ID", why, end)
	r.report.unknown(meta.CheckpointFile(r.dir).Path.String(), snapshot.Range{From: end, To: math.MaxInt64}, reason)
}

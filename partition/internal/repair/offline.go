package repair

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// offline is the first phase of a repair. It changes files directly, as no engine can open them yet.
type offline struct{ *repair }

func (r offline) run(ctx context.Context) error {
	l, err := meta.List(r.dir)
	if err != nil {
		return err
	}
	r.quarantine = quarantine.Find(r.dir, l)
	if l.Adopted() {
		if err := r.repairSideFiles(ctx, l); err != nil {
			return err
		}
	}
	return r.createMissingTail()
}

// repairSideFiles leaves every side file readable.
func (r offline) repairSideFiles(ctx context.Context, l meta.Listing) error {
	for _, file := range l.CursorFiles() {
		_, _, cause := meta.ReadCursor(file)
		if err := r.removeIfDamaged(file.Path, cause); err != nil {
			return err
		}
	}
	if err := r.repairCheckpoint(ctx, l); err != nil {
		return err
	}
	stored, _, err := meta.ReadCheckpoint(r.dir)
	if err != nil {
		return err
	}
	truncation, cause := meta.ReadTruncation(r.dir, &stored)
	if err := r.removeIfDamaged(meta.TruncationPath(r.dir), cause); err != nil {
		return err
	}
	inForce := stored
	if truncation != nil {
		inForce = truncation.Checkpoint
	}
	if err := r.repairManifest(ctx, stored, inForce); err != nil {
		return err
	}
	return r.repairSettings(stored.HasSettings)
}

// removeIfDamaged quarantines and removes a side file, if cause is damage to it. It returns
// any other cause.
func (r offline) removeIfDamaged(path vfs.Path, cause error) error {
	if cause == nil {
		return nil
	}
	if err := r.quarantineFile(path, cause); err != nil {
		return err
	}
	return path.Remove()
}

// quarantineFile reports cause, and copies the side file that it is about if that exists. It
// returns cause instead if that is not damage.
func (r offline) quarantineFile(path vfs.Path, cause error) error {
	if err := r.report.Note(cause); err != nil {
		return err
	}
	data, err := path.ReadFile()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	suffix := segment.FileKind("."+path.Base()) + quarantine.Damaged
	r.report.Damage[len(r.report.Damage)-1].SavedAs, err = r.quarantine.Add(0, suffix, bytes.NewReader(data))
	return err
}

// repairSettings replaces damaged settings with empty ones. Like the checkpoint, the file is
// not removed first, because a directory without it might pass for a new one.
func (r offline) repairSettings(mustExist bool) error {
	cause := r.opts.Engine.Settings.Load(r.dir, mustExist)
	if cause == nil {
		return nil
	}
	file := meta.SettingsFile(r.dir)
	if err := r.quarantineFile(file.Path, cause); err != nil {
		return err
	}
	// The owner's limits are lost, so no guest may run retention until the owner stores them again.
	return file.Create(meta.StoredSettings{OwnerHasPolicy: true}.Encode())
}

// repairCheckpoint rebuilds a lost checkpoint from the segments and the store.
func (r offline) repairCheckpoint(ctx context.Context, l meta.Listing) error {
	path := meta.CheckpointFile(r.dir).Path
	_, _, cause := meta.ReadCheckpoint(r.dir)
	if cause == nil {
		return nil
	} else if errors.Is(cause, fs.ErrNotExist) {
		cause = sidefile.Corrupt(path.String(), "it is missing")
	}
	if err := r.quarantineFile(path, cause); err != nil {
		return err
	}
	if len(l.Bases(segment.Log)) == 0 {
		return errors.Join(cause, errors.New("there is no .log to repair it from; restore the directory, or empty it"))
	}
	c, err := scan.InferCheckpoint(r.dir, l, r.opts.Engine.NowMillis())
	if err != nil {
		return err
	}
	// The seals have the partition's identity, and show whether it has gaps. If no seal can be
	// read, gaps must be allowed everywhere.
	seals := l.Bases(segment.Seal)
	if i := slices.IndexFunc(seals, func(base int64) bool { return r.dir.Identify(base) == nil }); i >= 0 {
		c.ID, c.GapFreeFrom = r.dir.ID, 0
		for _, base := range seals[i:] {
			if seg, err := r.dir.Sealed(base); err == nil && seg.Info().Gaps {
				c.GapFreeFrom = c.Synced.Offset
			}
		}
	}
	if err := r.recoverFromStore(ctx, l, &c); err != nil {
		return err
	}
	c.GapFreeFrom = min(c.GapFreeFrom, c.Synced.Offset)
	return r.lock.CreateCheckpoint(c)
}

// createMissingTail gives the segment of the synced position an empty .log if it has none,
// because recovery writes there. If the synced position is past the start of that segment,
// the online phase then finds the missing records as damage.
func (r offline) createMissingTail() error {
	found, err := scan.SideFiles(r.dir, r.opts.Engine.NowMillis)
	if err != nil || found.NotAdopted { // an inferred synced position is in a .log that exists
		return err
	}
	if err := r.opts.Engine.Settings.Load(r.dir, false); err != nil {
		return err
	}
	found.ConfigureDir(r.opts.Engine.Settings.Current())
	err = found.FindSegments(scan.Earlier{})
	if err == nil && found.IsMissing(found.Tail[0]) {
		missing := found.Tail[0]
		if found.End() == missing.Base() { // no synced record is lost, but later ones may be
			r.report.noteAll(missing.Damage())
		}
		err = meta.CreateEmptyLog(r.dir, missing.Base())
	}
	return errors.Join(err, snapshot.CloseSegments(found.Segments(), nil))
}

package repair

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/segment"
)

// offline is the first phase of a repair. It changes files directly, as no engine can open them yet.
type offline struct {
	*repair
	files meta.Listing
	// checkpoint starts as the one in force, and is stored when the phase ends.
	checkpoint meta.Checkpoint
	stored     meta.Checkpoint // as its file has it
	trust      trust
	truncation *meta.Truncation     // that is pending, or nil
	remote     *cold.RemoteManifest // nil unless it was needed, and is intact
	seals      map[int64]segment.Info
	outdated   map[int64]segment.Info // the seals that were removed, as they describe another .log
	cursorsEnd int64                  // the highest offset of any cursor
	// digestsDiffer means that the active segment's indexes are not those that the checkpoint
	// describes. They may be damaged, or the checkpoint may predate a truncation.
	digestsDiffer      bool
	lostSlot           bool   // one slot of the checkpoint is damaged, and may have been the later one
	hadCompactionState bool   // which shows that the log was compacted, also if the checkpoint does not
	startHint          string // where the records below an unknown start may be
}

// trust is how far the stored checkpoint can be believed.
type trust int

const (
	// lost means that it is missing or damaged, and was inferred from the other files.
	lost trust = iota
	// behind means that other files are newer. A crash leaves that, but so does putting back an
	// older copy, which may predate a truncation or an eviction.
	behind
	// current means that no file contradicts it.
	current
)

func (r *offline) run(ctx context.Context) (err error) {
	if c, _, _ := meta.ReadCheckpoint(r.dir); c.Rewrites.IsPending() { // readCheckpoint deals with its errors
		if err := engine.FinishRewrite(r.lock, r.dir, c); err != nil {
			return err
		}
	}
	if r.files, err = meta.List(r.dir); err != nil {
		return err
	}
	r.quarantine = quarantine.Find(r.dir, r.files)
	if err := r.loadJournal(); err != nil {
		return err
	}
	if !r.files.Adopted() {
		return r.checkNotAdopted()
	}
	for _, step := range []func() error{r.noteDamagedSlots, r.readCheckpoint, r.removeMergedLogs, r.readSeals, r.repairCursors, r.repairSettings, r.forgetCompaction, r.findEnd} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := r.repairManifest(ctx); err != nil {
		return err
	}
	return r.storeCheckpoint(ctx)
}

// quarantineFile reports cause, and copies the side file that it is about if that exists.
// consequence is added to the reason. It returns cause instead if that is not damage.
func (r *offline) quarantineFile(path vfs.Path, cause error, consequence string) error {
	if err := r.report.Note(cause); err != nil {
		return err
	}
	reported := &r.report.Damage[len(r.report.Damage)-1]
	reported.Reason += consequence
	data, err := path.ReadFile()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	suffix := segment.FileKind("."+path.Base()) + quarantine.Damaged
	reported.SavedAs, err = r.quarantine.Add(0, suffix, bytes.NewReader(data))
	return err
}

// repairCursors replaces each damaged cursor with one at offset 0, so that a policy that waits
// for every consumer keeps what that consumer may not have read. Its name is lost with the file.
func (r *offline) repairCursors() error {
	for _, file := range r.files.CursorFiles() {
		cursor, _, cause := meta.ReadCursor(file)
		if cause == nil {
			r.cursorsEnd = max(r.cursorsEnd, cursor.Offset)
			continue
		}
		hash := strings.Split(file.Path.Base(), ".")[1]
		standIn := meta.Cursor{Name: fmt.Sprintf("damaged-%.16s", hash)}
		consequence := fmt.Sprintf("; a consumer's position is unknown, so the cursor %q keeps the records from retention until you delete it", standIn.Name)
		if err := r.quarantineFile(file.Path, cause, consequence); err != nil {
			return err
		}
		if err := meta.CursorFile(r.dir, standIn.Name).Create(standIn.Encode()); err != nil {
			return err
		}
		if err := r.lock.Sync(); err != nil {
			return err
		}
		if err := file.Path.Remove(); err != nil {
			return err
		}
	}
	return nil
}

// repairSettings replaces damaged settings with ones that keep every record, since the lost
// ones may have. The file is not removed first, because a directory without it might pass
// for a new one.
func (r *offline) repairSettings() error {
	load := func(mustExist bool) error { return r.opts.Engine.Settings.Load(r.dir, mustExist) }
	cause := load(r.checkpoint.HasSettings || r.trust == lost)
	if !errors.Is(cause, log.ErrCorrupt) {
		return cause
	}
	file := meta.SettingsFile(r.dir)
	const consequence = "; the overrides are unknown, so retention.ms and retention.bytes are overridden with -1 until you alter or unset them"
	if err := r.quarantineFile(file.Path, cause, consequence); err != nil {
		return err
	}
	// The owner's limits are lost too, so no guest may run retention until the owner stores them again.
	keepAll := settings.Level{settings.RetentionMs: settings.Off, settings.RetentionBytes: settings.Off}
	if err := file.Create(meta.StoredSettings{Overrides: keepAll, OwnerHasPolicy: true}.Encode()); err != nil {
		return err
	}
	return load(true)
}

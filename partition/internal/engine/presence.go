package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// Writes to a file that someone has deleted, or replaced with another, still succeed, and are
// lost when it is closed. So the tail checks that the names of the two files that it keeps
// open still lead to them: at every flush, roll and Close, and before an append if no append
// has checked for presenceInterval.

const presenceInterval = 500 * time.Millisecond

// presence remembers which files the names led to.
type presence struct {
	activeID, checkpointID vfs.FileID  // zero until the first check
	recent                 delayedCall // pending for presenceInterval after an append has checked
}

// checkPresenceLocked stops all writing if the active .log or the checkpoint is gone.
func (t *tail) checkPresenceLocked() error {
	// An append to a file that was emptied makes it as long as before, but for the preallocated space.
	length := t.active.End().Byte + t.active.Preallocated()
	err := errors.Join(
		checkSameFile(meta.SegmentFile(t.dir, t.active.Base(), segment.Log), &t.presence.activeID, length),
		checkSameFile(meta.CheckpointFile(t.dir).Path, &t.presence.checkpointID, 0),
	)
	if err != nil {
		return t.fail(err)
	}
	return nil
}

// admitIfPresentLocked is the check that an append makes. The append has written nothing yet,
// so its error is ErrFailed, and not ErrUnknownOutcome.
func (t *tail) admitIfPresentLocked() error {
	if !t.presence.recent.pending.Load() && t.writable() == nil {
		t.presence.recent.schedule(presenceInterval)
		_ = t.checkPresenceLocked()
	}
	return t.writable()
}

// notePresenceLocked must be called whenever another file becomes the active .log.
func (t *tail) notePresenceLocked() {
	info, _ := meta.SegmentFile(t.dir, t.active.Base(), segment.Log).Stat() // on failure, the next check notes it
	t.presence.activeID = info.ID
}

func checkSameFile(path vfs.Path, id *vfs.FileID, length int64) error {
	info, err := path.Stat()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s was deleted or moved while the partition was open: %w", path, fs.ErrNotExist)
	case errors.Is(err, syscall.ESTALE): // how a network file system says that it is gone
		return err
	case err != nil:
		return nil // this says nothing about the file, and the next check tries again
	case *id != vfs.FileID{} && *id != info.ID:
		return fmt.Errorf("%s was replaced while the partition was open: %w", path, fs.ErrNotExist)
	case info.Size < length:
		return fmt.Errorf("%s was shortened from %d to %d bytes while the partition was open", path, length, info.Size)
	}
	*id = info.ID
	return nil
}

package topic

import (
	"errors"
	"io"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

const writerLock, editLock = "seglog.writer.lock", "seglog.edit.lock"

// lockWriter takes the writer's lock, which holds even if its file is deleted.
func (c catalog) lockWriter() (vfs.File, error) { return exposeHeld(c.handle.Lock(writerLock)) }

func lock(path vfs.Path) (vfs.File, error) { return exposeHeld(path.Lock()) }

func exposeHeld(file vfs.File, err error) (vfs.File, error) {
	if held, ok := errors.AsType[*vfs.HeldError](err); ok {
		err = (*partition.LockedError)(held)
	}
	return file, err
}

// lockWithRetry waits for a file lock that other processes hold only briefly.
func lockWithRetry(path vfs.Path) (io.Closer, error) {
	const timeout, pause = 10 * time.Second, 2 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		held, err := lock(path)
		if !errors.Is(err, partition.ErrLocked) || time.Since(began) > timeout {
			return held, err
		}
	}
}

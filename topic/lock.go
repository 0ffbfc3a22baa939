package topic

import (
	"errors"
	"io"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

const writerLock, editLock = "seglog.writer.lock", "seglog.edit.lock"

func lock(path string) (io.Closer, error) {
	file, err := vfs.At(path).Lock()
	if held, ok := errors.AsType[*vfs.HeldError](err); ok {
		err = (*partition.LockedError)(held)
	}
	return file, err
}

// lockWithRetry waits for a file lock that other processes hold only briefly.
func lockWithRetry(path string) (io.Closer, error) {
	const timeout, pause = 10 * time.Second, 2 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		held, err := lock(path)
		if !errors.Is(err, partition.ErrLocked) || time.Since(began) > timeout {
			return held, err
		}
	}
}

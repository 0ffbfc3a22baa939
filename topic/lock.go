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
	file, err := vfs.Lock(path)
	if held, ok := errors.AsType[*vfs.HeldError](err); ok {
		err = (*partition.LockedError)(held)
	}
	return file, err
}

// awaitLock is for a lock that nobody keeps for long.
func awaitLock(path string) (io.Closer, error) {
	const patience, pause = 10 * time.Second, 2 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		held, err := lock(path)
		if !errors.Is(err, partition.ErrLocked) || time.Since(began) > patience {
			return held, err
		}
	}
}

package topic

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

const writerLock, editLock = "seglog.writer.lock", "seglog.edit.lock"

// lock takes a lock that dies with the process, or says who has it.
func lock(path string) (io.Closer, error) {
	file, err := vfs.At(path).Lock(path)
	if errors.Is(err, vfs.ErrLocked) {
		text, _ := vfs.ReadFile(path)
		locked := &partition.LockedError{Holder: "another process"}
		if _, err := fmt.Sscan(string(text), &locked.PID); err == nil {
			locked.Holder = "process " + strings.TrimSpace(string(text))
		}
		return nil, locked
	} else if err != nil {
		return nil, err
	}
	// The text only serves that message, so it may fail unharmed.
	_, _ = file.WriteAt(fmt.Appendf(nil, "%-127.127s\n", fmt.Sprintf("%d (%s)", os.Getpid(), filepath.Base(os.Args[0]))), 0)
	return file, nil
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

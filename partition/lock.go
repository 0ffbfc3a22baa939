package partition

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/internal/vfs"
)

const lockName = "seglog.lock"

// dirLock keeps out a second writer. The operating system holds the lock, so it
// dies with the process; the text in the file only serves the error message.
type dirLock struct {
	file    vfs.File
	path    string
	created bool
}

func lockDir(dir string) (*dirLock, error) {
	path := filepath.Join(dir, lockName)
	existed, err := vfs.Exists(path)
	if err != nil {
		return nil, err
	}
	file, err := vfs.At(path).Lock(path)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, lockHolder(path)
	} else if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	program, _ := os.Executable()
	// Always the same length, so that it needs no new space. It may fail unharmed.
	_, _ = file.WriteAt(fmt.Appendf(nil, "%-127.127s\n", fmt.Sprintf("%d (%s on %s)", os.Getpid(), filepath.Base(program), host)), 0)
	return &dirLock{file: file, path: path, created: !existed}, nil
}

func lockHolder(path string) *LockedError {
	text, _ := vfs.ReadFile(path)
	holder := &LockedError{Holder: "another process"}
	if _, err := fmt.Sscan(string(text), &holder.PID); err == nil {
		holder.Holder = "process " + strings.Join(strings.Fields(string(text)), " ")
	}
	return holder
}

func (l *dirLock) release() error { return l.file.Close() }

// abandon releases the lock of an open that failed, and leaves no new file behind.
func (l *dirLock) abandon() error {
	var err error
	if l.created {
		err = vfs.Remove(l.path)
	}
	return errors.Join(err, l.release())
}

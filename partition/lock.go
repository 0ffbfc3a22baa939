package partition

import (
	"errors"
	"path/filepath"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

const lockName = sidefile.LockName

// dirLock keeps out a second writer.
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
	file, err := vfs.Lock(path)
	if held, ok := errors.AsType[*vfs.HeldError](err); ok {
		return nil, (*LockedError)(held)
	} else if err != nil {
		return nil, err
	}
	return &dirLock{file: file, path: path, created: !existed}, nil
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

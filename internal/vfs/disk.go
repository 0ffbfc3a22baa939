package vfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
)

type file struct{ *os.File }

func (d disk) Open(path string, flag int) (File, error) {
	f, err := d.openFile(path, flag)
	if err != nil {
		return nil, err
	}
	return file{f}, nil
}

func (d disk) List(path string) ([]string, error) {
	dir, err := d.openDir(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (d disk) Lock(path string) (File, error) {
	f, err := d.openFile(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err = lock(f); err == nil && !d.isAt(f, path) {
		err = ErrLocked // the previous holder unlinked the file between the open and the lock
	}
	if err != nil {
		return nil, errors.Join(pathError("lock", f, err), f.Close())
	}
	return lockedFile{file{f}}, nil
}

type lockedFile struct{ file }

// Close unlocks explicitly. If another goroutine is starting a child process, the child has
// a copy of the descriptor until its exec, and that copy would keep the lock held.
func (f lockedFile) Close() error {
	_ = unlock(f.File) // on failure, closing the last copy still unlocks
	return f.File.Close()
}

func (d disk) Locked(path string) (bool, error) {
	f, err := d.openFile(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	held, err := locked(f)
	return held, pathError("test lock", f, err)
}

func (f file) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func pathError(op string, f *os.File, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}

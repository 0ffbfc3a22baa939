package vfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// disk is the operating system's file system.
type disk struct{}

type file struct{ *os.File }

func (disk) Open(path string, flag int) (File, error) {
	f, err := openFile(path, flag)
	if err != nil {
		return nil, err
	}
	return file{f}, nil
}

func (disk) Mkdir(path string) error    { return os.Mkdir(path, 0o777) }
func (disk) Remove(path string) error   { return os.Remove(path) }
func (disk) Link(from, to string) error { return os.Link(from, to) }

func (disk) SetModTime(path string, t time.Time) error { return os.Chtimes(path, time.Time{}, t) }

func (disk) List(dir string) ([]string, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	names, err := d.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (disk) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir()}, nil
}

func (disk) Lock(path string) (File, error) {
	f, err := openFile(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err = lock(f); err == nil && !isAt(f, path) {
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

func (disk) Locked(path string) (bool, error) {
	f, err := openFile(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	held, err := locked(f)
	return held, pathError("test lock", f, err)
}

// isAt reports whether path still names the open file f.
func isAt(f *os.File, path string) bool {
	opened, err1 := f.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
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

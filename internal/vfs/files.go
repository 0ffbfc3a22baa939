package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// TempSuffix ends the name of a temporary file that will be renamed into place.
const TempSuffix = ".seglog-tmp"

// Open opens path on the file system that holds it.
func Open(path string, flag int) (File, error) { return At(path).Open(path, flag) }

// Stat describes path.
func Stat(path string) (Info, error) { return At(path).Stat(path) }

// List returns the names in dir, sorted.
func List(dir string) ([]string, error) { return At(dir).List(dir) }

// Remove unlinks path. A missing file is not an error.
func Remove(path string) error {
	if err := At(path).Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Exists reports whether there is anything at path.
func Exists(path string) (bool, error) {
	_, err := Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	d, err := At(dir).OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MakeDir makes sure that dir exists durably, creating its parents if need be.
// It also syncs the name of the deepest directory that already exists, because the process
// that created that directory may have died before syncing it.
func MakeDir(dir string) error {
	parent := filepath.Dir(dir)
	exists, err := Exists(dir)
	if err != nil || parent == dir || At(parent) != At(dir) {
		return err
	}
	if !exists {
		if err := MakeDir(parent); err != nil {
			return err
		}
		if err := At(dir).Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	err = SyncDir(parent)
	cannotSync := errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)
	if errors.Is(err, fs.ErrPermission) || exists && cannotSync {
		return nil // the parent belongs to someone else, or is above a mount point
	}
	return err
}

// ReadFile returns the contents of path.
func ReadFile(path string) ([]byte, error) {
	f, err := Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// WriteFile makes a new, synced file at path from all that r holds. A file that
// was there is unlinked first, so other links to it keep their contents. The
// caller syncs the directory.
func WriteFile(path string, r io.Reader) error {
	if err := Remove(path); err != nil {
		return err
	}
	f, err := Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(f, 0), r); err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err != nil {
		_ = Remove(path) // the write's error is the one to report
	}
	return err
}

// ReplaceFile is WriteFile made atomic: after a crash, path holds all of the old
// contents or all of the new. The caller syncs the directory.
func ReplaceFile(path string, r io.Reader) error {
	temp := path + TempSuffix
	if err := WriteFile(temp, r); err != nil {
		return err
	}
	err := At(path).Rename(temp, path)
	if err != nil {
		_ = Remove(temp) // the rename's error is the one to report
	}
	return err
}

// Section reads n bytes of r from off, and fails if r holds fewer.
func Section(r io.ReaderAt, off, n int64) io.Reader {
	return &section{r: r, off: off, end: off + n}
}

type section struct {
	r        io.ReaderAt
	off, end int64
}

func (s *section) Read(p []byte) (int, error) {
	if s.off >= s.end {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), s.end-s.off)]
	n, err := s.r.ReadAt(p, s.off)
	s.off += int64(n)
	switch {
	case n == len(p):
		return n, nil
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

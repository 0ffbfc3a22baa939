package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// SyncDir makes the names in the directory p durable.
func (p Path) SyncDir() error {
	d, err := p.OpenDir()
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MakeDir makes sure that the directory p exists durably, creating its parents if need be.
// It also syncs the name of the deepest directory that already exists, because the process
// that created that directory may have died before syncing it.
func (p Path) MakeDir() error {
	parent := p.Parent()
	exists, err := p.Exists()
	isRoot := parent == p || mounted(parent.name) != mounted(p.name)
	if err != nil || isRoot {
		return err
	}
	if !exists {
		if err := parent.MakeDir(); err != nil {
			return err
		}
		if err := p.Mkdir(); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	err = parent.SyncDir()
	cannotSync := errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)
	if errors.Is(err, fs.ErrPermission) || exists && cannotSync {
		return nil // the parent belongs to someone else, or is above a mount point
	}
	return err
}

// ReadFile returns the contents of p.
func (p Path) ReadFile() ([]byte, error) {
	f, err := p.Open(os.O_RDONLY)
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

// WriteFile makes a new, synced file at p from all that r holds. A file that
// was there is unlinked first, so other links to it keep their contents. The
// caller syncs the directory.
func (p Path) WriteFile(r io.Reader) error {
	if err := p.Remove(); err != nil {
		return err
	}
	f, err := p.Open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(f, 0), r); err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err != nil {
		_ = p.Remove() // the write's error is the one to report
	}
	return err
}

// ReplaceFile is WriteFile made atomic: after a crash, p holds all of the old
// contents or all of the new. The caller syncs the directory.
func (p Path) ReplaceFile(r io.Reader) error {
	temp := p.Temp()
	if err := temp.WriteFile(r); err != nil {
		return err
	}
	err := temp.Rename(p)
	if err != nil {
		_ = temp.Remove() // the rename's error is the one to report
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

package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Dir is an open directory. Its Paths stay in it even if it is renamed, or another directory
// takes its name. It can be synced even when the process has run out of file descriptors.
type Dir struct {
	fs      DirFS
	id      string
	origin  Path
	reserve reserve
}

var (
	openDirs  sync.Map // from id to *Dir, for Path.Ref
	lastDirID atomic.Uint64
	closedDir = &Dir{fs: closedFS{}}
)

// OpenDir opens the directory p, whose name must be clean.
func (p Path) OpenDir() (*Dir, error) {
	opened, err := p.fs.OpenDir(p.name)
	if err != nil {
		return nil, err
	}
	d := &Dir{fs: opened, id: strconv.FormatUint(lastDirID.Add(1), 10), origin: p}
	openDirs.Store(d.id, d)
	return d, nil
}

// Path returns the Path of the directory itself.
func (d *Dir) Path() Path { return Path{fs: d.fs, name: d.origin.name, dir: d} }

// Sync makes the names in the directory durable.
func (d *Dir) Sync() error { return d.fs.Sync() }

// Close releases the directory. Its Paths fail from then on.
func (d *Dir) Close() error {
	openDirs.Delete(d.id)
	return d.fs.Close()
}

// CheckInPlace fails with fs.ErrNotExist if the directory is no longer at the Path that it was
// opened with.
func (d *Dir) CheckInPlace() error {
	opened, err := d.Path().Stat()
	if err != nil {
		return err
	}
	named, err := d.origin.Stat()
	if errors.Is(err, fs.ErrNotExist) || err == nil && named.ID != opened.ID {
		return fmt.Errorf("%s was moved or deleted while it was open: %w", d.origin.name, fs.ErrNotExist)
	}
	return err
}

// closedFS stands for a Dir that was closed. Nothing calls the methods that DirFS adds to FS.
type closedFS struct{ DirFS }

func (closedFS) Open(string, int) (File, error)     { return nil, fs.ErrClosed }
func (closedFS) OpenDir(string) (DirFS, error)      { return nil, fs.ErrClosed }
func (closedFS) Mkdir(string) error                 { return fs.ErrClosed }
func (closedFS) List(string) ([]string, error)      { return nil, fs.ErrClosed }
func (closedFS) Stat(string) (Info, error)          { return Info{}, fs.ErrClosed }
func (closedFS) Remove(string) error                { return fs.ErrClosed }
func (closedFS) Rename(string, FS, string) error    { return fs.ErrClosed }
func (closedFS) Link(string, FS, string) error      { return fs.ErrClosed }
func (closedFS) SetModTime(string, time.Time) error { return fs.ErrClosed }
func (closedFS) Lock(string) (File, error)          { return nil, fs.ErrClosed }
func (closedFS) Locked(string) (bool, error)        { return false, fs.ErrClosed }

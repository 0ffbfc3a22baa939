package meta

import (
	"errors"
	"path/filepath"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

// LockedDir is an open directory whose writer lock this process holds.
type LockedDir struct {
	dir         vfs.Dir
	lock        vfs.File
	path        string
	createdLock bool
}

// LockDir takes the writer lock of a directory. If it has a writer, the error is a *vfs.HeldError.
func LockDir(path string) (*LockedDir, error) {
	lockPath := filepath.Join(path, sidefile.LockName)
	existed, err := vfs.Exists(lockPath)
	if err != nil {
		return nil, err
	}
	d := &LockedDir{path: path, createdLock: !existed}
	if d.lock, err = vfs.Lock(lockPath); err != nil {
		return nil, err
	}
	if d.dir, err = vfs.At(path).OpenDir(path); err != nil {
		return nil, errors.Join(err, d.Abandon())
	}
	return d, nil
}

// HasWriter reports whether any process holds the writer lock of dir.
func HasWriter(dir string) (bool, error) {
	return vfs.At(dir).Locked(filepath.Join(dir, sidefile.LockName))
}

// Sync makes the names in the directory durable.
func (d *LockedDir) Sync() error { return d.dir.Sync() }

// CreateCheckpoint durably makes c the directory's checkpoint, in place of any other.
func (d *LockedDir) CreateCheckpoint(c Checkpoint) error {
	if err := c.Create(d.path); err != nil {
		return err
	}
	return d.Sync()
}

// Release closes the directory, and then releases the lock.
func (d *LockedDir) Release() (err error) {
	if d.dir != nil {
		err = d.dir.Close()
	}
	return errors.Join(err, d.lock.Close())
}

// Abandon is Release that also removes the lock file if LockDir created it, so that an
// open that fails leaves no new file behind.
func (d *LockedDir) Abandon() (err error) {
	if d.createdLock {
		err = vfs.Remove(filepath.Join(d.path, sidefile.LockName))
	}
	return errors.Join(err, d.Release())
}

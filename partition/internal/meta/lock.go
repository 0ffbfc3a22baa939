package meta

import (
	"errors"
	"sync"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// LockedDir is an open directory whose writer lock this process holds.
type LockedDir struct {
	dir         *segment.Dir
	handle      *vfs.Dir
	lock        vfs.File
	createdLock bool
	noted       sync.Once
}

// LockDir is OpenDir that also takes the writer lock. If the directory has a
// writer, the error is a *vfs.HeldError.
func LockDir(dir *segment.Dir) (*LockedDir, error) {
	handle, err := OpenDir(dir)
	if err != nil {
		return nil, err
	}
	existed, err := lockFile(dir).Exists()
	d := &LockedDir{dir: dir, handle: handle, createdLock: !existed}
	if err == nil {
		d.lock, err = handle.Lock(sidefile.LockName)
	}
	if err != nil {
		return nil, errors.Join(err, handle.Close())
	}
	return d, nil
}

func lockFile(dir *segment.Dir) vfs.Path { return Root(dir).Join(sidefile.LockName) }

// HasWriter reports whether any process holds the writer lock of dir.
func HasWriter(dir *segment.Dir) (bool, error) { return lockFile(dir).Locked() }

// CreatedFile reports whether the directory had no lock file before.
func (d *LockedDir) CreatedFile() bool { return d.createdLock }

// Sync makes the names in the directory durable.
func (d *LockedDir) Sync() error { return d.handle.Sync() }

// FillReserve creates the space that the directory keeps for a full disk: see vfs.Dir.FillReserve.
func (d *LockedDir) FillReserve() error { return d.handle.FillReserve() }

// RefillReserve fails while the disk is too full for the reserve.
func (d *LockedDir) RefillReserve() error { return d.handle.RefillReserve() }

// CreateCheckpoint durably makes c the directory's checkpoint, in place of any other.
func (d *LockedDir) CreateCheckpoint(c Checkpoint) error {
	if err := c.Create(d.dir); err != nil {
		return err
	}
	return d.Sync()
}

// NoteRetention lets other processes see that this writer runs retention.
func (d *LockedDir) NoteRetention() {
	d.noted.Do(func() { vfs.SetLockNote(d.lock, sidefile.RetentionNote) })
}

// Release releases the lock, and closes the directory.
func (d *LockedDir) Release() error {
	d.noted.Do(func() {}) // so that no note is written to a closed file
	return errors.Join(d.lock.Close(), d.handle.Close())
}

// Abandon is Release that also removes the lock file if LockDir created it, so that an
// open that fails leaves no new file behind.
func (d *LockedDir) Abandon() (err error) {
	if d.createdLock {
		err = lockFile(d.dir).Remove()
	}
	return errors.Join(err, d.Release())
}

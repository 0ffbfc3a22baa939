package vfs

import (
	"sync"
	"sync/atomic"
)

// Where files share blocks, or are copied on write, even overwriting or shortening a file can
// need free space. There a directory keeps a reserve, and lends it to the writes that must
// succeed on a full disk.
//
// The reserve is space allocated past the end of an empty file, so that cp does not share it.
const (
	reserveName = "seglog.reserve"
	reserveSize = 1 << 20 // XFS takes 128 KiB for each overwrite of a shared block
)

// reserver is a DirFS that can keep a reserve.
type reserver interface {
	// holdSpace gives the file at path up to size bytes, or does nothing if the file system
	// needs no reserve. If the disk fills, the file keeps what it got.
	holdSpace(path string, size int64) (needed bool, err error)
	// freeSpace reports whether the file had any space to free.
	freeSpace(path string) bool
	isOnDisk(path string, from, to int64) bool
}

type reserve struct {
	mu     sync.Mutex // held to fill the reserve, while it is lent, and for BesideReserve
	needed atomic.Bool
	short  atomic.Bool // the last try to fill it found the disk full
}

// FillReserve creates or completes the reserve. It fails only if the disk is too full for that.
func (d *Dir) FillReserve() error {
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	return d.fillReserveLocked()
}

// RefillReserve is FillReserve if the reserve is known to be short, and otherwise one atomic
// load. A write that can wait for free space calls it first, so as not to take the reserve's.
func (d *Dir) RefillReserve() error {
	if !d.reserve.short.Load() {
		return nil
	}
	return d.FillReserve()
}

func (d *Dir) fillReserveLocked() error {
	r, ok := d.fs.(reserver)
	if !ok {
		return nil
	}
	needed, err := r.holdSpace(d.Path().Join(reserveName).name, reserveSize)
	d.reserve.needed.Store(needed)
	if !IsFull(err) {
		err = nil // the directory works without a reserve, until its disk is full
	}
	d.reserve.short.Store(err != nil)
	return err
}

// HasReserve reports whether the Dir that p is from keeps a reserve.
func (p Path) HasReserve() bool { return p.dir != nil && p.dir.reserve.needed.Load() }

// BesideReserve calls write at a time when the reserve is not lent, so that it cannot take that
// space. p must have a reserve, and write must not call WithReserve.
func (p Path) BesideReserve(write func() error) error {
	p.dir.reserve.mu.Lock()
	defer p.dir.reserve.mu.Unlock()
	return write()
}

// WithReserve calls write, which must be safe to repeat. If that finds the disk full, it frees
// the reserve of the Dir that p is from, calls write again, and takes back what space is left.
func (p Path) WithReserve(write func() error) error {
	err := write()
	if !IsFull(err) {
		return err
	}
	r, ok := p.fs.(reserver)
	if !ok {
		return err
	}
	d := p.dir
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	d.reserve.short.Store(true) // first, so that no new append takes the space
	freed := r.freeSpace(d.Path().Join(reserveName).name)
	if freed {
		err = write()
	}
	_ = d.fillReserveLocked() // if it stays short, RefillReserve says so
	return err
}

// IsOnDisk reports whether the disk itself has the bytes that the page cache shows in a range of
// the synced file p. It is false also where that cannot be checked. It needs no free space.
func (p Path) IsOnDisk(from, to int64) bool {
	r, ok := p.fs.(reserver)
	return ok && r.isOnDisk(p.name, from, to)
}

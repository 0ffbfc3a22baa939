//go:build unix

package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// IsFull reports whether err means that the disk or the quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
}

func (f file) Map(n int, writable bool) (Mapping, error) {
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	data, err := unix.Mmap(int(f.Fd()), 0, n, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, pathError("mmap", f.File, err)
	}
	return &memory{data}, nil
}

func (m *memory) Close() error { return unix.Munmap(m.data) }

// locked detects both seglog's lock and the kind that a Kafka broker takes.
func locked(f *os.File) (bool, error) {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart}
	err := unix.FcntlFlock(f.Fd(), getLock, &probe)
	return err == nil && probe.Type != unix.F_UNLCK, err
}

func lockError(err error) error {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrLocked
	}
	return err
}

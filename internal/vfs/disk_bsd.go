//go:build unix && !linux

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// On macOS and the BSDs, F_GETLK sees the locks that flock takes.
const getLock = unix.F_GETLK

func lock(f *os.File) error {
	return lockError(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB))
}

func unlock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }

package vfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// HeldError says who holds a lock. It matches ErrLocked.
type HeldError struct {
	// PID is zero if it is not known.
	PID    int
	Holder string
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%v by %s; stop it first, or only read", ErrLocked, e.Holder)
}

func (e *HeldError) Unwrap() error { return ErrLocked }

// Lock takes the lock at path, or returns a *HeldError. The operating system holds
// the lock, and releases it when the process dies. The text in the file only names the holder
// for a HeldError.
func Lock(path string) (File, error) {
	file, err := At(path).Lock(path)
	if errors.Is(err, ErrLocked) {
		text, _ := ReadFile(path)
		held := &HeldError{Holder: "another process"}
		if _, err := fmt.Sscan(string(text), &held.PID); err == nil {
			held.Holder = "process " + strings.Join(strings.Fields(string(text)), " ")
		}
		return nil, held
	} else if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	program, _ := os.Executable()
	// The text has a fixed length, so overwriting it needs no new space on a full disk. If
	// the write fails, the lock still holds.
	_, _ = file.WriteAt(fmt.Appendf(nil, "%-127.127s\n", fmt.Sprintf("%d (%s on %s)", os.Getpid(), filepath.Base(program), host)), 0)
	return file, nil
}

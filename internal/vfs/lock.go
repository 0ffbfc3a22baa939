package vfs

import (
	"bytes"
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

// Lock takes the lock of a directory, whose lock file has the given name, or returns a
// *HeldError. The operating system holds the lock, and releases it when the process dies. The
// caller closes both the file and d.
func (d *Dir) Lock(name string) (File, error) {
	path := d.Path().Join(name)
	// The lock on the directory itself still holds if someone deletes the lock file.
	if err := d.fs.Exclude(); err != nil {
		return nil, path.explainHeld(err)
	}
	return path.Lock()
}

func (p Path) explainHeld(err error) error {
	if !errors.Is(err, ErrLocked) {
		return err
	}
	text, _ := p.ReadFile()
	text = text[:min(len(text), holderSize)]
	held := &HeldError{Holder: "another process"}
	if _, err := fmt.Sscan(string(text), &held.PID); err == nil {
		held.Holder = "process " + strings.Join(strings.Fields(string(text)), " ")
	}
	return held
}

// Locked reports whether anyone holds a lock on the file p, without taking one.
func (p Path) Locked() (bool, error) { return p.fs.Locked(p.name) }

// LockSilently is Lock for another program's lock file. It writes nothing, and its error
// is ErrLocked itself.
func (p Path) LockSilently() (File, error) { return p.fs.Lock(p.name) }

// Lock creates the file p if need be and locks it, or returns a *HeldError. The text in the
// file only names the holder for a HeldError.
func (p Path) Lock() (File, error) {
	file, err := p.LockSilently()
	if err != nil {
		return nil, p.explainHeld(err)
	}
	host, _ := os.Hostname()
	program, _ := os.Executable()
	// The text has a fixed length, so overwriting it needs no new space on a full disk. If
	// the write fails, the lock still holds.
	holder := fmt.Sprintf("%d (%s on %s)", os.Getpid(), filepath.Base(program), host)
	_, _ = file.WriteAt(append(paddedLine(holder, holderSize), paddedLine("", noteSize)...), 0)
	return file, nil
}

// A lock file has two lines: who holds the lock, and a note from the holder.
const holderSize, noteSize = 128, 32

// LockTextSize is the length of those lines. The holder may use the rest of the file.
const LockTextSize = holderSize + noteSize

func paddedLine(text string, size int) []byte {
	line := bytes.Repeat([]byte(" "), size)
	copy(line, text)
	line[size-1] = '\n'
	return line
}

// SetLockNote tells other processes something about the holder of lock, until the next Lock. It is
// only for their messages, so a failure is ignored.
func SetLockNote(lock File, note string) { _, _ = lock.WriteAt(paddedLine(note, noteSize), holderSize) }

// LockNote returns the note in the lock file p, or "".
func (p Path) LockNote() string {
	text, _ := p.ReadFile()
	return strings.TrimSpace(string(text[min(len(text), holderSize):min(len(text), LockTextSize)]))
}

package vfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// IsFull reports whether err means that the disk or the quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED) || errors.Is(err, syscall.ENOSPC) // the last is the simulated disk's
}

type openDir struct {
	disk
	pin   *os.File // nil until Exclude
	event windows.Handle
}

func (d disk) OpenDir(path string) (DirFS, error) {
	dir, err := d.openDir(path)
	if err != nil {
		return nil, err
	}
	return &openDir{disk: disk{dir}}, nil
}

// Sync has nothing to do: NTFS journals names, and flushing any file flushes the journal.
func (*openDir) Sync() error { return nil }

// Exclude pins the directory to its path, and creates an event that is named after that path,
// because Windows cannot lock a directory. The event exists until its last handle is closed.
func (d *openDir) Exclude() (err error) {
	r := toList
	r.deny = windows.FILE_SHARE_DELETE // which a rename needs too
	if d.pin, err = d.open("lock", d.dir.Name(), r); err != nil {
		return err
	}
	path := make([]uint16, windows.MAX_LONG_PATH)
	if _, err := windows.GetFinalPathNameByHandle(windows.Handle(d.pin.Fd()), &path[0], uint32(len(path)), 0); err != nil {
		return nil // as on a volume with no drive letter; the lock file still excludes others
	}
	name := fmt.Sprintf(`Global\seglog-%x`, sha256.Sum256([]byte(strings.ToUpper(windows.UTF16ToString(path)))))
	d.event, err = windows.CreateEvent(nil, 0, 0, windows.StringToUTF16Ptr(name))
	if errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		return ErrLocked
	}
	return nil
}

func (d *openDir) Close() error {
	if err := d.dir.Close(); err != nil || d.pin == nil {
		return err
	}
	if d.event != 0 {
		_ = windows.CloseHandle(d.event) // fails only for a handle that is not open
	}
	return d.pin.Close()
}

// Map fails for a range past the end of the file; callers then use ReadAt.
func (f file) Map(n int, writable bool) (Mapping, error) {
	if writable {
		return nil, errors.ErrUnsupported
	}
	handle, err := windows.CreateFileMapping(windows.Handle(f.Fd()), nil, windows.PAGE_READONLY, 0, 0, nil)
	if err != nil {
		return nil, pathError("CreateFileMapping", f.File, err)
	}
	defer windows.CloseHandle(handle) //nolint:errcheck // the view keeps the mapping alive
	address, err := windows.MapViewOfFile(handle, windows.FILE_MAP_READ, 0, 0, uintptr(n))
	if err != nil {
		return nil, pathError("MapViewOfFile", f.File, err)
	}
	return &memory{unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), n)}, nil
}

func (m *memory) Close() error {
	return windows.UnmapViewOfFile(uintptr(unsafe.Pointer(unsafe.SliceData(m.data))))
}

// A lock covers two bytes far past the lock file's text, which others must be able to read.
// A Kafka broker locks every byte of its lock file, so it holds both too.
const (
	// lockedByte decides who has the lock.
	lockedByte = 1 << 30
	// probedByte shows others that the lock is held. They may lock it for a moment to find
	// out, which on lockedByte would turn a writer away.
	probedByte = lockedByte + 1
)

func lockByte(f *os.File, at, flags uint32) error {
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, &windows.Overlapped{Offset: at})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

func unlockByte(f *os.File, at uint32) error {
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, &windows.Overlapped{Offset: at})
}

func lock(f *os.File) error {
	if err := lockByte(f, lockedByte, windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY); err != nil {
		return err
	}
	return lockByte(f, probedByte, windows.LOCKFILE_EXCLUSIVE_LOCK) // waits only for a probe
}

func unlock(f *os.File) error {
	return errors.Join(unlockByte(f, probedByte), unlockByte(f, lockedByte))
}

// locked detects both seglog's lock and the kind that a Kafka broker takes.
func locked(f *os.File) (bool, error) {
	// Where reads are checked against locks, this also finds a holder of lockedByte alone,
	// as the first release is. Wine does not check them.
	if _, err := f.ReadAt(make([]byte, 1), lockedByte); errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return true, nil
	}
	switch err := lockByte(f, probedByte, windows.LOCKFILE_FAIL_IMMEDIATELY); {
	case errors.Is(err, ErrLocked):
		return true, nil
	case err != nil:
		return false, err
	}
	return false, unlockByte(f, probedByte)
}

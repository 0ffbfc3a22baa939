package vfs

import (
	"errors"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// lockedByte lies far past the lock file's text, which others must be able to read.
const lockedByte = 1 << 30

// IsFull reports whether err means that the disk or the quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}

// disk is the operating system's file system. It looks every path up in full: Windows refuses
// to rename a directory that has an open file below it, so a locked one cannot move.
type disk struct{}

func (disk) Mkdir(path string) error                   { return os.Mkdir(path, 0o777) }
func (disk) Remove(path string) error                  { return os.Remove(path) }
func (disk) Link(from string, _ FS, to string) error   { return os.Link(from, to) }
func (disk) openDir(path string) (*os.File, error)     { return os.Open(path) }
func (disk) SetModTime(path string, t time.Time) error { return os.Chtimes(path, time.Time{}, t) }

func (disk) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir()}, nil
}

// isAt reports whether path still names the open file f.
func (disk) isAt(f *os.File, path string) bool {
	opened, err1 := f.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

// openFile goes through os.Root, whose files may be renamed and removed while open.
func (disk) openFile(path string, flag int) (*os.File, error) {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(filepath.Base(path), flag, 0o666)
}

// Rename goes through os.Root, which can replace a file that is open.
func (disk) Rename(from string, _ FS, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return os.Rename(from, to)
	}
	root, err := os.OpenRoot(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer root.Close()
	return root.Rename(filepath.Base(from), filepath.Base(to))
}

// journalledDir has nothing to sync: NTFS journals names, and flushing any file
// flushes the journal.
type journalledDir struct{ disk }

func (journalledDir) Sync() error    { return nil }
func (journalledDir) Exclude() error { return nil }
func (journalledDir) Close() error   { return nil }

func (disk) OpenDir(path string) (DirFS, error) {
	_, err := os.Stat(path)
	return journalledDir{}, err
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

func lock(f *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, &windows.Overlapped{Offset: lockedByte})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

func unlock(f *os.File) error {
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, &windows.Overlapped{Offset: lockedByte})
}

func locked(f *os.File) (bool, error) {
	_, err := f.ReadAt(make([]byte, 1), lockedByte)
	return errors.Is(err, windows.ERROR_LOCK_VIOLATION), nil
}

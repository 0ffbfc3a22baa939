package vfs

import (
	"errors"
	"io"
	"path/filepath"
	"sync"
	"time"
)

// ErrLocked is the cause when another open file holds a lock.
var ErrLocked = errors.New("directory in use")

// FS is a file system. Nothing is durable until the file, or for a change of
// names the directory, has been synced.
type FS interface {
	// Open takes the flags of os.OpenFile.
	Open(path string, flag int) (File, error)
	OpenDir(path string) (DirFS, error)
	Mkdir(path string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	Stat(path string) (Info, error)
	Remove(path string) error
	// Rename and Link look the new name up in target.
	Rename(from string, target FS, to string) error
	Link(from string, target FS, to string) error
	SetModTime(path string, t time.Time) error
	// Lock creates path if need be and locks it until the file is closed or the
	// process dies. It never waits.
	Lock(path string) (File, error)
	// Locked reports whether anyone holds a lock on path, without taking one.
	Locked(path string) (bool, error)
}

// Info is what Stat knows of a path.
type Info struct {
	Size    int64
	ModTime time.Time
	IsDir   bool
	// ID tells apart the files that exist at one time. It is zero where the system has none.
	ID FileID
}

// FileID is a file's device and inode number.
type FileID struct{ Device, Inode uint64 }

// DirFS is an open directory. As an FS it looks up the paths below the one that it was opened
// with in that directory, wherever the directory has moved since.
type DirFS interface {
	FS
	Sync() error
	// Exclude locks the directory itself until Close, or returns ErrLocked. It does nothing
	// where the system cannot lock a directory.
	Exclude() error
	io.Closer
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the contents and the size durable, writes through a mapping included.
	Sync() error
	// Reserve preallocates [off, off+n), extending the file, so that a later write there
	// cannot fail for lack of space. It returns errors.ErrUnsupported if the file system
	// does not guarantee that.
	Reserve(off, n int64) error
	// WriteBack starts writing a range to the disk. It is a hint and promises nothing.
	WriteBack(off, n int64)
	// Map maps the first n bytes, which may reach past the end of the file. The
	// mapping outlives the File.
	Map(n int, writable bool) (Mapping, error)
}

// Mapping is a memory-mapped file. Its methods turn a fault into ErrFault. A mapped
// file must not be shrunk or removed: Windows refuses.
type Mapping interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Bytes is the memory itself, for reading under Guard.
	Bytes() []byte
	// Advise says what will happen to a range. It is a hint and promises nothing.
	Advise(advice Advice, off, n int64)
}

// Advice is a hint about a range of a mapping.
type Advice int

const (
	// HugePages asks for 2 MiB pages, which take one page fault in place of 512.
	HugePages Advice = iota
	// SmallPages cancels HugePages.
	SmallPages
	// WillWrite takes the range's page faults now, ahead of the writes.
	WillWrite
	// Written drops the range's page table entries. Write-back then need not interrupt
	// every processor to write-protect each page.
	Written
)

var mounts sync.Map // root path to FS

// Mount routes every path at or below root to fs, until unmount is called.
func Mount(root string, fs FS) (unmount func()) {
	mounts.Store(root, fs)
	return func() { mounts.Delete(root) }
}

// mounted returns the file system that holds path.
func mounted(path string) FS {
	for {
		if fs, ok := mounts.Load(path); ok {
			return fs.(FS)
		}
		parent := filepath.Dir(path)
		if parent == path {
			return system
		}
		path = parent
	}
}

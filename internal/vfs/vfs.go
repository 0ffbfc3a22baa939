// Package vfs is the one seam between seglog and the disk. Every file, lock and
// mapping passes through it, so a test can put a simulated disk under a path
// and then crash or fail it at will.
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
	OpenDir(path string) (Dir, error)
	Mkdir(path string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	Stat(path string) (Info, error)
	Remove(path string) error
	Rename(from, to string) error
	Link(from, to string) error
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
}

// Dir is an open directory. Holding one means that a sync needs no descriptor.
type Dir interface {
	Sync() error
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
	// Reserve extends the file over [off, off+n) with blocks that a later write
	// cannot fail to get. It returns errors.ErrUnsupported where the file system
	// makes no such promise.
	Reserve(off, n int64) error
	// WriteBack starts writing a range to the disk. It is a hint and promises nothing.
	WriteBack(off, n int64)
	// Map maps the first n bytes, which may reach past the end of the file. The
	// mapping outlives the File.
	Map(n int, writable bool) (Mapping, error)
}

// Mapping is a file in memory. Its methods turn a fault into ErrFault. A mapped
// file must not be shrunk, renamed or removed: Windows refuses.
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
	// HugePages asks for one fault in 2 MiB, in place of 512.
	HugePages Advice = iota
	// SmallPages takes that back.
	SmallPages
	// WillWrite takes the faults now.
	WillWrite
	// Written drops the page tables, so that writing the pages to the disk need
	// not interrupt every processor for each.
	Written
)

var mounts sync.Map // root path to FS

// Mount puts fs under every path at or below root, until unmount is called.
func Mount(root string, fs FS) (unmount func()) {
	mounts.Store(root, fs)
	return func() { mounts.Delete(root) }
}

// At returns the file system that holds path.
func At(path string) FS {
	for {
		if mounted, ok := mounts.Load(path); ok {
			return mounted.(FS)
		}
		parent := filepath.Dir(path)
		if parent == path {
			return disk{}
		}
		path = parent
	}
}

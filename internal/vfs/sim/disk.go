package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/seglog/seglog/internal/vfs"
)

// Kind is a kind of operation.
type Kind string

// The operations.
const (
	Open     Kind = "open"
	Create   Kind = "create"
	List     Kind = "list"
	Stat     Kind = "stat"
	Read     Kind = "read"
	Map      Kind = "map"
	Write    Kind = "write"
	MapWrite Kind = "mapwrite"
	Reserve  Kind = "reserve"
	Truncate Kind = "truncate"
	Sync     Kind = "sync"
	SyncDir  Kind = "syncdir"
	Mkdir    Kind = "mkdir"
	Remove   Kind = "remove"
	Rename   Kind = "rename"
	Link     Kind = "link"
)

// Op is an operation that is about to happen. Path is relative to the root.
type Op struct {
	Kind Kind
	Path string
}

func (o Op) String() string { return string(o.Kind) + " " + o.Path }

// Changes reports whether the operation can change what a crash leaves.
func (o Op) Changes() bool {
	return !slices.Contains([]Kind{Open, List, Stat, Read, Map}, o.Kind)
}

// Hook runs before each operation, under no lock of the disk's. It may block, or
// copy the disk with Crash or Kill. An error fails the operation.
type Hook func(Op) error

// Errors with a meaning of their own when a Hook returns them.
var (
	// ErrSkip makes a sync succeed without doing anything.
	ErrSkip = errors.New("skip the sync")
	// ErrShort makes a write store half of its bytes and then find the disk full.
	ErrShort = errors.New("short write")
)

// Usage is what a disk holds and what is open on it.
type Usage struct {
	Bytes, BytesRead int64 // Bytes in whole blocks
	Files, Mappings  int
}

// Disk is a vfs.FS.
type Disk struct {
	view // of the top directory
	root string
	mode Mode
	hook atomic.Pointer[Hook]

	mu       sync.Mutex
	top      *node
	unsynced []dirChange // in order
	usage    Usage
	capacity int64
	dead     bool // after PowerCut
}

var disks atomic.Int64

// New returns an empty disk of no fixed size, in the Mode that SEGLOG_SIMULATED_DISK names.
func New() *Disk { return NewIn(defaultMode()) }

func newDisk(top *node, mode Mode) *Disk {
	root, _ := filepath.Abs(fmt.Sprintf("/simulated-disk-%d", disks.Add(1)))
	d := &Disk{root: root, mode: mode, top: top, capacity: -1}
	d.view = view{d, top, root}
	return d
}

// Mount routes the paths under the disk's root to the disk, until unmount is called.
func (d *Disk) Mount() (unmount func()) {
	if d.mode == Windows {
		return vfs.Mount(d.root, vfs.OverWindows(d))
	}
	return vfs.Mount(d.root, d)
}

// Use mounts the disk for the length of a test, which fails if it leaves anything open.
func (d *Disk) Use(tb testing.TB) *Disk {
	unmount := d.Mount()
	tb.Cleanup(func() {
		unmount()
		if u := d.Usage(); u.Files != 0 || u.Mappings != 0 {
			tb.Errorf("%d files and %d mappings are still open", u.Files, u.Mappings)
		}
	})
	return d
}

// Path joins names to the disk's root.
func (d *Disk) Path(names ...string) string { return filepath.Join(d.root, filepath.Join(names...)) }

// SetHook replaces the hook. Nil removes it.
func (d *Disk) SetHook(hook Hook) { d.hook.Store(&hook) }

// SetCapacity limits the disk's size, in bytes. A negative size removes the limit.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Usage returns the disk's current counters.
func (d *Disk) Usage() Usage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.usage
}

// do runs the hook, and then the operation under the lock. If the hook returns an error,
// the operation fails without running, except that writes and syncs receive the error, so
// that they can fail part-way.
func (d *Disk) do(kind Kind, path string, operation func(injected error) error) error {
	var injected error
	if hook := d.hook.Load(); hook != nil && *hook != nil {
		injected = (*hook)(Op{kind, filepath.ToSlash(strings.TrimLeft(strings.TrimPrefix(path, d.root), `/\`))})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	err := injected
	handlesError := kind == Write || kind == Sync || kind == SyncDir
	if d.dead {
		err = errPowerCut
	} else if injected == nil || handlesError {
		err = operation(injected)
	}
	if err != nil {
		return &fs.PathError{Op: string(kind), Path: path, Err: err}
	}
	return nil
}

package sim

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/seglog/seglog/internal/vfs"
)

var errMapped = errors.New("the file is mapped")

// node is a file or, if it has names, a directory.
type node struct {
	names, durableNames map[string]*node

	data, durable []byte
	changes       []change // unsynced, in order
	modTime       time.Time

	links, handles, mappings int
	locked                   bool
	removedNames             []entry // see isRemoved
	inode                    uint64  // given by the first Stat
}

var inodes atomic.Uint64

func newDir() *node {
	return &node{names: map[string]*node{}, durableNames: map[string]*node{}, links: 1}
}

// entry is a name in a directory.
type entry struct {
	dir  *node
	name string
}

// dirChange is one atomic change to directory entries. A rename has both from and to,
// a creation only to, and a removal only from.
type dirChange struct {
	from, to entry
	node     *node
}

func (r dirChange) apply(names func(dir *node) map[string]*node) {
	if r.from.dir != nil {
		delete(names(r.from.dir), r.from.name)
	}
	if r.to.dir != nil {
		names(r.to.dir)[r.to.name] = r.node
	}
}

func (d *Disk) changeDir(r dirChange) {
	if r.to.dir != nil {
		r.node.links++
		if old := r.to.dir.names[r.to.name]; old != nil {
			d.unref(old, &old.links)
		}
	}
	if r.from.dir != nil {
		d.unref(r.node, &r.node.links)
	}
	r.apply(func(dir *node) map[string]*node { return dir.names })
	d.unsynced = append(d.unsynced, r)
}

// unref frees a file's space when its last name and its last user are gone.
func (d *Disk) unref(n *node, count *int) {
	*count--
	if n.links+n.handles+n.mappings == 0 {
		d.usage.Bytes -= blocks(len(n.data))
	}
}

// view is a vfs.FS that looks up the paths below prefix in one directory of a disk.
type view struct {
	disk   *Disk
	dir    *node
	prefix string
}

// find returns the entry for a path, and its node if it has one.
func (v view) find(path string) (e entry, n *node, err error) {
	rest, ok := strings.CutPrefix(path, v.prefix)
	if !ok {
		return e, nil, syscall.EXDEV
	}
	n = v.dir
	for name := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == '/' || r == filepath.Separator }) {
		if n == nil {
			return entry{}, nil, fs.ErrNotExist
		} else if n.names == nil {
			return entry{}, nil, syscall.ENOTDIR
		}
		name = v.disk.mode.spelling(n.names, name)
		e, n = entry{n, name}, n.names[name]
	}
	return e, n, nil
}

// on runs an operation on a path that must exist.
func (v view) on(kind Kind, path string, operation func(entry, *node) error) error {
	return v.disk.do(kind, path, func(error) error {
		e, n, err := v.find(path)
		if err != nil {
			return err
		} else if n == nil || n.isRemoved(e) {
			return fs.ErrNotExist
		}
		return operation(e, n)
	})
}

// add gives n a new name.
func (v view) add(path string, n *node) error {
	e, old, err := v.find(path)
	switch {
	case err != nil:
		return err
	case old.isRemoved(e):
		return fs.ErrPermission
	case old != nil:
		return fs.ErrExist
	case e.dir.links == 0:
		return fs.ErrNotExist // the directory was removed while it was open
	case v.disk.capacity >= 0 && v.disk.usage.Bytes >= v.disk.capacity:
		return syscall.ENOSPC
	}
	v.disk.changeDir(dirChange{to: e, node: n})
	return nil
}

// Open implements vfs.FS.
func (v view) Open(path string, flag int) (vfs.File, error) {
	f, err := v.open(path, flag)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (v view) open(path string, flag int) (f *file, err error) {
	kind := Open
	if flag&os.O_CREATE != 0 {
		kind = Create
	}
	err = v.disk.do(kind, path, func(error) error {
		e, n, err := v.find(path)
		if n.isRemoved(e) {
			n = nil
		}
		switch {
		case err != nil:
			return err
		case n == nil && kind == Open:
			return fs.ErrNotExist
		case n == nil || flag&os.O_EXCL != 0:
			n = &node{modTime: time.Now()}
			if err := v.add(path, n); err != nil {
				return err
			}
		}
		n.handles++
		v.disk.usage.Files++
		f = &file{disk: v.disk, node: n, path: path, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}
		return nil
	})
	return f, err
}

// OpenDir implements vfs.FS.
func (v view) OpenDir(path string) (vfs.DirFS, error) {
	f, err := v.open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return dir{view{v.disk, f.node, path}, f}, nil
}

// dir is an open directory.
type dir struct {
	view
	file *file
}

func (f dir) Close() error   { return f.file.Close() }
func (f dir) Exclude() error { return f.file.lock() }

// viewOf returns the view in which to look up a path of target. A path on another disk
// fails there with EXDEV.
func (v view) viewOf(target vfs.FS) view {
	if open, ok := target.(dir); ok && open.disk == v.disk {
		return open.view
	}
	return v.disk.view
}

// Sync makes the directory's entries durable. If a file was renamed into or out of the
// directory, the earlier changes to the other directory become durable too.
func (f dir) Sync() error {
	d := f.disk
	return d.do(SyncDir, f.prefix, func(injected error) error {
		if errors.Is(injected, ErrSkip) {
			return nil
		} else if injected != nil {
			return injected
		}
		var due, rest []dirChange
		dirs := map[*node]bool{f.dir: true}
		for _, r := range slices.Backward(d.unsynced) {
			if dirs[r.from.dir] || dirs[r.to.dir] {
				dirs[r.from.dir], dirs[r.to.dir] = true, true
				delete(dirs, nil) // a creation has no from, and a removal no to
				due = append(due, r)
			} else {
				rest = append(rest, r)
			}
		}
		for _, r := range slices.Backward(due) {
			r.apply(func(dir *node) map[string]*node { return dir.durableNames })
		}
		slices.Reverse(rest)
		d.unsynced = rest
		return nil
	})
}

// Mkdir implements vfs.FS.
func (v view) Mkdir(path string) error {
	return v.disk.do(Mkdir, path, func(error) error {
		n := newDir()
		n.links = 0 // add counts the first
		return v.add(path, n)
	})
}

// List implements vfs.FS.
func (v view) List(path string) (names []string, err error) {
	err = v.on(List, path, func(_ entry, n *node) error {
		if n.names == nil {
			return syscall.ENOTDIR
		}
		names = slices.Sorted(maps.Keys(n.names))
		return nil
	})
	return names, err
}

// Stat implements vfs.FS.
func (v view) Stat(path string) (info vfs.Info, err error) {
	err = v.on(Stat, path, func(_ entry, n *node) error {
		if n.inode == 0 {
			n.inode = inodes.Add(1)
		}
		info = vfs.Info{Size: int64(len(n.data)), ModTime: n.modTime, IsDir: n.names != nil, ID: vfs.FileID{Inode: n.inode}}
		return nil
	})
	return info, err
}

// SetModTime implements vfs.FS.
func (v view) SetModTime(path string, t time.Time) error {
	return v.on(Stat, path, func(_ entry, n *node) error {
		n.modTime = t
		return nil
	})
}

// Remove implements vfs.FS.
func (v view) Remove(path string) error { return v.remove(path, false) }

// RemoveOnClose implements vfs.WindowsFS.
func (v view) RemoveOnClose(path string) error { return v.remove(path, true) }

func (v view) remove(path string, onClose bool) error {
	return v.on(Remove, path, func(e entry, n *node) error {
		if len(n.names) > 0 {
			return syscall.ENOTEMPTY
		}
		if err := v.disk.mode.checkRemove(n, onClose); err != nil {
			return err
		}
		if onClose && n.handles > 0 {
			n.removedNames = append(n.removedNames, e)
		} else {
			v.disk.changeDir(dirChange{from: e, node: n})
		}
		return nil
	})
}

// Rename implements vfs.FS.
func (v view) Rename(from string, in vfs.FS, to string) error {
	return v.on(Rename, from, func(e entry, n *node) error {
		target, old, err := v.viewOf(in).find(to)
		switch {
		case err != nil:
			return err
		case target == e: // at most the spelling changes
			target.name = filepath.Base(to)
			if target == e {
				return nil
			}
		case old != nil && old.names != nil:
			return fs.ErrExist
		default:
			if err := v.disk.mode.checkRename(n, old); err != nil {
				return err
			}
		}
		v.disk.changeDir(dirChange{from: e, to: target, node: n})
		return nil
	})
}

// Link implements vfs.FS.
func (v view) Link(from string, in vfs.FS, to string) error {
	return v.on(Link, from, func(_ entry, n *node) error { return v.viewOf(in).add(to, n) })
}

// Lock implements vfs.FS.
func (v view) Lock(path string) (vfs.File, error) {
	f, err := v.open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := f.lock(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *file) lock() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.node.locked {
		return vfs.ErrLocked
	}
	f.locks, f.node.locked = true, true
	return nil
}

// Locked implements vfs.FS.
func (v view) Locked(path string) (locked bool, err error) {
	err = v.disk.do(Stat, path, func(error) error {
		_, n, _ := v.find(path)
		locked = n != nil && n.locked
		return nil
	})
	return locked, err
}

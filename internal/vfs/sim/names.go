package sim

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
}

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

// find returns the entry for a path, and its node if it has one.
func (d *Disk) find(path string) (e entry, n *node, err error) {
	rest, ok := strings.CutPrefix(path, d.root)
	if !ok {
		return e, nil, syscall.EXDEV
	}
	n = d.top
	for name := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == filepath.Separator }) {
		if n == nil {
			return entry{}, nil, fs.ErrNotExist
		} else if n.names == nil {
			return entry{}, nil, syscall.ENOTDIR
		}
		e, n = entry{n, name}, n.names[name]
	}
	return e, n, nil
}

// on runs an operation on a path that must exist.
func (d *Disk) on(kind Kind, path string, operation func(entry, *node) error) error {
	return d.do(kind, path, func(error) error {
		e, n, err := d.find(path)
		if err != nil {
			return err
		} else if n == nil {
			return fs.ErrNotExist
		}
		return operation(e, n)
	})
}

// add gives n a new name.
func (d *Disk) add(path string, n *node) error {
	e, old, err := d.find(path)
	switch {
	case err != nil:
		return err
	case old != nil:
		return fs.ErrExist
	case d.capacity >= 0 && d.usage.Bytes >= d.capacity:
		return syscall.ENOSPC
	}
	d.changeDir(dirChange{to: e, node: n})
	return nil
}

// Open implements vfs.FS.
func (d *Disk) Open(path string, flag int) (vfs.File, error) {
	f, err := d.open(path, flag)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *Disk) open(path string, flag int) (f *file, err error) {
	kind := Open
	if flag&os.O_CREATE != 0 {
		kind = Create
	}
	err = d.do(kind, path, func(error) error {
		_, n, err := d.find(path)
		switch {
		case err != nil:
			return err
		case n == nil && kind == Open:
			return fs.ErrNotExist
		case n == nil || flag&os.O_EXCL != 0:
			n = &node{modTime: time.Now()}
			if err := d.add(path, n); err != nil {
				return err
			}
		}
		n.handles++
		d.usage.Files++
		f = &file{disk: d, node: n, path: path, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}
		return nil
	})
	return f, err
}

// OpenDir implements vfs.FS.
func (d *Disk) OpenDir(path string) (vfs.Dir, error) {
	f, err := d.open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return dir{f}, nil
}

type dir struct{ *file }

// Sync makes the directory's entries durable. If a file was renamed into or out of the
// directory, the earlier changes to the other directory become durable too.
func (f dir) Sync() error {
	d := f.disk
	return d.do(SyncDir, f.path, func(injected error) error {
		if errors.Is(injected, ErrSkip) {
			return nil
		} else if injected != nil {
			return injected
		}
		var due, rest []dirChange
		dirs := map[*node]bool{f.node: true}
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
func (d *Disk) Mkdir(path string) error {
	return d.do(Mkdir, path, func(error) error { return d.add(path, newDir()) })
}

// List implements vfs.FS.
func (d *Disk) List(path string) (names []string, err error) {
	err = d.on(List, path, func(_ entry, n *node) error {
		if n.names == nil {
			return syscall.ENOTDIR
		}
		names = slices.Sorted(maps.Keys(n.names))
		return nil
	})
	return names, err
}

// Stat implements vfs.FS.
func (d *Disk) Stat(path string) (info vfs.Info, err error) {
	err = d.on(Stat, path, func(_ entry, n *node) error {
		info = vfs.Info{Size: int64(len(n.data)), ModTime: n.modTime, IsDir: n.names != nil}
		return nil
	})
	return info, err
}

// SetModTime implements vfs.FS.
func (d *Disk) SetModTime(path string, t time.Time) error {
	return d.on(Stat, path, func(_ entry, n *node) error {
		n.modTime = t
		return nil
	})
}

// Remove implements vfs.FS.
func (d *Disk) Remove(path string) error {
	return d.on(Remove, path, func(e entry, n *node) error {
		if len(n.names) > 0 {
			return syscall.ENOTEMPTY
		} else if n.mappings > 0 && n.links == 1 {
			return errMapped
		}
		d.changeDir(dirChange{from: e, node: n})
		return nil
	})
}

// Rename implements vfs.FS.
func (d *Disk) Rename(from, to string) error {
	return d.on(Rename, from, func(e entry, n *node) error {
		target, old, err := d.find(to)
		switch {
		case err != nil:
			return err
		case old != nil && old.names != nil:
			return fs.ErrExist
		case n.mappings > 0 || old != nil && old.mappings > 0:
			return errMapped
		}
		d.changeDir(dirChange{from: e, to: target, node: n})
		return nil
	})
}

// Link implements vfs.FS.
func (d *Disk) Link(from, to string) error {
	return d.on(Link, from, func(_ entry, n *node) error { return d.add(to, n) })
}

// Lock implements vfs.FS.
func (d *Disk) Lock(path string) (vfs.File, error) {
	f, err := d.open(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	f.locks = !f.node.locked
	f.node.locked = true
	d.mu.Unlock()
	if !f.locks {
		return nil, errors.Join(vfs.ErrLocked, f.Close())
	}
	return f, nil
}

// Locked implements vfs.FS.
func (d *Disk) Locked(path string) (locked bool, err error) {
	err = d.do(Stat, path, func(error) error {
		_, n, _ := d.find(path)
		locked = n != nil && n.locked
		return nil
	})
	return locked, err
}

package vfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// WindowsFS is a file system that may refuse, with fs.ErrPermission, to replace or remove what
// is open. Windows does, except on recent NTFS. Its open directories are WindowsFS too.
type WindowsFS interface {
	FS
	// RemoveOnClose removes path once nobody has it open. The name stays taken until then.
	RemoveOnClose(path string) error
}

// OverWindows returns a file system on which an open file can be replaced and removed, as on
// Unix. A writer cannot wait for the file to be closed, because a reader in another process
// may keep it open for ever. But Windows does rename an open file, so after a refusal the
// file is moved aside:
//
//   - A file that is being removed gets a temporary name, and keeps it while it is open.
//   - A file X that is being replaced becomes X.seglog-old, and is removed once the new X
//     is in place. Whenever there is no X, X.seglog-old stands for it in every operation.
//     So neither a reader nor a crash between the two renames finds X missing.
func OverWindows(raw WindowsFS) FS { return aside{raw: raw} }

// oldSuffix ends the name of a file that is being replaced.
const oldSuffix = ".seglog-old"

type aside struct {
	raw WindowsFS
	top string // the path of the open directory, if this is one
}

type asideDir struct {
	aside
	dir DirFS
}

func (d asideDir) Sync() error    { return d.dir.Sync() }
func (d asideDir) Exclude() error { return d.dir.Exclude() }
func (d asideDir) Close() error   { return d.dir.Close() }

func (a aside) Mkdir(path string) error          { return a.raw.Mkdir(path) }
func (a aside) Lock(path string) (File, error)   { return a.raw.Lock(path) }
func (a aside) Locked(path string) (bool, error) { return a.raw.Locked(path) }

func (a aside) OpenDir(path string) (DirFS, error) {
	dir, err := a.raw.OpenDir(path)
	if err != nil {
		return nil, err
	}
	return asideDir{aside{dir.(WindowsFS), path}, dir}, nil
}

// asideOf returns target, which has this type unless it is on another disk.
func asideOf(target FS) (aside, error) {
	switch target := target.(type) {
	case aside:
		return target, nil
	case asideDir:
		return target.aside, nil
	}
	return aside{}, syscall.EXDEV
}

// oldName returns the name of path while it is being replaced. A name near the longest
// allowed has none.
func oldName(path string) (name string, ok bool) {
	const longestName = 255
	return path + oldSuffix, len(filepath.Base(path)+oldSuffix) <= longestName
}

// find calls use with the name that the file at path has now.
func find(path string, use func(name string) error) error {
	err := use(path)
	old, hasOld := oldName(path)
	if !hasOld || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := use(old); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return use(path) // a replacement may have ended between the two tries
}

func (a aside) Open(path string, flag int) (f File, err error) {
	if flag&os.O_CREATE != 0 {
		if path, err = a.settle(path); err != nil {
			return nil, err
		}
		return a.raw.Open(path, flag)
	}
	err = find(path, func(name string) (err error) {
		f, err = a.raw.Open(name, flag)
		return err
	})
	return f, err
}

func (a aside) Stat(path string) (info Info, err error) {
	err = find(path, func(name string) (err error) {
		info, err = a.raw.Stat(name)
		return err
	})
	return info, err
}

func (a aside) SetModTime(path string, t time.Time) error {
	return find(path, func(name string) error { return a.raw.SetModTime(name, t) })
}

func (a aside) Link(from string, target FS, to string) error {
	other, err := asideOf(target)
	if err == nil {
		to, err = other.settle(to)
	}
	if err != nil {
		return err
	}
	return find(from, func(name string) error { return a.raw.Link(name, other.raw, to) })
}

func (a aside) List(dir string) ([]string, error) {
	names, err := a.raw.List(dir)
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, oldSuffix)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (a aside) Remove(path string) error {
	path, err := a.settle(path)
	if err != nil {
		return err
	}
	return a.discard(path)
}

func (a aside) Rename(from string, target FS, to string) error {
	other, err := asideOf(target)
	if err == nil {
		from, err = a.settle(from)
	}
	if err != nil {
		return err
	}
	err = a.raw.Rename(from, other.raw, to)
	if errors.Is(err, fs.ErrPermission) && other.moveAside(to) {
		if err = a.raw.Rename(from, other.raw, to); err != nil {
			_ = other.raw.Rename(to+oldSuffix, other.raw, to) // only other programs need this
		}
	}
	if err == nil {
		_, _ = other.settle(to) // on failure, the old file stays until the next change to this name
	}
	return err
}

// moveAside gives the file at path its old name, and reports whether it did.
func (a aside) moveAside(path string) bool {
	if name, err := a.settle(path); err != nil || name != path {
		return false
	}
	old, hasOld := oldName(path)
	info, err := a.raw.Stat(path)
	return hasOld && err == nil && !info.IsDir && a.raw.Rename(path, a.raw, old) == nil
}

// settle leaves the file at path with one name, and returns it. It must come before a change
// to that name, or an old file that a crash left could come back.
func (a aside) settle(path string) (name string, err error) {
	old, hasOld := oldName(path)
	if !hasOld {
		return path, nil
	}
	if _, err := a.raw.Stat(old); err != nil {
		return path, ignoreMissing(err)
	}
	if _, err := a.raw.Stat(path); err != nil {
		return old, ignoreMissing(err)
	}
	dir, err := a.raw.OpenDir(filepath.Dir(path))
	if err != nil {
		return path, err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil { // the new file is durable before the old one goes
		return path, err
	}
	if err := a.discard(old); ignoreMissing(err) != nil {
		return path, err
	}
	return path, dir.Sync()
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

var discarded atomic.Uint64

// discard removes path, and frees its name even if it is open.
func (a aside) discard(path string) error {
	refusal := a.raw.Remove(path)
	if !errors.Is(refusal, fs.ErrPermission) {
		return refusal
	}
	if names, _ := a.raw.List(path); len(names) > 0 {
		return &fs.PathError{Op: "remove", Path: path, Err: syscall.ENOTEMPTY}
	}
	// At the top, the file does not keep its own directory from being removed.
	name := fmt.Sprintf("removed-%d-%d%s", os.Getpid(), discarded.Add(1), TempSuffix)
	temp := filepath.Join(cmp.Or(a.top, filepath.Dir(path)), name)
	if a.raw.Rename(path, a.raw, temp) != nil {
		return refusal
	}
	// This fails if the file is mapped, perhaps through its hard link in a backup. It is then
	// left like any temporary file, for the next recovery to remove.
	_ = a.raw.RemoveOnClose(temp)
	return nil
}

//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// disk is the operating system's file system. If dir is not nil, the paths below dir.Name()
// are looked up in that open directory.
type disk struct{ dir *os.File }

var system FS = disk{}

// at makes a system call with the directory and the relative name that stand for path.
func (d disk) at(op, path string, call func(dirfd int, name string) error) (err error) {
	retrying := func(dirfd int, name string) {
		for err = call(dirfd, name); errors.Is(err, unix.EINTR); {
			err = call(dirfd, name)
		}
	}
	if d.dir == nil {
		retrying(unix.AT_FDCWD, path)
	} else {
		name := "./" + strings.TrimPrefix(path, d.dir.Name())
		conn, _ := d.dir.SyscallConn() // fails only for a nil file
		// Control keeps the descriptor from being closed, and reused, during the call.
		if conn.Control(func(fd uintptr) { retrying(int(fd), name) }) != nil {
			err = fs.ErrClosed
		}
	}
	if _, isWrapped := errors.AsType[*fs.PathError](err); err == nil || isWrapped {
		return err
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// between is at for a system call that takes two paths.
func (d disk) between(op, from string, target FS, to string, call func(int, string, int, string) error) error {
	var other disk
	switch target := target.(type) {
	case disk:
		other = target
	case *openDir:
		other = target.disk
	default:
		return &fs.PathError{Op: op, Path: to, Err: unix.EXDEV}
	}
	return d.at(op, from, func(fromfd int, fromName string) error {
		return other.at(op+" "+from+" to", to, func(tofd int, toName string) error { return call(fromfd, fromName, tofd, toName) })
	})
}

func (d disk) openFile(path string, flag int) (f *os.File, err error) {
	err = d.at("open", path, func(dirfd int, name string) error {
		fd, err := openAt(dirfd, name, flag|unix.O_CLOEXEC)
		if err == nil {
			f = os.NewFile(uintptr(fd), path)
		}
		return err
	})
	return f, err
}

func (d disk) openDir(path string) (*os.File, error) {
	return d.openFile(path, unix.O_RDONLY|unix.O_DIRECTORY)
}

func (d disk) Mkdir(path string) error { return d.at("mkdir", path, mkdirAt) }

func (d disk) Remove(path string) error {
	return d.at("remove", path, func(dirfd int, name string) error {
		err := unix.Unlinkat(dirfd, name, 0)
		mayBeDir := errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) // Linux gives the first, and macOS the second
		if !mayBeDir {
			return err
		}
		if dirErr := unix.Unlinkat(dirfd, name, unix.AT_REMOVEDIR); !errors.Is(dirErr, unix.ENOTDIR) {
			return dirErr
		}
		return err
	})
}

func (d disk) Rename(from string, target FS, to string) error {
	return d.between("rename", from, target, to, unix.Renameat)
}

func (d disk) Link(from string, target FS, to string) error {
	return d.between("link", from, target, to, func(fromfd int, from string, tofd int, to string) error {
		return unix.Linkat(fromfd, from, tofd, to, 0)
	})
}

func (d disk) SetModTime(path string, t time.Time) error {
	return d.at("chtimes", path, func(dirfd int, name string) error {
		at, err := unix.TimeToTimespec(t)
		if err != nil {
			return err
		}
		return unix.UtimesNanoAt(dirfd, name, []unix.Timespec{at, at}, 0)
	})
}

func (d disk) Stat(path string) (Info, error) {
	var stat unix.Stat_t
	if err := d.at("stat", path, func(dirfd int, name string) error { return unix.Fstatat(dirfd, name, &stat, 0) }); err != nil {
		return Info{}, err
	}
	return Info{Size: stat.Size, ModTime: time.Unix(stat.Mtim.Unix()), IsDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR, ID: idOf(&stat)}, nil
}

func idOf(stat *unix.Stat_t) FileID {
	return FileID{Device: uint64(stat.Dev), Inode: stat.Ino} //nolint:unconvert // Dev is narrower on some systems
}

// isAt reports whether path still names the open file f.
func (d disk) isAt(f *os.File, path string) bool {
	var opened unix.Stat_t
	named, err := d.Stat(path)
	return err == nil && unix.Fstat(int(f.Fd()), &opened) == nil && idOf(&opened) == named.ID
}

type openDir struct {
	disk
	excluding bool
}

func (d disk) OpenDir(path string) (DirFS, error) {
	dir, err := d.openDir(path)
	if err != nil {
		return nil, err
	}
	return &openDir{disk: disk{dir}}, nil
}

func (d *openDir) Sync() error { return d.dir.Sync() }

func (d *openDir) Exclude() error {
	err := unix.Flock(int(d.dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	d.excluding = err == nil // NFS cannot lock a directory
	return nil
}

// Close unlocks explicitly, for the same reason as lockedFile.Close.
func (d *openDir) Close() error {
	if d.excluding {
		_ = unix.Flock(int(d.dir.Fd()), unix.LOCK_UN)
	}
	return d.dir.Close()
}

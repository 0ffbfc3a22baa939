//go:build unix

package vfs

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An operator may run the command, as root or as a member of a group, in the directory of
// a service that runs as another user. The service must be able to use what that creates.

// otherOwner describes the directory that holds name, and reports whether it belongs to
// a user who might not be able to use a file that this process creates there.
func otherOwner(dirfd int, name string) (parent unix.Stat_t, found bool) {
	err := unix.Fstatat(dirfd, filepath.Dir(name), &parent, 0)
	isShared := parent.Mode&unix.S_ISVTX != 0 // as /tmp is
	return parent, err == nil && parent.Uid != 0 && int(parent.Uid) != os.Geteuid() && !isShared
}

// handOver gives a new file to the owner of its directory. Only root may do that, so anyone
// else gives the file the directory's group, and those of its permissions that are in mask.
// Errors are ignored, because some file systems have no owners.
func handOver(fd int, parent *unix.Stat_t, mask uint32) {
	if unix.Fchown(fd, int(parent.Uid), int(parent.Gid)) != nil {
		_ = unix.Fchown(fd, -1, int(parent.Gid))
		_ = unix.Fchmod(fd, uint32(parent.Mode)&mask) //nolint:unconvert // Mode is narrower on some systems
	}
}

func openAt(dirfd int, name string, flag int) (int, error) {
	if flag&unix.O_CREAT == 0 {
		return unix.Openat(dirfd, name, flag, 0)
	}
	parent, found := otherOwner(dirfd, name)
	if !found {
		return unix.Openat(dirfd, name, flag, 0o666)
	}
	// O_EXCL makes sure that the file to hand over is new, and not the target of a symbolic link.
	fd, err := unix.Openat(dirfd, name, flag|unix.O_EXCL, 0o666)
	if err == nil {
		handOver(fd, &parent, 0o666)
	} else if errors.Is(err, unix.EEXIST) && flag&unix.O_EXCL == 0 {
		return unix.Openat(dirfd, name, flag&^unix.O_CREAT|unix.O_NOFOLLOW, 0)
	}
	return fd, err
}

func mkdirAt(dirfd int, name string) error {
	if err := unix.Mkdirat(dirfd, name, 0o777); err != nil {
		return err
	}
	parent, found := otherOwner(dirfd, name)
	if !found {
		return nil
	}
	fd, err := unix.Openat(dirfd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	handOver(fd, &parent, unix.S_ISGID|0o777)
	return unix.Close(fd)
}

// MatchOwner gives the new directory dir to the owner of the directory like, as if it had been
// created there.
func MatchOwner(dir, like string) {
	owner, found := otherOwner(unix.AT_FDCWD, filepath.Join(like, "entry"))
	if !found {
		return
	}
	if fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		handOver(fd, &owner, unix.S_ISGID|0o777)
		_ = unix.Close(fd)
	}
}

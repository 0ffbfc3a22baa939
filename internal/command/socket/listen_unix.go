//go:build unix

package socket

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/seglog/seglog/internal/sidefile"
)

// listenPrivately binds the socket in a directory that nobody else can enter, and moves it into
// place once it has its permissions.
func listenPrivately(root *os.Root) (*net.UnixListener, error) {
	const private = sidefile.SocketTempName
	dir, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	temp := private + "/" + inode(dir)
	if err := errors.Join(root.RemoveAll(private), root.Mkdir(private, 0o700)); err != nil {
		return nil, err
	}
	defer func() { _ = root.RemoveAll(private) }() // or the next writer does
	l, err := bind(root.Name(), temp)
	if err != nil {
		return nil, err
	}
	if err = restrict(root, temp, dir); err == nil {
		err = root.Rename(temp, Name)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// serves reports whether conn's socket was made in dir. A socket keeps the address that it was bound
// to, which ends in its directory's inode number. Unlike a path, that outlasts a rename or a bind mount.
func serves(conn net.Conn, dir string) bool {
	info, err := os.Stat(filepath.Clean(dir))
	return err == nil && filepath.Base(conn.RemoteAddr().String()) == inode(info)
}

func inode(info fs.FileInfo) string { return strconv.FormatUint(info.Sys().(*syscall.Stat_t).Ino, 36) }

// restrict lets the owner, the group and others connect if they may write the directory.
func restrict(root *os.Root, name string, dir fs.FileInfo) error {
	owner := dir.Sys().(*syscall.Stat_t)
	_ = root.Lchown(name, int(owner.Uid), -1) // only root can
	hasGroup := root.Lchown(name, -1, int(owner.Gid)) == nil
	mode := fs.FileMode(0o600)
	switch mayWrite := dir.Mode(); {
	case mayWrite&fs.ModeSticky != 0: // others may add files, but not change the service's
	case mayWrite&0o022 == 0o022:
		mode = 0o666
	case mayWrite&0o020 != 0 && hasGroup:
		mode = 0o660
	}
	return root.Chmod(name, mode)
}

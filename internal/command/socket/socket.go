// Package socket is the Unix socket in a data directory, at which the seglog command reaches a service.
//
// Invariants:
//
//  1. Only those who may write the directory can connect, from the first moment on.
//  2. The directory's path can have any length.
//  3. A link to the socket, as in a copy made by cp -al, does not reach the service.
//
// It has no locks. Whoever calls Listen must hold the directory's writer lock.
package socket

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// Name is the socket's name in the data directory.
const Name = "seglog.sock"

// ErrForeign means that the socket is served, but for another directory.
var ErrForeign = errors.New("it is a link to the socket of another directory")

// Dial connects to the socket in dir.
func Dial(dir string) (conn net.Conn, err error) {
	err = withShortPath(dir, Name, func(path string) error {
		conn, err = net.DialTimeout("unix", path, 5*time.Second)
		return err
	})
	if op, ok := errors.AsType[*net.OpError](err); ok { // which would name the short path
		err = &fs.PathError{Op: "connect to", Path: filepath.Join(dir, Name), Err: op.Err}
	} else if err == nil && !serves(conn, dir) {
		return nil, errors.Join(&fs.PathError{Op: "connect to", Path: filepath.Join(dir, Name), Err: ErrForeign}, conn.Close())
	}
	return conn, err
}

// Listen makes the socket in dir, in place of one that nobody listens on. Closing the listener removes it.
func Listen(dir string) (net.Listener, error) {
	if conn, err := Dial(dir); err == nil {
		return nil, errors.Join(fmt.Errorf("%s is already served: %w", filepath.Join(dir, Name), fs.ErrExist), conn.Close())
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	l := &listener{root: root}
	if l.UnixListener, err = listenPrivately(root); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	if l.file, err = root.Lstat(Name); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func bind(dir, name string) (l *net.UnixListener, err error) {
	err = withShortPath(dir, name, func(path string) error {
		if l, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err == nil {
			l.SetUnlinkOnClose(false)
		}
		return err
	})
	return l, err
}

type listener struct {
	*net.UnixListener
	root *os.Root
	file fs.FileInfo
}

// Close leaves a socket that the directory's next writer has made.
func (l *listener) Close() error {
	if now, err := l.root.Lstat(Name); err == nil && os.SameFile(now, l.file) {
		_ = l.root.Remove(Name) // a stale socket does no harm
	}
	return cmp.Or(l.UnixListener.Close(), l.root.Close())
}

// withShortPath calls use with a path to dir/name that fits a socket's address.
func withShortPath(dir, name string, use func(path string) error) error {
	const longest = 100
	dir, err := filepath.Abs(dir) // an address that starts with @ would be no file
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, name); len(path) <= longest {
		return use(path)
	}
	if runtime.GOOS == "linux" {
		opened, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer opened.Close()
		return use(fmt.Sprintf("/proc/self/fd/%d/%s", opened.Fd(), name))
	}
	temp, err := os.MkdirTemp("", "")
	if err != nil {
		return err
	}
	link := filepath.Join(temp, "d")
	defer func() { _, _ = os.Remove(link), os.Remove(temp) }()
	if err := os.Symlink(dir, link); err != nil {
		return err
	}
	return use(filepath.Join(link, name))
}

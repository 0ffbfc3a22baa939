//go:build !unix

package socket

import (
	"errors"
	"io/fs"
	"net"
	"os"
)

// listenPrivately relies on the socket inheriting the directory's access list, as it does on Windows.
func listenPrivately(root *os.Root) (*net.UnixListener, error) {
	if err := root.Remove(Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return bind(root.Name(), Name)
}

// serves is true, as nothing here says which directory a socket was made in.
func serves(net.Conn, string) bool { return true }

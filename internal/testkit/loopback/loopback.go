// Package loopback finds ports for the servers that tests run as other processes.
package loopback

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// Reserve returns an address on 127.0.0.1 that nobody listens on, and whose port the
// system gives to no one else until the test ends. The port must stay reserved because a
// server takes seconds to start, and restarts on the same port after a kill.
//
// A connection holds the port. A server can still listen there if it sets
// SO_REUSEADDR, as those in Go and Java do.
func Reserve(tb testing.TB) *net.TCPAddr {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	defer func() { require.NoError(tb, l.Close()) }()
	dialled, err := net.Dial("tcp", l.Addr().String())
	require.NoError(tb, err)
	accepted, err := l.Accept()
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, errors.Join(dialled.Close(), accepted.Close())) })
	return l.Addr().(*net.TCPAddr)
}

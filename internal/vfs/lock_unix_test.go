//go:build unix

package vfs

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Between its fork and its exec, any child of the host process has such a copy.
func TestCloseReleasesALockWhoseDescriptorHasACopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	held, err := At(path).Lock()
	require.NoError(t, err)
	copied, err := unix.Dup(int(held.(interface{ Fd() uintptr }).Fd()))
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Close(copied)) }()
	_, err = At(path).Lock()
	require.ErrorIs(t, err, ErrLocked)

	require.NoError(t, held.Close())
	held, err = At(path).Lock()
	require.NoError(t, err)
	require.NoError(t, held.Close())
}

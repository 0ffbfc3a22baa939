package vfs

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
)

func TestABrokersLockIsNoticed(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".lock")
	broker, err := os.Create(path)
	require.NoError(t, err)
	defer broker.Close()
	held, err := At(path).Locked()
	require.NoError(t, err)
	require.False(t, held)

	// Java's FileChannel.tryLock takes the bytes from 0 up to Long.MAX_VALUE.
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	require.NoError(t, windows.LockFileEx(windows.Handle(broker.Fd()), flags, 0, math.MaxUint32, math.MaxInt32, &windows.Overlapped{}))
	held, err = At(path).Locked()
	require.NoError(t, err)
	require.True(t, held)
	_, err = At(path).LockSilently()
	require.ErrorIs(t, err, ErrLocked)
}

func TestAskingWhoHoldsALockTurnsNoWriterAway(t *testing.T) {
	path := At(filepath.Join(t.TempDir(), "lock"))
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 200 && err == nil; i++ {
			var held File
			if held, err = path.LockSilently(); err == nil {
				err = held.Close()
			}
		}
		done <- err
	}()
	for len(done) == 0 {
		_, err := path.Locked()
		require.NoError(t, err)
	}
	require.NoError(t, <-done)
}

func TestALockedDirectoryStaysInPlace(t *testing.T) {
	path := t.TempDir()
	dir, err := At(path).OpenDir()
	require.NoError(t, err)
	lock, err := dir.Lock("lock")
	require.NoError(t, err)
	require.NoError(t, lock.Close())
	require.ErrorIs(t, os.Rename(path, path+"-moved"), windows.ERROR_SHARING_VIOLATION)
	require.NoError(t, dir.Close())
	require.NoError(t, os.Rename(path, path+"-moved"))
}

func TestNTPath(t *testing.T) {
	for path, want := range map[string]string{
		`C:\data\orders-0`:      `\??\C:\data\orders-0`,
		`\\?\C:\data`:           `\??\C:\data`,
		`\\server\share\data`:   `\??\UNC\server\share\data`,
		`\\?\UNC\server\share\`: `\??\UNC\server\share\`,
	} {
		require.Equal(t, want, ntPath(path))
	}
}

// Remove falls back on this where, as on FAT, an open file would keep its name.
func TestRemoveIfClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	f, err := disk{}.Open(path, os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.ErrorIs(t, disk{}.removeIfClosed(path), fs.ErrPermission)
	require.NoError(t, f.Close())
	require.NoError(t, disk{}.removeIfClosed(path))
	require.NoFileExists(t, path)
}

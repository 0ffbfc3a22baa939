package sim

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
)

func TestCrashKeepsWhatIsSyncedAndAnySubsetOfTheRest(t *testing.T) {
	disk := New().Use(t)
	f, err := disk.Open(disk.Path("a"), os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("synced"), 0)
	require.NoError(t, errors.Join(err, f.Sync(), vfs.At(disk.Path()).SyncDir()))
	_, err = f.WriteAt(bytes.Repeat([]byte{1}, 2*sector-6), 6)
	require.NoError(t, errors.Join(err, f.Close(), vfs.At(disk.Path("b")).WriteFile(strings.NewReader("b")), vfs.At(disk.Path("b")).Link(vfs.At(disk.Path("c")))))

	names, sectors, chance := map[string]bool{}, map[[2]bool]bool{}, rand.New(rand.NewPCG(1, 1))
	for range 300 {
		image := disk.Crash(chance).Use(t)
		list, err := image.List(image.Path())
		require.NoError(t, err)
		data, err := vfs.At(image.Path("a")).ReadFile()
		require.NoError(t, err)
		require.Equal(t, "synced", string(data[:6]))
		data = resized(data, 2*sector)
		names[strings.Join(list, "")], sectors[[2]bool{data[sector-1] == 1, data[2*sector-1] == 1}] = true, true
	}
	require.Equal(t, map[string]bool{"a": true, "ab": true, "ac": true, "abc": true}, names)
	require.Len(t, sectors, 4)
}

func TestFailedSyncLosesWhatTheCacheStillShows(t *testing.T) {
	disk := New().Use(t)
	f, err := disk.Open(disk.Path("a"), os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("x"), 0)
	require.NoError(t, errors.Join(err, vfs.At(disk.Path()).SyncDir()))
	disk.SetHook(func(Op) error { return syscall.EIO })
	require.ErrorIs(t, f.Sync(), syscall.EIO)
	disk.SetHook(nil)
	require.NoError(t, errors.Join(f.Sync(), f.Close()))
	for image, want := range map[*Disk]string{disk.Kill(): "x", disk.Crash(nil): "\x00"} {
		data, err := vfs.At(image.Use(t).Path("a")).ReadFile()
		require.NoError(t, err)
		require.Equal(t, want, string(data))
	}
}

func TestMappedFileCannotShrinkOrGo(t *testing.T) {
	disk := New().Use(t)
	path := disk.Path("a")
	require.NoError(t, vfs.At(path).WriteFile(strings.NewReader("data")))
	f, err := disk.Open(path, os.O_RDWR)
	require.NoError(t, err)
	m, err := f.Map(4, false)
	require.NoError(t, err)
	for _, err := range []error{f.Truncate(1), vfs.At(path).Rename(vfs.At(disk.Path("b"))), disk.Remove(path)} {
		require.ErrorIs(t, err, errMapped)
	}
	require.NoError(t, errors.Join(m.Close(), f.Truncate(1), f.Close(), disk.Remove(path)))
}

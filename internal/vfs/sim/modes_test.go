package sim

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
)

func requireNames(t *testing.T, d *Disk, want ...string) {
	t.Helper()
	names, err := d.List(d.Path())
	require.NoError(t, err)
	require.Equal(t, want, names)
}

func TestIgnoreCaseFindsAnySpellingAndKeepsTheFirst(t *testing.T) {
	d := NewIn(IgnoreCase).Use(t)
	require.NoError(t, vfs.At(d.Path("Orders")).Mkdir())
	require.ErrorIs(t, vfs.At(d.Path("orders")).Mkdir(), fs.ErrExist)
	require.NoError(t, vfs.At(d.Path("ORDERS", "a")).WriteFile(strings.NewReader("paid")))
	data, err := vfs.At(d.Path("orders", "A")).ReadFile()
	require.NoError(t, err)
	require.Equal(t, "paid", string(data))
	requireNames(t, d, "Orders")

	require.NoError(t, vfs.At(d.Path("orders", "A")).Rename(vfs.At(d.Path("b"))))
	require.NoError(t, vfs.At(d.Path("ORDERS")).Remove())
	require.NoError(t, vfs.At(d.Path("b")).Rename(vfs.At(d.Path("B"))))
	requireNames(t, d, "B")
}

func TestIgnoreCaseLeavesOneSpellingAfterACrash(t *testing.T) {
	d := NewIn(IgnoreCase).Use(t)
	require.NoError(t, d.Mkdir(d.Path("a")))
	require.NoError(t, vfs.At(d.Path()).SyncDir())
	require.NoError(t, d.Remove(d.Path("a")))
	require.NoError(t, d.Mkdir(d.Path("A")))
	for seed := range uint64(50) {
		image := d.Crash(rand.New(rand.NewPCG(seed, 0)))
		names, err := image.List(image.Path())
		require.NoError(t, err)
		require.LessOrEqual(t, len(names), 1)
	}
	killed := d.Kill()
	require.ErrorIs(t, killed.Mkdir(killed.Path("a")), fs.ErrExist)
}

// These use the disk itself, and not the vfs.OverWindows that Use mounts.
func TestWindowsRefusals(t *testing.T) {
	d := NewIn(Windows).Use(t)
	dir, a, b := d.Path("dir"), d.Path("dir", "a"), d.Path("b")
	require.NoError(t, d.Mkdir(dir))
	require.NoError(t, vfs.At(a).WriteFile(strings.NewReader("old")))
	require.NoError(t, vfs.At(b).WriteFile(strings.NewReader("new")))
	f, err := d.Open(a, os.O_RDWR)
	require.NoError(t, err)

	require.ErrorIs(t, d.Rename(b, d, a), fs.ErrPermission, "over an open file")
	require.ErrorIs(t, d.Rename(dir, d, d.Path("moved")), fs.ErrPermission, "of a directory with an open file")
	require.ErrorIs(t, f.Reserve(0, 10), errors.ErrUnsupported)
	_, err = f.Map(3, true)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = f.Map(4, false)
	require.ErrorIs(t, err, errors.ErrUnsupported)

	mapping, err := f.Map(3, false)
	require.NoError(t, err)
	require.NoError(t, d.Link(a, d, d.Path("link")))
	require.ErrorIs(t, d.RemoveOnClose(d.Path("link")), fs.ErrPermission, "of any name of a mapped file")
	require.ErrorIs(t, f.Truncate(1), errMapped)
	require.NoError(t, mapping.Close())

	require.ErrorIs(t, d.Remove(a), fs.ErrPermission, "of an open file")
	require.NoError(t, d.RemoveOnClose(a))
	_, err = d.Open(a, os.O_RDONLY)
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = d.Open(a, os.O_RDWR|os.O_CREATE)
	require.ErrorIs(t, err, fs.ErrPermission, "the name is still taken")
	require.ErrorIs(t, d.Remove(dir), syscall.ENOTEMPTY)
	require.NoError(t, f.Close())

	locked, err := d.OpenDir(dir)
	require.NoError(t, err)
	require.NoError(t, locked.Exclude())
	require.ErrorIs(t, d.RemoveOnClose(dir), fs.ErrPermission)
	require.ErrorIs(t, d.Rename(dir, d, d.Path("moved")), fs.ErrPermission)
	require.NoError(t, locked.Close())
	require.NoError(t, d.Remove(d.Path("DIR")))
	requireNames(t, d, "b", "link")
}

package sim

import (
	"io/fs"
	"math/rand/v2"
	"strings"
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

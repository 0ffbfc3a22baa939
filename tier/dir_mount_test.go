package tier_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/tier"
)

func TestListFailsIfTheVolumeIsUnmountedMidway(t *testing.T) {
	disk := sim.New().Use(t)
	store, err := tier.Dir(disk.Path("cold"))
	require.NoError(t, err)
	require.NoError(t, store.Put(t.Context(), "object", strings.NewReader("x"), 1))
	disk.SetHook(func(op sim.Op) error {
		if op.Kind != sim.List {
			return nil
		}
		disk.SetHook(nil)
		require.NoError(t, disk.Remove(disk.Path("cold", "object")))
		return disk.Remove(disk.Path("cold"))
	})
	for _, err = range store.List(t.Context(), "") {
		require.Error(t, err)
	}
	require.ErrorContains(t, err, "check the mount")
}

// requireOutage checks that every kind of call fails, and that none reports a missing object.
func requireOutage(t *testing.T, store tier.Store) {
	t.Helper()
	_, err := get(t, store, "a/b")
	errs := []error{err, put(t, store, "a/c", "x"), store.Delete(t.Context(), "a/b")}
	for _, err := range store.List(t.Context(), "a/") {
		errs = append(errs, err)
	}
	require.Len(t, errs, 4)
	for _, err := range errs {
		require.ErrorContains(t, err, "mount")
		require.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestAStoreLeavesAloneTheDirectoryThatTakesItsName(t *testing.T) {
	for _, root := range []string{filepath.Join(t.TempDir(), "cold"), sim.New().Use(t).Path("cold")} {
		store, unused := dir(t, root), dir(t, root)
		require.NoError(t, put(t, store, "a/b", "ours"))
		require.NoError(t, vfs.At(root).Rename(vfs.At(root+".moved")))
		other := dir(t, root)
		require.NoError(t, put(t, other, "a/b", "theirs"))
		requireOutage(t, store)
		requireOutage(t, unused)
		for object, err := range other.List(t.Context(), "") {
			require.NoError(t, err)
			require.Equal(t, tier.Object{Name: "a/b", Size: 6}, object)
		}

		require.NoError(t, vfs.At(root).Rename(vfs.At(root+".other")))
		require.NoError(t, vfs.At(root+".moved").Rename(vfs.At(root)))
		text, err := get(t, store, "a/b")
		require.NoError(t, err)
		require.Equal(t, "ours", text)
	}
}

func TestAStoreRefusesADirectoryThatWasDeletedAndMadeAgain(t *testing.T) {
	root := filepath.Join(t.TempDir(), "cold")
	identity := func() vfs.Identity {
		opened, err := vfs.At(root).OpenDir()
		require.NoError(t, err)
		defer func() { require.NoError(t, opened.Close()) }()
		id, err := opened.Identity()
		require.NoError(t, err)
		return id
	}
	store := dir(t, root)
	require.NoError(t, put(t, store, "a/b", "ours"))
	before := identity()
	require.NoError(t, errors.Join(os.RemoveAll(root), os.Mkdir(root, 0o777)))
	if identity() == before {
		t.Skip("this file system reuses an inode and keeps nothing that shows it")
	}
	requireOutage(t, store)
	require.NoDirExists(t, filepath.Join(root, "a"))
}

func TestAPutIsNeverAcknowledgedIntoAnotherDirectory(t *testing.T) {
	for step, left := 0, -1; left < 0; step++ {
		disk := sim.New().Use(t)
		root := vfs.At(disk.Path("cold"))
		store := dir(t, root.String())
		left = step
		disk.SetHook(func(sim.Op) error {
			if left--; left >= 0 {
				return nil
			}
			disk.SetHook(nil)
			return errors.Join(root.Rename(vfs.At(disk.Path("moved"))), root.Mkdir())
		})
		err := put(t, store, "a/b/c", "x")
		disk.SetHook(nil)
		if left >= 0 {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, "mount", "step %d", step)
		names, err := root.List()
		require.NoError(t, err)
		require.Empty(t, names, "step %d", step)
	}
}

func TestAStoreIgnoresAChangeOfWorkingDirectory(t *testing.T) {
	first := t.TempDir()
	t.Chdir(first)
	store := dir(t, "cold")
	t.Chdir(t.TempDir())
	require.NoError(t, put(t, store, "a/b", "x"))
	require.FileExists(t, filepath.Join(first, "cold", "a", "b"))
}

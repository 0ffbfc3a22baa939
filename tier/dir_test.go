package tier_test

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/tiertest"
)

func dir(t *testing.T, root string) tier.Store {
	t.Helper()
	store, err := tier.Dir(root)
	require.NoError(t, err)
	return store
}

func put(t *testing.T, store tier.Store, name, text string) error {
	return store.Put(t.Context(), name, strings.NewReader(text), int64(len(text)))
}

func get(t *testing.T, store tier.Store, name string) (string, error) {
	body, err := store.Get(t.Context(), name, 0, 1<<20)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(body)
	return string(data), errors.Join(err, body.Close())
}

func TestDirConforms(t *testing.T) {
	tiertest.Run(t, func(t *testing.T) tier.Store { return dir(t, filepath.Join(t.TempDir(), "new", "cold")) })
}

func TestDirIsAtomicAndDurable(t *testing.T) {
	disk, rng := sim.New().Use(t), rand.New(rand.NewPCG(1, 2))
	store, text := dir(t, disk.Path("cold")), strings.Repeat("segment ", 500)
	unfinished := 0
	// crash checks that a power cut now leaves one of the allowed contents.
	crash := func(allowed ...string) {
		for range 20 {
			image := disk.Crash(rng)
			unmount := image.Mount()
			after := dir(t, image.Path("cold"))
			got, err := get(t, after, "a/b/c")
			require.True(t, err == nil || errors.Is(err, fs.ErrNotExist), err)
			require.Contains(t, allowed, got)
			for o, err := range after.List(t.Context(), "a/") {
				require.NoError(t, err)
				require.Equal(t, "a/b/c", o.Name)
				if o.Unfinished {
					unfinished++
				}
			}
			require.NoError(t, after.Delete(t.Context(), "a/b/c"))
			for o, err := range after.List(t.Context(), "") {
				t.Fatalf("after Delete, List gave %+v, %v", o, err)
			}
			unmount()
		}
	}
	disk.SetHook(func(sim.Op) error { crash("", text); return nil })
	require.NoError(t, put(t, store, "a/b/c", text))
	crash(text)
	require.NoError(t, store.Delete(t.Context(), "a/b/c"))
	crash("")
	require.Positive(t, unfinished)

	left, err := vfs.At(disk.Path("cold")).List()
	require.NoError(t, err)
	require.Empty(t, left, "empty directories")
}

func TestAMissingRootIsAnOutage(t *testing.T) {
	root := filepath.Join(t.TempDir(), "mount")
	store := dir(t, root)
	require.NoError(t, put(t, store, "a/b", "x"))
	require.NoError(t, os.Rename(root, root+".away"))

	_, err := get(t, store, "a/b")
	errs := []error{err, put(t, store, "a/c", "x"), store.Delete(t.Context(), "a/b")}
	for _, err := range store.List(t.Context(), "") {
		errs = append(errs, err)
	}
	require.Len(t, errs, 4)
	for _, err := range errs {
		require.ErrorContains(t, err, "check the mount")
		require.NotErrorIs(t, err, fs.ErrNotExist)
	}
	require.NoDirExists(t, root)
}

func TestDirRefusesBadInput(t *testing.T) {
	root := t.TempDir()
	store := dir(t, filepath.Join(root, "cold"))
	for _, name := range []string{"", ".", "../out", "/abs", "a//b", "a" + vfs.TempSuffix} {
		require.ErrorIs(t, put(t, store, name, "x"), fs.ErrInvalid, name)
	}
	require.NoError(t, os.WriteFile(filepath.Join(root, "file"), nil, 0o666))
	_, err := tier.Dir(filepath.Join(root, "file"))
	require.ErrorContains(t, err, "is a file")
	_, err = tier.Dir("")
	require.ErrorContains(t, err, "empty")
}

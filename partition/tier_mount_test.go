package partition_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// unmounted returns a log whose store, mnt/cold, is on a volume that is not mounted
// yet. Mounting hides what is under the mount point, and moves it to "hidden".
func unmounted(t *testing.T, newDir func(string) (tier.Store, error)) (l *twoTiers, mount func()) {
	l = newTwoTiers(t, 100)
	d := l.disk
	require.NoError(t, errors.Join(d.Mkdir(d.Path("mnt")), d.Mkdir(d.Path("volume")), d.Mkdir(d.Path("volume", "cold"))))
	var err error
	l.store.Store, err = newDir(d.Path("mnt", "cold"))
	require.NoError(t, err)
	return l, func() {
		require.NoError(t, errors.Join(vfs.At(d.Path("mnt")).Rename(vfs.At(d.Path("hidden"))), vfs.At(d.Path("volume")).Rename(vfs.At(d.Path("mnt")))))
	}
}

func TestTierWaitsForItsVolume(t *testing.T) {
	l, mount := unmounted(t, tier.ExistingDir)
	result, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.ErrorContains(t, err, "check the mount")
	require.Zero(t, result)
	require.Empty(t, names(t, l.disk.Path("mnt"), ""))

	mount()
	require.Equal(t, 8, runRetention(t, l.Partition).Evicted)
	requireFilled(t, l.Partition, 0, 100)
}

func TestTierGetsBackWhatAMountHid(t *testing.T) {
	l, mount := unmounted(t, tier.Dir)
	require.Equal(t, 8, runRetention(t, l.Partition).Evicted)
	mount()
	fill(t, l.Partition, 10)
	l.reopen(t, l.opts)
	result, err := l.Retain(t.Context())
	require.ErrorContains(t, err, "that it is mounted")
	require.Zero(t, result)

	require.NoError(t, vfs.At(l.disk.Path("hidden", "cold", "log-0")).Rename(vfs.At(l.disk.Path("mnt", "cold", "log-0"))))
	require.Equal(t, 1, runRetention(t, l.Partition).Evicted)
	requireFilled(t, l.Partition, 0, 110)
}

func TestTierVolumeUnmountedAtAnyStepOfARetentionRun(t *testing.T) {
	for step, left := 0, -1; left < 0; step++ {
		l, mount := unmounted(t, tier.ExistingDir)
		mount()
		require.NoError(t, l.TruncateFrom(35))
		d := l.disk
		left = step
		d.SetHook(func(op sim.Op) error {
			if !strings.HasPrefix(op.Path, "mnt") {
				return nil
			}
			left--
			if left >= 0 {
				return nil
			}
			d.SetHook(nil)
			return errors.Join(vfs.At(d.Path("mnt")).Rename(vfs.At(d.Path("volume"))), d.Mkdir(d.Path("mnt")))
		})
		_, _ = l.Retain(t.Context())
		d.SetHook(nil)
		if left < 0 {
			require.Empty(t, names(t, d.Path("mnt"), ""), "step %d", step)
			require.NoError(t, d.Remove(d.Path("hidden")))
			mount()
		}
		runRetention(t, l.Partition)
		requireFilled(t, l.Partition, 0, 35)
		require.NoError(t, l.Close())
	}
}

package tier_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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

package partition_test

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

const keysFixture = "testdata/format-1-keys"

var updateKeys = flag.Bool("update-keys", false, "write "+keysFixture+" again, which a released format forbids")

func writeKeysFixture(t *testing.T) {
	dir := sim.New().Use(t).Path("log")
	p := open(t, dir, Options{KeyIndex: true})
	requireAppendIf(t, p, partition.Condition{Token: "first"}, 0, false)
	requireAppendIf(t, p, partition.Condition{Token: "second"}, 2, false)
	putKeys(t, p, "", "a")
	for _, on := range []string{"false", "true"} { // turning it on indexes even a short log
		require.NoError(t, p.Alter(map[string]string{"key.index": on}))
	}
	require.Eventually(t, func() bool { return len(names(t, dir, ".keys")) > 0 }, 10*time.Second, time.Millisecond)
	require.NoError(t, p.Close())
	fixture.Read(t, dir).Save(t, keysFixture)
}

// This must pass for ever, with the files as they are.
func TestFormat1KeyIndexIsUsedAsItIs(t *testing.T) {
	if *updateKeys {
		writeKeysFixture(t)
	}
	dir, files := sim.New().Use(t).Path("log"), fixture.Read(t, keysFixture)
	files.Write(t, dir)
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)

	p := open(t, dir, Options{KeyIndex: true})
	requireKey(t, p, "a", 0, 2, 5)
	requireKey(t, p, "z", 1, 3)
	requireKey(t, p, "", 4)
	requireAppendIf(t, p, partition.Condition{Token: "first"}, 0, true)
	requireAppendIf(t, p, partition.Condition{Token: "second"}, 2, true)
	require.NoError(t, p.Close())
	index := files.Find(t, "*.keys")
	require.Equal(t, files[index], fixture.Read(t, dir)[index], "it was rebuilt")
}

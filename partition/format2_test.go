package partition_test

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

var updateFormat2 = flag.Bool("update-format-2", false, "write testdata/format-2* again, which a released format forbids")

const format2Letters = "...a...b..Cd.x"

// writeFormat2 saves a compacted log as it is afterwards, and as a kill leaves it while three
// segments are being merged.
func writeFormat2(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("xxxaxxxbxxCdxx")
	l.disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Remove && op.Path == file("log-0", 4, ".log") {
			killed := l.disk.Kill()
			defer killed.Mount()()
			fixture.Read(t, killed.Path("log-0")).Save(t, "testdata/format-2-merging")
		}
		return nil
	})
	l.compact(format2Letters)
	require.NoError(t, l.Close())
	fixture.Read(t, l.dir).Save(t, "testdata/format-2")
}

// The tests named for format 2 must pass for ever, with the files as they are.
func TestFormat2Opens(t *testing.T) {
	if *updateFormat2 {
		writeFormat2(t)
	}
	for _, source := range []string{"testdata/format-2", "testdata/format-2-merging"} {
		dir, clock := sim.New().Use(t).Path("log"), new(clock)
		files := fixture.Read(t, source)
		require.EqualValues(t, sidefile.Format2, sidefile.VersionOf([]byte(files["seglog.checkpoint"])))
		files.Write(t, dir)
		_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
		require.NoError(t, err)
		require.Equal(t, format2Letters, lettersOf(t, open(t, dir, Options{ReadOnly: true})))

		p := open(t, dir, Options{Guest: true, Clock: clock.Now})
		require.Equal(t, format2Letters, lettersOf(t, p))
		require.Zero(t, p.Stats().DirtyBytes)
		require.Len(t, names(t, dir, ".log"), len(p.Segments()))
		clock.Add(day) // the tombstone's horizon
		runRetention(t, p)
		require.Equal(t, strings.Replace(format2Letters, "C", ".", 1), lettersOf(t, p))
	}
}

func TestALogStaysInFormat1UntilItIsRewritten(t *testing.T) {
	l := newKeyedLog(t, Options{}, "cleanup.policy", "delete")
	versions := func() (all []uint32) {
		checkpoint := contents(t, filepath.Join(l.dir, "seglog.checkpoint"))
		return []uint32{sidefile.VersionOf(checkpoint), sidefile.VersionOf(checkpoint[4096:])}
	}
	l.add("abcde")
	l.erase("x", 0, "abcde")
	require.Equal(t, []uint32{1, 1}, versions())
	l.erase("a", 1, ".bcde")
	require.NoError(t, l.TruncateFrom(3))
	l.restart()
	require.Equal(t, []uint32{2, 2}, versions())
}

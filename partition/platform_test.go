package partition_test

import (
	"iter"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// TestModelOnOtherSystems is TestModel and TestTierModel under the rules of macOS and Windows.
func TestModelOnOtherSystems(t *testing.T) {
	for _, mode := range []sim.Mode{sim.IgnoreCase, sim.Windows} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			checkProperty(t, func(rt *rapid.T) {
				disk := sim.NewIn(mode)
				defer disk.Mount()()
				if rapid.Bool().Draw(rt, "tiered") {
					checkTierModel(rt, disk.Path())
				} else {
					checkModel(rt, disk.Path(), modes[rapid.SampledFrom([]string{"synced", "mapped"}).Draw(rt, "mode")])
				}
			})
		})
	}
}

// onStrictDisks runs a test on the real disk, and on one that refuses what Windows does.
func onStrictDisks(t *testing.T, test func(t *testing.T, root string)) {
	t.Run("real", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("windows", func(t *testing.T) { test(t, sim.NewIn(sim.Windows).Use(t).Path()) })
}

// openEverySegment returns a read-only partition that has every file of dir open, as another
// process may.
func openEverySegment(t *testing.T, dir string) *partition.Partition {
	t.Helper()
	reader := open(t, dir, Options{ReadOnly: true})
	readAll(t, reader)
	return reader
}

func TestTruncateFromASealedSegmentThatOthersHaveOpen(t *testing.T) {
	onStrictDisks(t, func(t *testing.T, root string) {
		dir, opts := filled(t, filepath.Join(root, "log"), 35), Options{SegmentBytes: 10 * batchSize}
		p := open(t, dir, opts)
		require.NoError(t, p.Backup(t.Context(), filepath.Join(root, "backup")))
		backup := open(t, filepath.Join(root, "backup"), opts)
		readAll(t, backup) // maps the files that it shares with p
		reader := openEverySegment(t, dir)
		next, stop := iter.Pull2(p.Records(t.Context(), 11))
		defer stop()
		_, err, _ := next()
		require.NoError(t, err)

		require.NoError(t, p.TruncateFrom(15))
		fill(t, p, 20) // which takes the names of the removed segments again
		record, err, _ := next()
		require.NoError(t, err)
		require.Equal(t, value(12), record.Value)
		requireFilled(t, reader, 0, 35)
		requireFilled(t, backup, 0, 35)
		require.NoError(t, p.DeleteBefore(20))
		requireFilled(t, reopen(t, p, dir, opts), 20, 35)
	})
}

func TestRepairASegmentThatOthersHaveOpen(t *testing.T) {
	onStrictDisks(t, func(t *testing.T, root string) {
		dir := filled(t, filepath.Join(root, "log"), 35)
		reader := openEverySegment(t, dir)
		flip(t, file(dir, 10, ".log"), batchSize-1)
		report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, report.Damage, 1)
		for _, p := range []*partition.Partition{open(t, dir, Options{}), reader} {
			records := readAll(t, p)
			requireValues(t, records[:10], 0, 10)
			requireValues(t, records[10:], 11, 35)
		}
	})
}

// The crash tests have no reader, so no file of theirs is replaced while it is open.
func TestCrashWhileAnOpenSegmentIsReplacedOnWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.NewIn(sim.Windows).Use(t)
		dir := filled(t, disk.Path("log"), 35)
		openEverySegment(t, dir)
		p := open(t, dir, Options{})
		points, err := allCrashPoints(disk, func() error { return p.TruncateFrom(15) })
		require.NoError(t, err)

		random, ends := rand.New(rand.NewPCG(1, 1)), map[int64]bool{}
		for _, point := range points {
			for _, image := range point.images(random) {
				dir := image.Use(t).Path("log")
				reader := openEverySegment(t, dir)
				recovered := open(t, dir, Options{})
				end := recovered.EndOffset()
				ends[end] = true
				fill(t, recovered, 1)
				requireFilled(t, recovered, 0, end+1)
				requireFilled(t, reader, 0, end+1)
				_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
				require.NoError(t, err, "before %v", point.op)
			}
		}
		require.Equal(t, map[int64]bool{15: true, 35: true}, ends)
	})
}

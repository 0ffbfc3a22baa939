package watch_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/watch"
	"github.com/seglog/seglog/segment"
)

// openWatcher watches the root of a disk.
func openWatcher(t *testing.T, disk *sim.Disk) *watch.Watcher {
	w, err := watch.Open(watch.Options{
		Dir: &segment.Dir{Path: disk.Path(), ReadOnly: true}, Settings: &meta.Settings{Guest: true}, Clock: time.Now,
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.Close()) })
	return w
}

// withWriter runs a test, on a fake clock, with a writer that has the offsets 0 to 2, each
// in a segment of its own.
func withWriter(t *testing.T, name string, test func(*testing.T, *sim.Disk, *partition.Partition)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			writer, err := partition.Open(disk.Path(), partition.Options{SegmentBytes: 150})
			require.NoError(t, err)
			t.Cleanup(func() { _ = writer.Close() }) // some tests close it first
			for range 3 {
				require.NoError(t, appendBytes(writer, 10))
			}
			test(t, disk, writer)
		})
	})
}

// appendBytes appends one record. An empty one fits in the active segment.
func appendBytes(writer *partition.Partition, n int) error {
	_, err := writer.Append(partition.Record{Value: make([]byte, n)})
	return err
}

// state is what a snapshot shows of a log.
type state struct {
	start, end int64
	epoch      uint64
}

func stateOf(w *watch.Watcher) state {
	s := w.Current().Load()
	return state{s.Start, s.End(), s.Epoch.Number}
}

func TestAWatcherFollowsTheWriterAndWritesNothing(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*partition.Partition) error
		want   state
	}{
		"append":   {func(p *partition.Partition) error { return appendBytes(p, 0) }, state{end: 4}},
		"roll":     {func(p *partition.Partition) error { return appendBytes(p, 10) }, state{end: 4}},
		"delete":   {func(p *partition.Partition) error { return p.DeleteBefore(2) }, state{start: 2, end: 3}},
		"truncate": {func(p *partition.Partition) error { return p.TruncateFrom(2) }, state{end: 2, epoch: 1}},
	} {
		withWriter(t, name, func(t *testing.T, disk *sim.Disk, writer *partition.Partition) {
			forbidWrites := func(op sim.Op) error {
				require.False(t, op.Changes(), op)
				return nil
			}
			disk.SetHook(forbidWrites)
			w := openWatcher(t, disk)
			require.Equal(t, state{end: 3}, stateOf(w))

			disk.SetHook(nil)
			require.NoError(t, test.change(writer))
			disk.SetHook(forbidWrites)
			require.NoError(t, w.Refresh(false))
			require.Equal(t, test.want, stateOf(w))
			disk.SetHook(nil)
		})
	}
}

func TestAScanIsRepeatedIfTheWriterRemovesRecordsDuringIt(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*partition.Partition, int64) error
		want   state
	}{
		"delete":   {(*partition.Partition).DeleteBefore, state{start: 1, end: 3}},
		"truncate": {(*partition.Partition).TruncateFrom, state{end: 1, epoch: 1}},
	} {
		for _, before := range []string{"list ", "open 00000000000000000000.seal", "open 00000000000000000002.log"} {
			withWriter(t, name+" before "+before, func(t *testing.T, disk *sim.Disk, writer *partition.Partition) {
				disk.SetHook(func(op sim.Op) error {
					if op.String() == before {
						disk.SetHook(nil)
						require.NoError(t, test.change(writer, 1))
					}
					return nil
				})
				require.Equal(t, test.want, stateOf(openWatcher(t, disk)))
			})
		}
	}
}

func TestTheEndNeverMovesBackWithinAnEpoch(t *testing.T) {
	withWriter(t, "above the synced position", func(t *testing.T, disk *sim.Disk, writer *partition.Partition) {
		// An older checkpoint leaves the last record above the synced position, as a crash can.
		older := fixture.Files{sidefile.CheckpointName: fixture.Read(t, disk.Path())[sidefile.CheckpointName]}
		require.NoError(t, appendBytes(writer, 0))
		require.NoError(t, writer.Close())
		older.Write(t, disk.Path())
		w := openWatcher(t, disk)
		first := w.Current().Load()
		require.EqualValues(t, 4, first.End())

		lock, err := vfs.At(disk.Path(sidefile.LockName)).Lock()
		require.NoError(t, err, "the watcher does not hold the lock")
		require.NoError(t, w.Refresh(true))
		require.EqualValues(t, 4, stateOf(w).end, "a new writer does not hide what readers have seen")
		require.NoError(t, lock.Close())

		disk.Rot(disk.Path("00000000000000000002.log"), first.Active().End().Byte-1, 1)
		require.NoError(t, w.Refresh(true))
		require.EqualValues(t, 3, stateOf(w).end)
		require.EqualValues(t, 4, first.End())
		require.EqualValues(t, 3, first.Epoch.UnchangedBelow(w.Current().Load().Epoch), "the lost record ends the epoch")
	})
}

package partition_test

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// The tests here give a log a store that is not the one it uploaded to, or that has changed since.

func (l *twoTiers) reopenWith(t *testing.T, store *testStore) {
	opts := l.opts
	opts.Tier = store
	l.reopen(t, opts)
}

func TestTierRefusesAnotherStore(t *testing.T) {
	for name, prepare := range map[string]func(other *testStore) *twoTiers{
		"nothing evicted yet": func(*testStore) *twoTiers {
			l := newTwoTiers(t, 15)
			runRetention(t, l.Partition)
			return l
		},
		"one that it has met": func(other *testStore) *twoTiers {
			l := newTwoTiers(t, 1)
			l.reopenWith(t, other)
			runRetention(t, l.Partition)
			l.reopen(t, l.opts)
			fill(t, l.Partition, 99)
			runRetention(t, l.Partition)
			return l
		},
		"a restored copy": func(*testStore) *twoTiers {
			l := mostlyCold(t)
			l.dir = l.disk.Path("restored")
			_, err := partition.Restore(t.Context(), l.store, "log-0", l.dir)
			require.NoError(t, err)
			return l
		},
	} {
		other := newStore(t)
		l := prepare(other)
		l.reopenWith(t, other)
		fill(t, l.Partition, 50)
		result, err := l.Retain(t.Context())
		require.ErrorContains(t, err, "check that this is the log's store", name)
		require.Zero(t, result.Uploaded+result.Evicted, name)
		l.reopen(t, l.opts)
		runRetention(t, l.Partition)
		requireFilled(t, l.Partition, 0, l.EndOffset())
	}
}

func TestTierStartsAgainInAStoreThatWasWiped(t *testing.T) {
	l, empty := mostlyCold(t), newStore(t)
	l.reopenWith(t, empty)
	require.NoError(t, l.DeleteBefore(80))
	require.NoError(t, l.Close())
	remove(t, filepath.Join(l.dir, "seglog.manifest"))
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
	require.NoError(t, err)
	l.opts.Tier = empty
	p := open(t, l.dir, l.opts)
	require.Equal(t, 1, runRetention(t, p).Uploaded)
	requireFilled(t, p, 80, 100)
}

func TestTierValidatesTheStoreBeforeItEvicts(t *testing.T) {
	l := mostlyCold(t)
	remove(t, l.store.segments(t)[8])
	fill(t, l.Partition, 10)
	runRetention(t, l.Partition)
	requireFilled(t, l.Partition, 0, 110)
	require.Positive(t, runRetention(t, l.Partition).Evicted)
	requireFilled(t, l.Partition, 0, 110)
}

func TestTierOldSnapshotEvictsNothing(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.Close())
	old := l.disk.Kill().Use(t).Path("log-0")
	p := open(t, l.dir, l.opts)
	require.NoError(t, p.DeleteBefore(95))
	runRetention(t, p)

	p = open(t, old, l.opts)
	fill(t, p, 10)
	_, err := p.Retain(t.Context())
	require.ErrorContains(t, err, "later state")
	records, err := collect(p, 80)
	require.NoError(t, err)
	requireValues(t, records, 80, 110)
}

func TestTierRepairLosesNothingThatEitherTierHas(t *testing.T) {
	for _, lost := range []string{"seglog.lock", "seglog.manifest", "seglog.checkpoint"} {
		l := mostlyCold(t)
		require.NoError(t, l.Close())
		flip(t, file(l.dir, 80, ".log"), 380)
		remove(t, filepath.Join(l.dir, lost))
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: newStore(t)})
		require.Error(t, err, "with another store")
		_, err = partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
		require.NoError(t, err)
		p := open(t, l.dir, l.opts)
		runRetention(t, p)
		requireFilled(t, p, 0, 100)
	}

	l := newTwoTiers(t, 100)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "100000"}))
	runRetention(t, l.Partition)
	require.NoError(t, l.Close())
	flip(t, l.store.segments(t)[2], 380)
	flip(t, file(l.dir, 80, ".log"), 380)
	report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
	require.NoError(t, err)
	require.Empty(t, report.Lost())
	requireFilled(t, open(t, l.dir, l.opts), 0, 100)
}

func TestTierStoreIsToldOfRemovals(t *testing.T) {
	l := mostlyCold(t)
	fill(t, l.Partition, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l.store.on(func(context.Context, string, string) error { cancel(); return nil })
	_, _ = l.Retain(ctx)
	l.store.on(nil)
	require.NoError(t, l.DeleteBefore(50))
	require.EqualValues(t, 50, l.restore(t, "log-0").StartOffset(), "after a retention run that was cancelled")

	l = mostlyCold(t)
	require.NoError(t, l.Close())
	remove(t, filepath.Join(l.dir, "seglog.manifest"), file(l.dir, 80, ".seal"))
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
	require.NoError(t, err)
	require.NoError(t, open(t, l.dir, l.opts).TruncateFrom(83))
	require.EqualValues(t, 80, l.restore(t, "log-0").EndOffset(), "of a segment that the manifest has forgotten")
}

func TestTierRetentionRunWaitsOutOneStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mostlyCold(t)
		fill(t, l.Partition, 10)
		l.store.on(storeHangs)
		began := time.Now()
		_, err := l.Retain(t.Context())
		require.ErrorIs(t, err, partition.ErrUnavailable)
		require.Equal(t, 2*time.Minute, time.Since(began))
	})
}

func TestTierUnderALabelLikeATemporaryFile(t *testing.T) {
	l := newTwoTiers(t, 0)
	l.dir = sim.New().Use(t).Path("events" + vfs.TempSuffix)
	p := open(t, l.dir, l.opts)
	fill(t, p, 30)
	runRetention(t, p)
	requireFilled(t, l.restore(t, filepath.Base(l.dir)), 0, 20)
}

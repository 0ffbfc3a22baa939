package partition_test

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestTierRestore(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.Alter(map[string]string{"retention.ms": "-1"}))
	require.NoError(t, l.CommitCursor("early", 40))
	require.NoError(t, l.CommitCursor("late", 95))
	runRetention(t, l.Partition)

	p := l.restore(t, "log-0")
	requireFilled(t, p, 0, 90)
	cursors, err := p.Cursors()
	require.NoError(t, err)
	require.Equal(t, []partition.Cursor{{Name: "early", Offset: 40, Lag: 50}, {Name: "late", Offset: 90}}, cursors)
	l.clock.Add(100 * day)
	fill(t, p, 30)
	require.Empty(t, runRetention(t, p).Dropped, "the override came back too")
	requireFilled(t, p, 0, 120)

	// Now two partitions have the label.
	dir := l.disk.Path("again")
	_, err = partition.Restore(t.Context(), l.store, "log-0", dir)
	require.ErrorContains(t, err, l.ArchiveName())
	require.ErrorContains(t, err, p.ArchiveName())
	requireFilled(t, l.restore(t, p.ArchiveName()), 0, 110)
	_, err = partition.Restore(t.Context(), l.store, "", dir)
	require.ErrorIs(t, err, partition.ErrNotFound)
	_, err = partition.Restore(t.Context(), l.store, l.ArchiveName(), l.dir)
	require.ErrorIs(t, err, fs.ErrExist)
	require.Equal(t, []string{"log-0"}, names(t, l.disk.Path(), ""))
}

func TestTierRemovedStaysRemoved(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.DeleteBefore(13))
	requireFilled(t, l.restore(t, "log-0"), 13, 90)
	require.NoError(t, l.TruncateFrom(47))
	requireFilled(t, l.restore(t, "log-0"), 13, 40)
	requireFilled(t, l.Partition, 13, 47)

	l.store.on(storeDown)
	require.NoError(t, l.DeleteBefore(47))
	l.store.on(nil)
	runRetention(t, l.Partition)
	require.Empty(t, l.store.segments(t))
	requireFilled(t, l.restore(t, "log-0"), 47, 47)
}

func TestTierRestoreKnowsNothingOfAnOutage(t *testing.T) {
	l := mostlyCold(t)
	l.store.on(storeDown)
	require.NoError(t, errors.Join(l.DeleteBefore(13), l.TruncateFrom(85)))
	l.store.on(nil)
	p := l.restore(t, "log-0")
	requireFilled(t, p, 0, 90)
	require.NoError(t, errors.Join(p.DeleteBefore(13), p.TruncateFrom(85)))
	requireFilled(t, p, 13, 85)

	runRetention(t, l.Partition)
	requireFilled(t, l.restore(t, l.ArchiveName()), 13, 80)
}

func TestTierVerifyFindsWhatTheOriginalDeleted(t *testing.T) {
	l := mostlyCold(t)
	dir := l.disk.Path("restored")
	_, err := partition.Restore(t.Context(), l.store, "log-0", dir)
	require.NoError(t, err)
	require.NoError(t, l.DeleteBefore(30))
	runRetention(t, l.Partition)
	p := open(t, dir, l.opts)
	runRetention(t, p)

	report, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{Tier: l.store})
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Equal(t, []partition.Range{{From: 0, To: 30}}, report.Lost())
	require.NoError(t, p.DeleteBefore(30))
	requireFilled(t, p, 30, 90)
}

func TestTierCopiesLeaveObjectsAlone(t *testing.T) {
	l := mostlyCold(t)
	objects := l.store.segments(t)
	require.NoError(t, l.Backup(t.Context(), l.disk.Path("backup")))
	backup := open(t, l.disk.Path("backup"), l.opts)
	requireFilled(t, backup, 0, 100)
	sameLabel := open(t, l.disk.Path("elsewhere", "log-0"), l.opts)
	for _, p := range []*partition.Partition{backup, l.restore(t, "log-0"), sameLabel} {
		fill(t, p, 30)
		require.Positive(t, runRetention(t, p).Uploaded)
		require.NoError(t, p.TruncateFrom(15))
		require.NoError(t, p.DeleteBefore(15))
		runRetention(t, p)
		require.Equal(t, objects, l.store.segments(t))
		require.NoError(t, partition.Purge(t.Context(), l.store, p.ArchiveName()))
	}
	requireFilled(t, l.Partition, 0, 100)

	require.ErrorIs(t, partition.Purge(t.Context(), l.store, "log-0"), fs.ErrInvalid)
	require.NoError(t, partition.Purge(t.Context(), l.store, l.ArchiveName()))
	require.Empty(t, names(t, l.store.path(""), ""))
	require.ErrorIs(t, partition.Purge(t.Context(), l.store, l.ArchiveName()), partition.ErrNotFound)
}

func TestTierBackupBesideEviction(t *testing.T) {
	l := newTwoTiers(t, 100)
	l.disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Link && op.Path == "log-0/00000000000000000030.log" {
			l.disk.SetHook(nil)
			runRetention(t, l.Partition)
		}
		return nil
	})
	require.NoError(t, l.Backup(t.Context(), l.disk.Path("backup")))
	backup := open(t, l.disk.Path("backup"), l.opts)
	require.Equal(t, "ccccccccll", tiers(backup))
	requireFilled(t, backup, 0, 100)
}

func TestTierOldSnapshotDeletesNothing(t *testing.T) {
	l := mostlyCold(t)
	old := l.disk.Kill().Use(t)
	fill(t, l.Partition, 30)
	runRetention(t, l.Partition)
	objects := l.store.segments(t)
	_, err := open(t, old.Path("log-0"), l.opts).Retain(t.Context())
	require.ErrorContains(t, err, "later state")
	require.Equal(t, objects, l.store.segments(t))
}

func TestTierWithoutItsStore(t *testing.T) {
	l := mostlyCold(t)
	l.clock.Add(100 * day)
	l.reopen(t, Options{Clock: l.clock.Now})
	fill(t, l.Partition, 5)
	_, readErr := l.Get(t.Context(), 5)
	_, retainErr := l.Retain(t.Context())
	report, verifyErr := partition.Verify(t.Context(), l.dir, partition.VerifyOptions{})
	for _, err := range []error{readErr, retainErr, verifyErr, l.DeleteBefore(5), l.TruncateFrom(5), l.TruncateFrom(85)} {
		require.ErrorIs(t, err, partition.ErrUnavailable)
		require.ErrorContains(t, err, "Options.Tier")
	}
	require.Equal(t, int64(25), report.Records)
	require.NoError(t, l.TruncateFrom(103))
	l.reopen(t, l.opts)
	requireFilled(t, l.Partition, 0, 103)
}

func TestTierWithAnotherStore(t *testing.T) {
	l := mostlyCold(t)
	wrong, opts := newStore(t), l.opts
	opts.Tier = wrong
	l.reopen(t, opts)
	fill(t, l.Partition, 30)
	result, err := l.Retain(t.Context())
	require.ErrorContains(t, err, "check that this is the log's store")
	require.Zero(t, result)
	require.Empty(t, names(t, wrong.path(""), ""))
	l.reopen(t, l.opts)
	runRetention(t, l.Partition)
	requireFilled(t, l.Partition, 0, 130)
}

func TestTierUploadsALostObjectAgain(t *testing.T) {
	l := mostlyCold(t)
	remove(t, l.store.segments(t)[8])
	l.reopen(t, l.opts)
	fill(t, l.Partition, 20)
	require.Equal(t, 3, runRetention(t, l.Partition).Uploaded)
	require.Equal(t, partition.TierCold, tierOf(l.Partition, 85))
	requireFilled(t, l.Partition, 0, 120)
}

func TestTierRepairsSideFilesFromTheStore(t *testing.T) {
	manifest := func(dir string) string { return filepath.Join(dir, "seglog.manifest") }
	for name, damage := range map[string]func(dir string){
		"manifest lost":    func(dir string) { remove(t, manifest(dir)) },
		"manifest damaged": func(dir string) { flip(t, manifest(dir), 500) },
		"manifest emptied": func(dir string) { replace(t, manifest(dir), contents(t, manifest(dir))[:100]) },
		"checkpoint lost":  func(dir string) { remove(t, filepath.Join(dir, "seglog.checkpoint")) },
		"both lost":        func(dir string) { remove(t, filepath.Join(dir, "seglog.checkpoint"), manifest(dir)) },
	} {
		t.Run(name, func(t *testing.T) {
			l := mostlyCold(t)
			require.NoError(t, l.DeleteBefore(13))
			require.NoError(t, l.Close())
			damage(l.dir)
			_, err := partition.Open(l.dir, l.opts)
			require.ErrorIs(t, err, partition.ErrCorrupt)
			if name != "both lost" { // with both lost, no file says that there is a store
				_, err = partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
				require.ErrorIs(t, err, partition.ErrUnavailable)
				_, err = partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: newStore(t)})
				require.ErrorContains(t, err, "the log's own store")
			}
			report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
			require.NoError(t, err)
			require.Empty(t, report.Lost())
			p := open(t, l.dir, l.opts)
			runRetention(t, p)
			requireFilled(t, p, 13, 100)
			require.Len(t, l.store.segments(t), 8)
		})
	}
}

func TestTierRepairsASegment(t *testing.T) {
	for name, lost := range map[string][]partition.Range{"from the store": nil, "damaged in both": {{From: 82, To: 83}}} {
		t.Run(name, func(t *testing.T) {
			l := mostlyCold(t)
			require.NoError(t, l.Close())
			flip(t, file(l.dir, 80, ".log"), 280)
			if lost != nil {
				flip(t, l.store.segments(t)[8], 580)
			}
			_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
			require.ErrorIs(t, err, partition.ErrUnavailable)
			report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
			require.NoError(t, err)
			require.Equal(t, lost, report.Lost())
			p := open(t, l.dir, l.opts)
			fill(t, p, 30)
			runRetention(t, p)
			require.Len(t, readAll(t, p), 130-len(lost))
		})
	}
}

package partition_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

var everyOffset = ranges{{From: partition.Earliest, To: partition.Latest}}

func TestSoundSegmentsLeaveTheDiskPastADamagedOne(t *testing.T) {
	for name, test := range map[string]struct {
		damage func(l *twoTiers, path string)
		lost   partition.Range
	}{
		"a flipped bit":   {func(l *twoTiers, path string) { l.disk.Rot(path, 280, 1) }, partition.Range{From: 22, To: 23}},
		"a broken header": {func(l *twoTiers, path string) { l.disk.Rot(path, 209, 0x40) }, partition.Range{From: 22, To: 23}},
		"a short file":    {func(_ *twoTiers, path string) { replace(t, path, contents(t, path)[:750]) }, partition.Range{From: 27, To: 30}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newTwoTiers(t, 50)
			require.NoError(t, l.Close())
			test.damage(l, file(l.dir, 20, ".log"))
			l.Partition = open(t, l.dir, l.opts)
			l.disk.SetCapacity(l.disk.Usage().Bytes + 64<<10)
			_, err := l.Retain(t.Context())
			require.ErrorIs(t, err, partition.ErrCorrupt)
			require.ErrorContains(t, err, "repair --cold")
			require.Equal(t, "cccbl", tiers(l.Partition))
			for range 20 { // more than the disk has room for
				fill(t, l.Partition, 10)
				runRetention(t, l.Partition)
			}

			report, err := l.verify(t)
			require.ErrorIs(t, err, partition.ErrCorrupt)
			require.Equal(t, ranges{test.lost}, report.Lost())
			report = l.repairCold(t, report.Lost())
			require.Equal(t, ranges{test.lost}, report.Lost())
			requireAllBut(t, l.Partition, 250, ranges{test.lost})
		})
	}
}

func TestAGoodCopyReplacesADamagedUpload(t *testing.T) {
	l := newTwoTiers(t, 50)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
	l.disk.Rot(file(l.dir, 20, ".log"), 280, 1)
	for range 2 {
		_, err := l.Retain(t.Context())
		require.ErrorIs(t, err, partition.ErrCorrupt)
		l.reopen(t, l.opts)
	}
	l.disk.Rot(file(l.dir, 20, ".log"), 280, 1)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
	runRetention(t, l.Partition)
	require.Equal(t, "ccccl", tiers(l.Partition))
	requireFilled(t, l.Partition, 0, 50)
}

func TestRepairOfALocalSegmentThatWasUploadedDamaged(t *testing.T) {
	l := newTwoTiers(t, 50)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
	l.disk.Rot(file(l.dir, 20, ".log"), 280, 1)
	_, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrCorrupt)
	report := l.repairCold(t, nil)
	require.Equal(t, ranges{{From: 22, To: 23}}, report.Lost())
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
	runRetention(t, l.Partition)
	requireAllBut(t, l.Partition, 50, report.Lost())
}

func TestRepairOnAFullDiskNamesTheWayOut(t *testing.T) {
	disk := sim.New().Use(t)
	dir := filled(t, disk.Path("log"), 200)
	flip(t, file(dir, 150, ".log"), 280)
	disk.SetCapacity(disk.Usage().Bytes)
	_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.ErrorIs(t, err, partition.ErrFull)
	require.ErrorContains(t, err, "move the oldest .log files")
	require.NotErrorIs(t, err, partition.ErrUnknownOutcome)

	for base := int64(0); base < 60; base += 10 {
		remove(t, file(dir, base, ".log"))
	}
	report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)
	require.Equal(t, ranges{{From: 0, To: 60}, {From: 152, To: 153}}, report.Lost())
	requireGaps(t, dir, 200, report.Lost()...)
}

func TestRepairFindsTheColdSegmentsWithNoCheckpointOrManifest(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.Close())
	remove(t, filepath.Join(l.dir, "seglog.checkpoint"), filepath.Join(l.dir, "seglog.manifest"))
	report := l.repairCold(t, nil)
	require.Empty(t, report.Lost())
	requireFilled(t, l.Partition, 0, 100)
}

func TestRepairWithNoCheckpointAndNoActiveSegment(t *testing.T) {
	l := mostlyCold(t)
	id := l.ID()
	require.NoError(t, l.Close())
	remove(t, filepath.Join(l.dir, "seglog.checkpoint"), file(l.dir, 90, ".log"))
	report := l.repairCold(t, nil)
	require.Equal(t, ranges{{From: 90, To: partition.Latest}}, report.Unknown())
	require.NotEqual(t, id, l.ID())
	requireFilled(t, l.Partition, 0, 90)
}

func TestRepairOfACursorKeepsItsUnreadRecords(t *testing.T) {
	dir := filled(t, sim.New().Use(t).Path("log"), 50)
	opts := Options{Retention: retention.Consumed()}
	p := open(t, dir, opts)
	require.NoError(t, p.CommitCursor("slow", 5))
	slow := filepath.Join(dir, names(t, dir, ".cursor")[0])
	require.NoError(t, p.CommitCursor("fast", 50))
	require.NoError(t, p.Close())
	replace(t, slow, make([]byte, len(contents(t, slow))))
	report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)

	p = open(t, dir, opts)
	runRetention(t, p)
	requireFilled(t, p, 0, 50)
	cursors, err := p.Cursors()
	require.NoError(t, err)
	require.Contains(t, report.Damage[0].Reason, cursors[0].Name)
	require.NoError(t, p.DeleteCursor(cursors[0].Name))
	runRetention(t, p)
	require.GreaterOrEqual(t, p.StartOffset(), int64(40))
}

func TestRepairAfterTheStoreLostEveryObject(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.Close())
	l.opts.Tier = newStore(t)
	report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.opts.Tier, Cold: everyOffset, TrustTier: true})
	require.NoError(t, err)
	require.Equal(t, ranges{{From: 0, To: 80}}, report.Lost())
	p := open(t, l.dir, l.opts)
	runRetention(t, p)
	requireAllBut(t, p, 100, report.Lost())
}

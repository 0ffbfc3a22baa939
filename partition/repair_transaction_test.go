package partition_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// abortedEarlier returns a log whose transaction at offset 0 is aborted at 2, in the
// next segment. The producer's next one commits at 5, in the third.
func abortedEarlier(t *testing.T, localBytes, wantTiers string) *twoTiers {
	l := &twoTiers{dir: sim.New().Use(t).Path("orders-0"), store: newStore(t)}
	l.opts = Options{Tier: l.store, Properties: map[string]string{"retention.ms": "-1", "local.retention.bytes": localBytes}}
	require.NoError(t, vfs.At(l.dir).MakeDir())
	replace(t, file(l.dir, 0, ".log"), slices.Concat(transactional(t, 0, 1), encode(t, 1, Record{Value: value(1)})))
	replace(t, file(l.dir, 2, ".log"), slices.Concat(marker(t, 2, 1, abort), transactional(t, 3, 1)))
	replace(t, file(l.dir, 4, ".log"), slices.Concat(transactional(t, 4, 1), marker(t, 5, 1, commit)))
	replace(t, file(l.dir, 6, ".log"), encode(t, 6, Record{Value: value(6)}))
	l.Partition = open(t, l.dir, l.opts)
	runRetention(t, l.Partition)
	require.Equal(t, wantTiers, tiers(l.Partition))
	requireOffsets(t, l.Partition, 1, 3, 4, 6)
	require.NoError(t, l.Close())
	return l
}

func TestRepairCommitsNoTransactionThatItDoesNotRead(t *testing.T) {
	refusedThenRepaired := func(t *testing.T, l *twoTiers, offsets ranges) {
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: offsets})
		report := l.repairCold(t, allOffsets)
		requireOffsets(t, l.Partition, 1, 3, 4, 6)
		require.ErrorIs(t, err, partition.ErrCorrupt)
		require.ErrorContains(t, err, "repair --cold")
		require.Equal(t, ranges{{From: 0, To: 1}, {From: 2, To: 3}}, report.Lost())
	}
	t.Run("the marker was on the disk", func(t *testing.T) {
		l := abortedEarlier(t, "500", "cbbl")
		flip(t, file(l.dir, 2, ".log"), 70)
		flip(t, l.store.segments(t)[1], 70)
		refusedThenRepaired(t, l, nil)
	})
	t.Run("the marker was evicted", func(t *testing.T) {
		l := abortedEarlier(t, "0", "cccl")
		flip(t, l.store.segments(t)[1], 70)
		found, _ := l.verify(t)
		refusedThenRepaired(t, l, found.Lost())
	})
}

func TestRepairThatReadsNoTransactionStillCommitsNone(t *testing.T) {
	l := &twoTiers{dir: t.TempDir(), store: newStore(t)}
	l.opts = Options{Tier: l.store, Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}}
	replace(t, file(l.dir, 0, ".log"), transactional(t, 0, 1))
	replace(t, file(l.dir, 1, ".log"), marker(t, 1, 1, abort))
	replace(t, file(l.dir, 2, ".log"), slices.Concat(transactional(t, 2, 1), marker(t, 3, 1, commit)))
	replace(t, file(l.dir, 4, ".log"), encode(t, 4, Record{Value: value(4)}))
	l.Partition = open(t, l.dir, l.opts)
	require.Equal(t, 3, runRetention(t, l.Partition).Evicted)
	require.NoError(t, l.Close())
	remove(t, l.store.segments(t)[1])
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: ranges{{From: 1, To: 2}}})
	require.ErrorContains(t, err, "repair --cold")
	l.repairCold(t, allOffsets)
	requireOffsets(t, l.Partition, 2, 4)
}

func TestRepairFollowsTheTransactionsOfASegmentThatItEvicts(t *testing.T) {
	l := abortedEarlier(t, "-1", "bbbl")
	flip(t, file(l.dir, 0, ".log"), 170)
	flip(t, file(l.dir, 2, ".log"), 70)
	flip(t, l.store.segments(t)[1], 70)
	report := l.repairCold(t, allOffsets)
	requireOffsets(t, l.Partition, 1, 3, 4, 6)
	require.Equal(t, ranges{{From: 0, To: 1}, {From: 2, To: 3}}, report.Lost())
	require.Equal(t, 4, report.Segments)
}

func TestAReaderBesideARepairCommitsNoTransaction(t *testing.T) {
	l := &twoTiers{dir: sim.New().Use(t).Path("orders-0"), store: newStore(t)}
	l.opts = Options{Tier: l.store, Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}}
	require.NoError(t, vfs.At(l.dir).MakeDir())
	replace(t, file(l.dir, 0, ".log"), slices.Concat(encode(t, 0, Record{Value: value(0)}), transactional(t, 1, 1)))
	replace(t, file(l.dir, 2, ".log"), slices.Concat(marker(t, 2, 1, abort), transactional(t, 3, 1), marker(t, 4, 1, commit)))
	replace(t, file(l.dir, 5, ".log"), nil)
	l.Partition = open(t, l.dir, l.opts)
	require.Equal(t, 2, runRetention(t, l.Partition).Evicted)
	flip(t, l.store.segments(t)[1], 70)

	r, err := open(t, l.dir, Options{ReadOnly: true, Tier: l.store}).NewReader(0, partition.ReaderOptions{MaxRecords: 1})
	require.NoError(t, err)
	for _, want := range []int64{0, 3} { // the first read leaves the aborted batch in the reader's buffer
		records, err := r.Read(t.Context())
		require.NoError(t, err)
		requireValues(t, records, want, want+1)
		l.repairCold(t, allOffsets)
	}
}

package partition_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

// interleaved returns a directory as Kafka would leave it, in which offsets 1 to 7
// hold two committed transactions that overlap, and 13 to 15 a third.
func interleaved(t *testing.T) string {
	dir := sim.New().Use(t).Path("orders-0")
	require.NoError(t, vfs.At(dir).MakeDir())
	plain := func(offset int64) log.Batch { return encode(t, offset, Record{Value: value(offset)}) }
	pair := func(offset int64, producer uint64) log.Batch {
		return withAttributes(encode(t, offset, Record{Value: value(offset)}, Record{Value: value(offset + 1)}), 0x10, producer)
	}
	for base, batches := range map[int64][]log.Batch{
		0:  {plain(0), transactional(t, 1, 1), plain(2)},
		3:  {transactional(t, 3, 2), transactional(t, 4, 1), marker(t, 5, 1, commit), plain(6)},
		7:  {marker(t, 7, 2, commit), pair(8, 1), transactional(t, 10, 3), plain(11)}, // the third producer never ends
		12: {marker(t, 12, 1, abort), pair(13, 1), marker(t, 15, 1, commit), marker(t, 16, 2, commit), plain(17)},
	} {
		replace(t, file(dir, base, ".log"), slices.Concat(batches...))
	}
	return dir
}

func requireOffsets(t *testing.T, p *partition.Partition, want ...int64) {
	t.Helper()
	var got []int64
	for _, r := range readAll(t, p) {
		require.Equal(t, value(r.Offset), r.Value)
		got = append(got, r.Offset)
	}
	require.Equal(t, want, got)
}

func TestNoTruncationChangesWhatIsReadBelowIt(t *testing.T) {
	t.Parallel()
	readable := []int64{0, 1, 2, 3, 4, 6, 11, 13, 14, 17}
	type refusal struct{ first, marker, below, above int64 }
	one, two, three := refusal{1, 5, 1, 8}, refusal{3, 7, 1, 8}, refusal{13, 15, 13, 16}
	refused := map[int64]refusal{2: one, 3: one, 4: one, 5: one, 6: two, 7: two, 14: three, 15: three}
	for _, where := range []string{"local", "cold"} {
		for truncateAt := range int64(19) {
			t.Run(fmt.Sprint(where, truncateAt), func(t *testing.T) {
				dir := interleaved(t)
				p := open(t, dir, Options{})
				if where == "cold" {
					p = allCold(t, p, dir)
				}
				before := readFiles(t, dir)
				err := p.TruncateFrom(truncateAt)
				if r, ok := refused[truncateAt]; ok {
					requireOffsets(t, p, readable...)
					require.Equal(t, before, readFiles(t, dir))
					require.ErrorIs(t, err, fs.ErrInvalid)
					require.ErrorContains(t, err, fmt.Sprintf("starts at offset %d and commits at %d", r.first, r.marker))
					require.ErrorContains(t, err, fmt.Sprintf("cut at %d or at %d", r.below, r.above))
					return
				}
				require.NoError(t, err)
				fill(t, p, 2) // a transaction that is left open must not hide these from readers
				below, _ := slices.BinarySearch(readable, truncateAt)
				requireOffsets(t, p, append(readable[:below:below], truncateAt, truncateAt+1)...)
			})
		}
	}
}

func TestDeletedRecordsBlockNoTruncation(t *testing.T) {
	p := open(t, interleaved(t), Options{})
	require.NoError(t, p.DeleteBefore(14))
	require.ErrorContains(t, p.TruncateFrom(15), "cut at 14 or at 16")

	p = open(t, interleaved(t), Options{})
	require.NoError(t, p.DeleteBefore(5))
	require.NoError(t, p.TruncateFrom(7))
	requireOffsets(t, p, 6)
}

func TestTruncationThatCannotReadTheMarkersIsRefused(t *testing.T) {
	t.Run("damaged marker", func(t *testing.T) {
		dir := interleaved(t)
		require.NoError(t, open(t, dir, Options{}).Close())
		flip(t, file(dir, 7, ".log"), 70)
		p := open(t, dir, Options{})
		require.ErrorIs(t, p.TruncateFrom(6), partition.ErrCorrupt)
		require.EqualValues(t, 18, p.EndOffset())
		require.NoError(t, p.TruncateFrom(1), "the damage goes with its transaction")
		requireOffsets(t, p, 0)
	})
	t.Run("damage before the transaction", func(t *testing.T) {
		dir := interleaved(t)
		require.NoError(t, open(t, dir, Options{}).Close())
		flip(t, file(dir, 0, ".log"), 70)
		require.ErrorIs(t, open(t, dir, Options{}).TruncateFrom(15), partition.ErrCorrupt)
	})
	t.Run("store down", func(t *testing.T) {
		dir, store := interleaved(t), newStore(t)
		p := open(t, dir, Options{Tier: store, Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}})
		runRetention(t, p)
		require.Equal(t, "cccl", tiers(p))
		store.on(storeDown)
		require.ErrorIs(t, p.TruncateFrom(15), partition.ErrUnavailable)
		require.NoError(t, p.TruncateFrom(17), "no marker goes, so the store is not needed")
	})
}

func TestDamageBlocksNoTruncationOfALogWithoutTransactions(t *testing.T) {
	for _, rebuilt := range []bool{false, true} {
		dir := filled(t, t.TempDir(), 45)
		if rebuilt {
			rebuildCheckpoint(t, dir, nil)
		}
		flip(t, file(dir, 0, ".log"), 70)
		flip(t, file(dir, 30, ".log"), 70)
		p := open(t, dir, Options{})
		require.NoError(t, p.TruncateFrom(25))
		records, err := collect(p, 1)
		require.NoError(t, err)
		requireValues(t, records, 1, 25)
	}
}

func rebuildCheckpoint(t *testing.T, dir string, store tier.Store) {
	t.Helper()
	remove(t, filepath.Join(dir, "seglog.checkpoint"))
	_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{Tier: store})
	require.NoError(t, err)
}

func TestEveryCopyRefusesToSplitATransaction(t *testing.T) {
	dir, store, disk := interleaved(t), newStore(t), sim.New().Use(t)
	opts := Options{Tier: store, Retention: retention.Forever()}
	p := open(t, dir, opts)
	fill(t, p, 2)
	require.NoError(t, errors.Join(p.Roll(), p.Backup(t.Context(), disk.Path("backup"))))
	runRetention(t, p)
	require.NoError(t, p.Close())
	_, err := partition.Restore(t.Context(), store, "orders-0", disk.Path("restored"))
	require.NoError(t, err)
	rebuildCheckpoint(t, dir, store)
	for _, dir := range []string{dir, disk.Path("backup"), disk.Path("restored")} {
		require.ErrorContains(t, open(t, dir, opts).TruncateFrom(15), "cut at 13 or at 16", dir)
	}
}

func TestTruncationOfRecordsThatSeglogWroteReadsNone(t *testing.T) {
	store := newStore(t)
	p := open(t, interleaved(t), Options{Tier: store, Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}})
	require.NoError(t, p.TruncateFrom(1)) // so the offsets that Kafka had are given out again
	for range 3 {
		require.NoError(t, p.Roll())
		fill(t, p, 5)
	}
	runRetention(t, p)
	require.Equal(t, "cccl", tiers(p))
	store.on(storeDown)
	require.NoError(t, p.TruncateFrom(6))
	require.EqualValues(t, 6, p.EndOffset())
}

func TestTheStoreRemembersWhichRecordsSeglogWrote(t *testing.T) {
	l := mostlyCold(t)
	restored := l.restore(t, "log-0")
	require.NoError(t, l.Close())
	rebuildCheckpoint(t, l.dir, l.store)
	rebuilt := open(t, l.dir, l.opts)
	l.store.on(storeDown)
	for _, p := range []*partition.Partition{restored, rebuilt} {
		require.NoError(t, p.TruncateFrom(20))
	}
}

func TestBackupBesideABrokerRefusesToSplitATransaction(t *testing.T) {
	begun := slices.Concat(encode(t, 0, Record{Value: value(0)}), transactional(t, 1, 1))
	for step, left := 0, -1; left < 0; step++ {
		disk, backup := sim.New().Use(t), sim.New().Use(t).Path("backup")
		dir := disk.Path("orders-0")
		require.NoError(t, vfs.At(dir).MakeDir())
		replace(t, file(dir, 0, ".log"), begun)
		synctest.Test(t, func(t *testing.T) { // so that no timer looks at the directory
			p := open(t, dir, Options{ReadOnly: true})
			left = step
			disk.SetHook(func(sim.Op) error {
				left--
				if left == -1 {
					overwrite(t, file(dir, 0, ".log"), int64(len(begun)), marker(t, 2, 1, commit))
				}
				return nil
			})
			require.NoError(t, p.Backup(t.Context(), backup))
			disk.SetHook(nil)
		})
		p := open(t, backup, Options{})
		if p.EndOffset() == 3 {
			require.ErrorIs(t, p.TruncateFrom(2), fs.ErrInvalid, "the broker committed at step %d", step)
		}
	}
}

func TestTruncationSplitsNoTransactionThatABrokerAddedLater(t *testing.T) {
	for name, test := range map[string]struct {
		base  int64 // of the segment that the broker wrote to
		again func(t *testing.T, l *twoTiers)
	}{
		"to the active segment": {90, func(*testing.T, *twoTiers) {}},
		"to a new segment":      {100, func(*testing.T, *twoTiers) {}},
		"and opened since":      {100, func(t *testing.T, l *twoTiers) { require.NoError(t, open(t, l.dir, l.opts).Close()) }},
		"without a checkpoint":  {100, func(t *testing.T, l *twoTiers) { rebuildCheckpoint(t, l.dir, l.store) }},
		"in a backup": {100, func(t *testing.T, l *twoTiers) {
			require.NoError(t, open(t, l.dir, Options{ReadOnly: true}).Backup(t.Context(), l.disk.Path("backup")))
			l.dir = l.disk.Path("backup")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l := mostlyCold(t)
			require.NoError(t, l.Close())
			overwrite(t, file(l.dir, test.base, ".log"), (100-test.base)*batchSize, slices.Concat(transactional(t, 100, 1), marker(t, 101, 1, commit)))
			replace(t, file(l.dir, 102, ".log"), nil)
			test.again(t, l)
			require.ErrorContains(t, open(t, l.dir, l.opts).TruncateFrom(101), "cut at 100 or at 102")
		})
	}
}

package partition_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

const budget = 1 << 20

// budgeted opens a partition, and fails the test if its files ever pass the budget.
func budgeted(t *testing.T, opts Options) (p *partition.Partition, peak *atomic.Int64) {
	disk, peak := sim.New().Use(t), new(atomic.Int64)
	disk.SetHook(func(sim.Op) error {
		if used := disk.Usage().Bytes; used > peak.Load() {
			peak.Store(used)
		}
		return nil
	})
	t.Cleanup(func() { require.LessOrEqual(t, peak.Load(), int64(budget)) })
	opts.DiskBudget = budget
	return open(t, disk.Path("log"), opts), peak
}

func TestBudgetDropsTheOldest(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		for interval, largest := range map[string]int{"4096": 30_000, "0": 1000} {
			opts.Retention, opts.Properties = retention.MakeRoom(), map[string]string{"index.interval.bytes": interval}
			p, peak := budgeted(t, opts)
			var group sync.WaitGroup
			for range 4 {
				group.Go(func() {
					for p.Stats().AppendedBytes < 3*budget && !t.Failed() {
						_, err := p.Append(Record{Value: make([]byte, rand.IntN(largest))})
						assert.NoError(t, err)
					}
				})
			}
			group.Wait()
			require.Greater(t, peak.Load(), int64(budget*3/4), "most of the budget is put to use")
			require.Greater(t, p.Stats().Bytes, int64(budget/2))
			for _, s := range p.Segments() {
				require.LessOrEqual(t, s.Bytes, int64(budget/4))
			}

			before := bases(p)
			_, err := p.Append(Record{Value: make([]byte, budget)})
			require.ErrorIs(t, err, partition.ErrFull)
			require.ErrorIs(t, err, partition.ErrTooLarge)
			require.Equal(t, before, bases(p), "nothing rolls or is dropped for a batch that can never fit")
			for n := range 40 {
				require.NoError(t, p.CommitCursor(fmt.Sprint(n), 0), "the policy makes room for cursors too")
			}
		}
	})
}

func TestBudgetRefusesTheNewest(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.Retention = retention.Consumed("uplink")
		p, _ := budgeted(t, opts)
		record := Record{Value: make([]byte, 3000)}
		var err error
		for err == nil {
			_, err = p.Append(record)
		}
		require.ErrorIs(t, err, partition.ErrFull)
		require.ErrorContains(t, err, "disk.budget.bytes")
		require.Len(t, readAll(t, p), int(p.Stats().Appends))
		require.Greater(t, p.Stats().Bytes, int64(budget*8/10))

		require.NoError(t, p.CommitCursor("uplink", p.EndOffset()/2))
		_, err = p.Append(record)
		require.NoError(t, err)
		require.Positive(t, p.StartOffset())
		for n := 0; err == nil; n++ {
			err = p.CommitCursor(fmt.Sprint(n), 0)
		}
		require.ErrorIs(t, err, partition.ErrFull)
	})
}

func TestQuietPartitionStaysSmall(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk := sim.New().Use(t)
		fill(t, open(t, disk.Path("log"), opts), 100)
		require.Less(t, disk.Usage().Bytes, int64(256<<10))
	})
}

func TestBudgetForgetsDamageThatWasDeleted(t *testing.T) {
	dir := filled(t, t.TempDir(), 5)
	replace(t, file(dir, 1, ".damaged"), make([]byte, budget))
	p := open(t, dir, Options{DiskBudget: budget})
	require.ErrorIs(t, p.AppendAt(5, Record{}), partition.ErrFull)
	remove(t, file(dir, 1, ".damaged"))
	fill(t, p, 1)
}

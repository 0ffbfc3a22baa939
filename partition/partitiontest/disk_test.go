package partitiontest_test

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func open(t testing.TB, disk *partitiontest.Disk, opts partition.Options) *partition.Partition {
	t.Helper()
	p, err := partition.Open(disk.Path("log"), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func add(p *partition.Partition, n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		_, err = p.Append(partition.Record{Value: make([]byte, 100)})
	}
	return err
}

func TestPowerCutKeepsJustWhatWasSynced(t *testing.T) {
	t.Parallel()
	disk, opts := partitiontest.NewDisk(t), partition.Options{SyncInterval: time.Hour}
	for round := range int64(3) {
		p := open(t, disk, opts)
		require.Equal(t, 5*round, p.EndOffset())
		require.NoError(t, add(p, 5))
		require.NoError(t, p.Sync())
		require.NoError(t, add(p, 2))
		disk.PowerCut()
		require.Error(t, add(p, 1))
		require.Error(t, p.Sync())
	}
}

func TestFailedSync(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	p := open(t, disk, partition.Options{})
	require.NoError(t, add(p, 3))
	disk.FailSyncs(syscall.EIO)
	err := add(p, 1)
	require.ErrorIs(t, err, partition.ErrUnknownOutcome)
	require.ErrorIs(t, err, syscall.EIO)
	disk.FailSyncs(nil)
	require.ErrorIs(t, add(p, 1), partition.ErrFailed)
	require.Error(t, p.Close())
	require.NoError(t, add(open(t, disk, partition.Options{}), 1))
}

func TestStalledSync(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		p := open(t, disk, partition.Options{})
		require.NoError(t, add(p, 1)) // which leaves a timer that will wait for the stalled sync
		resume, resumeToo := disk.StallSyncs(), disk.StallSyncs()
		first := p.AppendAsync(t.Context(), partition.Record{})
		resume()
		resume()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := first.Wait(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		resumeToo()
		_, err = first.Wait(t.Context())
		require.NoError(t, err)

		synctest.Wait()
		disk.StallSyncs()
		second := p.AppendAsync(t.Context(), partition.Record{})
		synctest.Wait()
		disk.PowerCut()
		_, err = second.Wait(t.Context())
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		p = open(t, disk, partition.Options{})
		require.EqualValues(t, 2, p.EndOffset())

		disk.StallSyncs() // the end of the test resumes it
		p.AppendAsync(t.Context(), partition.Record{})
	})
}

func TestTimePassesWhileAnyCallWaitsForAStalledSync(t *testing.T) {
	t.Parallel()
	calls := map[string]func(*partition.Partition) error{
		"Append":       func(p *partition.Partition) error { return add(p, 1) },
		"Sync":         (*partition.Partition).Sync,
		"Roll":         (*partition.Partition).Roll,
		"Close":        (*partition.Partition).Close,
		"CommitCursor": func(p *partition.Partition) error { return p.CommitCursor("c", 1) },
		"Alter":        func(p *partition.Partition) error { return p.Alter(map[string]string{"retention.ms": "1"}) },
		"DeleteBefore": func(p *partition.Partition) error { return p.DeleteBefore(1) },
		"TruncateFrom": func(p *partition.Partition) error { return p.TruncateFrom(1000) },
		"ResetTo":      func(p *partition.Partition) error { return p.ResetTo(1) },
	}
	for _, opts := range []partition.Options{{}, {SyncInterval: time.Second}} {
		for name, first := range calls {
			synctest.Test(t, func(t *testing.T) {
				disk := partitiontest.NewDisk(t)
				p := open(t, disk, opts)
				require.NoError(t, add(p, 2000))
				resume := disk.StallSyncs()
				var callers sync.WaitGroup
				callers.Go(func() { assert.NoError(t, first(p), name) })
				synctest.Wait()
				for _, other := range calls {
					callers.Go(func() { _ = other(p) }) // one of them is Close
				}
				time.Sleep(time.Hour)
				resume()
				callers.Wait()
			})
		}
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	disk.SetCapacity(64 << 10)
	require.ErrorIs(t, add(open(t, disk, partition.Options{}), 1000), partition.ErrFull)
	disk.PowerCut()
	p := open(t, disk, partition.Options{})
	require.ErrorIs(t, add(p, 1000), partition.ErrFull)
	disk.SetCapacity(-1)
	require.NoError(t, add(p, 1000))
}

func TestTopicsAndAStoreSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	store, err := tier.Dir(disk.Path("cold"))
	require.NoError(t, err)
	var dead *topic.Dir
	for round := range int64(3) {
		dir, err := topic.Open(disk.Path("data"), topic.Options{Defaults: partition.Options{Tier: store}})
		require.NoError(t, err)
		t.Cleanup(func() { _ = dir.Close() })
		orders, err := dir.Ensure("orders", topic.Config{Partitions: 1, Overrides: map[string]string{"local.retention.bytes": "0"}})
		require.NoError(t, err)
		p, err := orders.Partition(0)
		require.NoError(t, err)
		require.NoError(t, add(p, 5))
		require.NoError(t, p.Roll())
		_, err = dir.Retain(t.Context())
		require.NoError(t, err)
		if dead != nil {
			_, err = dead.Retain(t.Context())
			require.Error(t, err, "and it deletes none of the new objects")
		}
		count := int64(0)
		for _, err := range p.Records(t.Context(), partition.Earliest) {
			require.NoError(t, err)
			count++
		}
		require.Equal(t, 5*(round+1), count)
		disk.PowerCut()
		dead = dir
	}
}

// BenchmarkSmallTest is the cost of a whole test of 20 appends.
func BenchmarkSmallTest(b *testing.B) {
	for b.Loop() {
		p, err := partition.Open(partitiontest.NewDisk(b).Path("log"), partition.Options{})
		require.NoError(b, err)
		require.NoError(b, add(p, 20))
		require.NoError(b, p.Close())
	}
}

package partition_test

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// hangWrites makes every write to a .log wait until resume is called.
func hangWrites(disk *sim.Disk) (resume func()) {
	resumed := make(chan struct{})
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Write || op.Kind == sim.MapWrite {
			<-resumed
		}
		return nil
	})
	return func() { close(resumed) }
}

func inEachModeWithFakeTime(t *testing.T, test func(t *testing.T, disk *sim.Disk, p *partition.Partition)) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			test(t, disk, open(t, disk.Path("log"), opts))
		})
	})
}

func requireResult(t *testing.T, w *partition.Pending, want int64) {
	t.Helper()
	first, err := w.Wait(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, first)
}

func TestAppendContextReturnsWhileTheDiskHangs(t *testing.T) {
	inEachModeWithFakeTime(t, func(t *testing.T, disk *sim.Disk, p *partition.Partition) {
		appendWithin := func(offset int64) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := p.AppendContext(ctx, Record{Value: value(offset)})
			return err
		}
		resume := hangWrites(disk)
		err := appendWithin(0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		for range 3 {
			require.Equal(t, context.DeadlineExceeded, appendWithin(99), "it was still queued")
		}
		resume()
		require.NoError(t, appendWithin(1))
		requireFilled(t, p, 0, 2)
	})
}

func TestAnEndedContextWritesNothing(t *testing.T) {
	p := open(t, t.TempDir(), Options{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := p.AppendContext(ctx, Record{})
	require.Equal(t, context.Canceled, err)
	_, err = p.AppendAsync(ctx, Record{}).Wait(t.Context())
	require.Equal(t, context.Canceled, err)
	require.NoError(t, p.Sync())
	require.Zero(t, p.EndOffset())
}

func TestAsyncAppendsKeepTheirOrderAmongOthers(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.SegmentBytes = 64 * batchSize
		p := open(t, sim.New().Use(t).Path("log"), opts)
		pending := map[int64]*partition.Pending{}
		records := []Record{{Value: value(0)}}
		for offset := range int64(2000) {
			copy(records[0].Value, value(offset)) // the caller may reuse its arguments
			var err error
			switch offset % 97 {
			case 10:
				err = p.AppendAt(offset, records...)
			case 50:
				_, err = p.AppendContext(t.Context(), records...)
			default:
				pending[offset] = p.AppendAsync(t.Context(), records...)
			}
			require.NoError(t, err)
		}
		require.NoError(t, p.Sync())
		require.EqualValues(t, 2000, p.SyncedOffset())
		requireFilled(t, p, 0, 2000)
		for offset, w := range pending {
			requireResult(t, w, offset)
		}
	})
}

func TestAsyncAppendsWaitOnlyForRoomInTheQueue(t *testing.T) {
	inEachModeWithFakeTime(t, func(t *testing.T, disk *sim.Disk, p *partition.Partition) {
		resume := hangWrites(disk)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		large := Record{Value: make([]byte, 512<<10)}
		first := p.AppendAsync(ctx, large)
		synctest.Wait()
		accepted := int64(1)
		for ; ctx.Err() == nil; accepted++ {
			p.AppendAsync(ctx, large)
		}
		require.EqualValues(t, 10, accepted, "one is being written, eight are queued, and one is refused")

		_, err := first.Wait(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		resume()
		requireResult(t, first, 0)
		require.NoError(t, p.Close())
		requireResult(t, first, 0)
		require.EqualValues(t, 9, open(t, disk.Path("log"), Options{}).EndOffset(), "Close finishes what is waiting")
	})
}

func TestReadersSeeAnAsyncAppendOnlyOnceItIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, fail := sim.New().Use(t), make(chan error)
		p := open(t, disk.Path("log"), Options{})
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync {
				return <-fail
			}
			return nil
		})
		first := p.AppendAsync(t.Context(), Record{})
		synctest.Wait()
		second := p.AppendAsync(t.Context(), Record{})
		require.Zero(t, p.EndOffset())
		fail <- syscall.EIO
		_, err := first.Wait(t.Context())
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		_, err = second.Wait(t.Context())
		require.ErrorIs(t, err, partition.ErrFailed)
		require.ErrorIs(t, p.Sync(), partition.ErrUnknownOutcome)
		require.Zero(t, p.EndOffset())
	})
}

func TestEveryErrorOfAnAsyncAppendComesFromWait(t *testing.T) {
	dir := t.TempDir()
	p := open(t, dir, Options{Properties: map[string]string{"max.message.bytes": "1000"}})
	errorOf := func(p *partition.Partition, r Record) error {
		_, err := p.AppendAsync(t.Context(), r).Wait(t.Context())
		return err
	}
	require.ErrorIs(t, errorOf(p, Record{Value: make([]byte, 2000)}), partition.ErrTooLarge)
	require.ErrorIs(t, errorOf(open(t, dir, Options{ReadOnly: true}), Record{}), partition.ErrReadOnly)
	requireResult(t, p.AppendAsync(t.Context(), Record{}), 0)
	requireResult(t, p.AppendAsync(t.Context()), 1)
	require.NoError(t, p.Close())
	require.ErrorIs(t, errorOf(p, Record{}), partition.ErrClosed)
}

func TestAsyncAppendsKeepTheirOrderWhileRoomIsMade(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.DiskBudget, opts.Retention = 256<<10, retention.MakeRoom()
		p := open(t, sim.New().Use(t).Path("log"), opts)
		var pending []*partition.Pending
		for i := range 300 { // a small batch would fit where the large one before it does not
			pending = append(pending, p.AppendAsync(t.Context(), Record{Value: make([]byte, i%2*10_000)}))
		}
		for offset, w := range pending {
			requireResult(t, w, int64(offset))
		}
		require.Positive(t, p.StartOffset())
	})
}

func TestConcurrentCallsOfSyncShareOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, resumed := sim.New().Use(t), make(chan struct{})
		p := open(t, disk.Path("log"), modes["pwrite"])
		var syncs atomic.Int64
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync {
				syncs.Add(1)
				<-resumed
			}
			return nil
		})
		var callers sync.WaitGroup
		for range 64 {
			fill(t, p, 1)
			callers.Go(func() { _ = p.Sync() })
			synctest.Wait()
		}
		close(resumed)
		callers.Wait()
		require.EqualValues(t, 64, p.SyncedOffset())
		require.EqualValues(t, 4, syncs.Load(), "the .log and the checkpoint, for the first caller and then for all the others")
	})
}

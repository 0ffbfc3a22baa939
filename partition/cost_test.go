package partition_test

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// These tests count operations and allocated bytes. Package bench has the timings.

// operationsOf returns how many operations the disk gets while f runs.
func operationsOf(disk *sim.Disk, f func()) int64 {
	var count atomic.Int64
	disk.SetHook(func(sim.Op) error {
		count.Add(1)
		return nil
	})
	defer disk.SetHook(nil)
	f()
	return count.Load()
}

// sleep lets d pass on the fake clock, with all that is due at its end.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestIdleFollowersShareOneLook(t *testing.T) {
	idleCost := func(followers int64) (cost int64) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			writer := open(t, disk.Path("log"), Options{})
			p := open(t, disk.Path("log"), Options{ReadOnly: true})
			ctx, cancel := context.WithCancel(t.Context())
			var group sync.WaitGroup
			var seen atomic.Int64
			for range followers {
				group.Go(func() { consumers["Follow"](ctx, p, func() { seen.Add(1) }) })
				sleep(time.Millisecond)
			}
			sleep(time.Second)
			cost = operationsOf(disk, func() { sleep(time.Second) })

			fill(t, writer, 1)
			sleep(20 * time.Millisecond)
			assert.Equal(t, followers, seen.Load())
			cancel()
			group.Wait()
			sleep(time.Second)
			assert.Less(t, operationsOf(disk, func() { sleep(time.Second) }), cost/10, "with no follower left")
		})
		return cost
	}
	require.Equal(t, idleCost(1), idleCost(300))
}

func TestAFailedLookReachesEveryFollower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, filled(t, disk.Path("log"), 1), Options{ReadOnly: true})
		var failed atomic.Int64
		for range 3 {
			go func() {
				for _, err := range p.Follow(t.Context(), partition.Latest) {
					assert.ErrorIs(t, err, syscall.EIO)
					failed.Add(1)
				}
			}()
		}
		sleep(time.Second)
		disk.SetHook(func(sim.Op) error { return syscall.EIO })
		sleep(20 * time.Millisecond)
		require.EqualValues(t, 3, failed.Load())
	})
}

func TestIdleReadOnlyPartitionLooksOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		dir := filled(t, disk.Path("log"), 35)
		p := open(t, dir, Options{ReadOnly: true})
		readAll(t, p)
		oneLook := operationsOf(disk, func() { p.EndOffset() })
		sleep(time.Hour)
		require.Equal(t, 60*oneLook, operationsOf(disk, func() { sleep(time.Hour) }))

		before := disk.Usage().Bytes
		require.NoError(t, open(t, dir, Options{}).DeleteBefore(30))
		sleep(time.Minute)
		require.EqualValues(t, 3*4*4096, before-disk.Usage().Bytes)
	})
}

func TestIdleWriterDoesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			p := open(t, disk.Path("log"), opts)
			appendBatches(t, p, 32, 1, Record{Value: make([]byte, 32<<10)})
			sleep(opts.SyncInterval + 5*time.Second)
			// A timer that started itself again would keep a century from passing.
			require.Zero(t, operationsOf(disk, func() { sleep(100 * 365 * day) }))
		})
	})
}

func TestOneCursorCostsTheSameAmongMany(t *testing.T) {
	costs := func(cursors int) (allocated, readOnlyOperations int64) {
		disk := sim.New().Use(t)
		p := open(t, filled(t, disk.Path("log"), 1), Options{})
		for i := range cursors {
			require.NoError(t, p.CommitCursor(fmt.Sprint(i), 0))
		}
		readCursor := func(p *partition.Partition) {
			offset, err := p.Cursor("0")
			require.NoError(t, err)
			require.EqualValues(t, 1, offset)
			_, err = p.Cursor("new")
			require.ErrorIs(t, err, partition.ErrNotFound)
		}
		allocated = allocatedBy(func() {
			for range 10 {
				require.NoError(t, p.CommitCursor("new", 0))
				require.NoError(t, p.CommitCursor("0", 1))
				require.NoError(t, p.DeleteCursor("new"))
				readCursor(p)
			}
		})
		readOnly := open(t, disk.Path("log"), Options{ReadOnly: true})
		require.NoError(t, p.Close()) // so that its timers add no operation
		return allocated, operationsOf(disk, func() { readCursor(readOnly) })
	}
	fewAllocated, fewOperations := costs(50)
	manyAllocated, manyOperations := costs(500)
	require.Less(t, manyAllocated, 2*fewAllocated)
	require.Less(t, manyOperations, 2*fewOperations)
}

func TestRetainCostsTheSameAmongManySegments(t *testing.T) {
	allocated := func(segments int) (bytes int64) {
		synctest.Test(t, func(t *testing.T) {
			p := open(t, sim.New().Use(t).Path("log"), Options{SegmentBytes: batchSize, SyncInterval: time.Hour})
			retain := func() {
				_, err := p.Retain(t.Context())
				require.NoError(t, err)
			}
			fill(t, p, segments)
			retain()
			synctest.Wait() // for the sealing in the background, which allocates too
			bytes = allocatedBy(retain)
		})
		return bytes
	}
	require.Less(t, allocated(300), 2*allocated(30))
}

func TestReadOnlyPartitionFollowsRollsAndDropsWithoutListing(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			opts.SegmentBytes = 2 * batchSize
			writer := open(t, filled(t, disk.Path("log"), 35), opts)
			p := open(t, disk.Path("log"), Options{ReadOnly: true})
			for step := range 12 {
				sleep(time.Millisecond)
				fill(t, writer, step%4)
				require.NoError(t, writer.DeleteBefore(writer.StartOffset()+int64(step%3)))
				require.NoError(t, writer.Sync())
				disk.SetHook(func(op sim.Op) error {
					assert.NotEqual(t, sim.List, op.Kind)
					return nil
				})
				requireFilled(t, p, writer.StartOffset(), writer.EndOffset())
				disk.SetHook(nil)
				fresh := open(t, disk.Path("log"), Options{ReadOnly: true})
				require.Equal(t, fresh.Segments(), p.Segments())
				require.Equal(t, fresh.Stats(), p.Stats())
			}
		})
	})
}

func TestStatsDoesNotStartOverAfterEvictions(t *testing.T) {
	l, least := longLog(t), int64(math.MaxInt64)
	for range 3 {
		_, err := l.listsInNextRun(t)
		require.NoError(t, err)
		fill(t, l.Partition, 1)
		require.NoError(t, l.Sync())
		least = min(least, allocatedBy(func() { l.Stats() })) // now and then, its arrays grow
	}
	require.Less(t, least, int64(longLogSegments*16))
}

package partition_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

// follow counts the records that a follower gets, until stop is called.
func follow(t testing.TB, p *partition.Partition) (seen *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	seen = new(atomic.Int64)
	group.Go(func() {
		for _, err := range p.Follow(ctx, partition.Earliest) {
			if err != nil {
				assert.ErrorIs(t, err, context.Canceled)
				return
			}
			seen.Add(1)
		}
	})
	return seen, func() {
		cancel()
		group.Wait()
	}
}

// An operation takes a few microseconds, so this count keeps a fake week far below a second.
func TestAQuietFakeWeekTakesFewOperations(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			opts.Tier = newStore(t)
			writer := open(t, disk.Path("log"), opts)
			fill(t, writer, 1)
			open(t, disk.Path("log"), Options{ReadOnly: true, Tier: opts.Tier})
			seen, stop := follow(t, open(t, disk.Path("log"), Options{ReadOnly: true}))
			defer stop()

			require.Less(t, operationsOf(disk, func() { sleep(7 * day) }), int64(30_000))
			require.Less(t, operationsOf(disk, func() {
				for range 7 * 24 {
					fill(t, writer, 1)
					sleep(20 * time.Millisecond)
					require.Equal(t, writer.EndOffset(), seen.Load(), "the follower is as quick as before")
					sleep(time.Hour)
				}
			}), int64(30_000), "with a record each hour")

			require.NoError(t, writer.Close())
			sleep(7 * day)
			fill(t, open(t, disk.Path("log"), opts), 1)
			sleep(20 * time.Millisecond)
			require.EqualValues(t, 170, seen.Load(), "also with a new writer")
		})
	})
}

// This is a test as a user would write it: on real files, with no Options.Clock. Its bubbles run in
// parallel, because the partitions of a process share two caches.
func TestAWeekOfServiceUnderSynctest(t *testing.T) {
	for name, opts := range modes {
		for _, tiered := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { serveAWeek(t, opts, tiered) })
			})
		}
	}
}

func serveAWeek(t *testing.T, opts Options, tiered bool) {
	dir := t.TempDir()
	opts.SegmentAge, opts.Properties = day, map[string]string{"retention.ms": "259200000", "local.retention.ms": "3600000"}
	if tiered {
		store, err := tier.Dir(t.TempDir())
		require.NoError(t, err)
		opts.Tier = store
	}
	writer := open(t, dir, opts)
	readOnly := open(t, dir, Options{ReadOnly: true, Tier: opts.Tier})
	seen, stop := follow(t, readOnly)
	defer stop()
	go retention.Run(t.Context(), time.Hour, func(err error) { assert.ErrorIs(t, err, partition.ErrClosed) }, writer)
	for range 7 {
		fill(t, writer, 2)
		sleep(day + 2*time.Hour)
	}
	require.EqualValues(t, 14, seen.Load())
	requireFilled(t, writer, 10, 14)
	requireFilled(t, readOnly, 10, 14)
	require.Equal(t, tiered, writer.Stats().ColdSegments > 0)
}

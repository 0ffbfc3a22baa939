package partition_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// retain runs retention, and checks that a dry run predicted the result.
func retain(t *testing.T, p *partition.Partition) retention.Result {
	t.Helper()
	plan, err := p.RetainDryRun(t.Context())
	require.NoError(t, err)
	result, err := p.Retain(t.Context())
	require.NoError(t, err)
	require.Equal(t, plan, result)
	return result
}

func TestRetentionFollowsLiveSettings(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		var c clock
		dir := t.TempDir()
		opts.SegmentBytes, opts.Clock = 10*batchSize, c.Now
		p := open(t, dir, opts)
		for range 5 {
			fill(t, p, 10)
			c.Add(day)
		}
		c.Add(2 * day)
		require.Empty(t, retain(t, p).Dropped, "exactly seven days is not over the limit")

		c.Add(time.Millisecond)
		requireFilled(t, p, 0, 50)
		require.NoError(t, p.Alter(map[string]string{"retention.bytes": "3000"}))
		result := retain(t, p)
		require.Len(t, result.Dropped, 2)
		require.Equal(t, []retention.Reason{retention.ByAge, retention.BySize}, []retention.Reason{result.Dropped[0].Reason, result.Dropped[1].Reason})
		require.EqualValues(t, 20*batchSize, result.Bytes)
		require.Len(t, names(t, dir, ".log"), 3)

		require.NoError(t, p.Alter(map[string]string{"retention.bytes": "0"}))
		retain(t, p)
		requireFilled(t, p, 40, 50) // the active segment is immune

		require.NoError(t, p.Alter(map[string]string{"retention.bytes": "-1", "retention.ms": "-1"}))
		c.Add(1000 * day)
		require.Empty(t, retain(t, p).Dropped)
		require.Equal(t, []int64{40, 50}, bases(p), "a retention run rolls a quiet log")

		require.NoError(t, p.Alter(nil, "retention.ms"))
		retain(t, p)
		p = reopen(t, p, dir, opts)
		fill(t, p, 1)
		requireFilled(t, p, 50, 51) // a drained log keeps counting
	})
}

func TestWrongClocks(t *testing.T) {
	setup := func(t *testing.T) (*partition.Partition, *clock) {
		c := new(clock)
		return open(t, sim.New().Use(t).Path("log"), Options{Clock: c.Now}), c
	}
	seal := func(t *testing.T, p *partition.Partition, at time.Time) {
		_, err := p.Append(Record{Time: at})
		require.NoError(t, err)
		require.NoError(t, p.Roll())
	}
	t.Run("a record dated far ahead pins nothing", func(t *testing.T) {
		p, c := setup(t)
		seal(t, p, epoch.Add(10_000*day))
		c.Add(7*day + time.Second)
		require.Len(t, retain(t, p).Dropped, 1)
	})
	t.Run("what was written while the clock was behind stays", func(t *testing.T) {
		for _, at := range []time.Time{{}, epoch} {
			p, c := setup(t)
			seal(t, p, epoch.Add(-30*day))
			c.Add(-400 * day)
			seal(t, p, at)
			c.Add(401 * day)
			require.Len(t, retain(t, p).Dropped, 1)
			c.Add(7 * day)
			require.Len(t, retain(t, p).Dropped, 1)
		}
	})
	t.Run("a clock that was once far ahead does not pin later segments", func(t *testing.T) {
		p, c := setup(t)
		c.Add(10_000 * day)
		seal(t, p, epoch)
		c.Add(-10_000 * day)
		fill(t, p, 1)
		require.Empty(t, retain(t, p).Dropped)
		c.Add(8 * day)
		require.Len(t, retain(t, p).Dropped, 2)
	})
}

func TestPolicyInCodeIsTheOnlyDecider(t *testing.T) {
	dir := filled(t, t.TempDir(), 35)
	var p *partition.Partition
	p = open(t, dir, Options{Properties: map[string]string{"retention.bytes": "0"}, Retention: retention.Func(func(l retention.Log) int {
		assert.Len(t, l.Sealed, 3)
		assert.EqualValues(t, 35*batchSize, l.Bytes)
		assert.Len(t, readAll(t, p), 35, "a policy may read its partition")
		assert.Equal(t, l.Bytes, p.Stats().Bytes)
		return 1
	})})
	require.Equal(t, retention.ByPolicy, retain(t, p).Dropped[0].Reason)

	p = reopen(t, p, dir, Options{Guest: true})
	_, err := p.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrOwnerPolicy)
	require.ErrorContains(t, err, "only the owner")
	requireFilled(t, p, 10, 35)

	p = reopen(t, p, dir, Options{Properties: map[string]string{"retention.bytes": "1500"}})
	p = reopen(t, p, dir, Options{Guest: true})
	retain(t, p)
	requireFilled(t, p, 20, 35)
}

func TestRetentionFollowsTheSlowestCursor(t *testing.T) {
	p := open(t, filled(t, t.TempDir(), 35), Options{Retention: retention.Consumed()})
	require.Empty(t, retain(t, p).Dropped)
	require.NoError(t, p.CommitCursor("fast", 35))
	require.NoError(t, p.CommitCursor("slow", 19))
	retain(t, p)
	requireFilled(t, p, 10, 35)
	require.NoError(t, p.DeleteCursor("slow"))
	retain(t, p)
	requireFilled(t, p, 30, 35)
}

func TestRetentionRunDropsNothingAfterAConcurrentTruncation(t *testing.T) {
	var p *partition.Partition
	p = open(t, filled(t, t.TempDir(), 35), Options{Retention: retention.Func(func(l retention.Log) int {
		require.NoError(t, p.TruncateFrom(5)) // as another goroutine might
		fill(t, p, 40)
		return len(l.Sealed)
	})})
	result, err := p.Retain(t.Context())
	require.NoError(t, err)
	require.Empty(t, result.Dropped)
	requireFilled(t, p, 0, 45)
}

func TestSchedulerFollowsTheCheckInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, sim.New().Use(t).Path("log"), Options{
			SegmentAge: time.Minute, Properties: map[string]string{"retention.ms": "1m", "log.retention.check.interval.ms": "10m"},
		})
		fill(t, p, 3)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go retention.Run(ctx, 0, func(err error) { t.Error(err) }, p)
		time.Sleep(9 * time.Minute)
		requireFilled(t, p, 0, 3)
		time.Sleep(2 * time.Minute)
		requireFilled(t, p, 3, 3)

		fill(t, p, 3)
		time.Sleep(2 * time.Minute)
		requireFilled(t, p, 3, 6)
		require.NoError(t, p.Alter(map[string]string{"log.retention.check.interval.ms": "1m"}))
		time.Sleep(2 * time.Second)
		requireFilled(t, p, 6, 6)
	})
}

func TestIdleReaderPinsNoSpace(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, filled(t, disk.Path("log"), 35), Options{})
	r, err := p.NewReader(0, partition.ReaderOptions{MaxRecords: 1})
	require.NoError(t, err)
	_, err = r.Read(t.Context())
	require.NoError(t, err)
	before := disk.Usage().Bytes
	require.NoError(t, p.DeleteBefore(10))
	require.EqualValues(t, 4*4096, before-disk.Usage().Bytes, "all four files of the segment")
	_, err = r.Read(t.Context())
	require.ErrorIs(t, err, partition.ErrOutOfRange)
}

func TestFailedUnlinkIsTriedAgain(t *testing.T) {
	disk := sim.New().Use(t)
	dir := filled(t, disk.Path("log"), 35)
	p := open(t, dir, Options{Retention: retention.MaxBytes(15 * batchSize)})
	failEvery(disk, sim.Remove, "10.log", syscall.EIO)
	result, err := p.Retain(t.Context())
	require.ErrorIs(t, err, syscall.EIO)
	require.Len(t, result.Dropped, 2)
	disk.SetHook(nil)
	retain(t, p)
	require.Len(t, names(t, dir, ".log"), 2)
}

func failEvery(disk *sim.Disk, kind sim.Kind, suffix string, err error) {
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			return err
		}
		return nil
	})
}

func TestRetentionRunDropsNothingThatANewCursorNeeds(t *testing.T) {
	var p *partition.Partition
	p = open(t, filled(t, t.TempDir(), 35), Options{Retention: retention.Func(func(l retention.Log) int {
		require.NoError(t, p.CommitCursor("late", 0)) // as another goroutine might
		return retention.Consumed().Expired(l)
	})})
	require.NoError(t, p.CommitCursor("early", 35))
	_, err := p.Retain(t.Context())
	require.NoError(t, err)
	requireFilled(t, p, 0, 35)
}

func TestRetentionRunFreesAnActiveSegmentThatIsWhollyDeleted(t *testing.T) {
	p := open(t, filled(t, t.TempDir(), 5), Options{Retention: retention.Forever()})
	require.NoError(t, p.DeleteBefore(5))
	require.EqualValues(t, 5*batchSize, retain(t, p).Bytes)
	require.Equal(t, []int64{5}, bases(p))
}

func TestRetainBehindAStuckRunHonoursItsContext(t *testing.T) {
	var p *partition.Partition
	p = open(t, t.TempDir(), Options{Retention: retention.Func(func(retention.Log) int {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := p.Retain(ctx)
		require.ErrorIs(t, err, context.Canceled)
		return 0
	})})
	retain(t, p)
}

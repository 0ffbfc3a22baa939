package partition_test

import (
	"bytes"
	"encoding/hex"
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestFileHoldsKafkasBytes(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		dir := t.TempDir()
		p := open(t, dir, opts)
		_, err := p.Append(Record{Time: time.UnixMilli(1700000000000), Key: []byte("k"), Value: []byte("v"), Headers: []partition.Header{{Key: "h"}}})
		require.NoError(t, err)
		require.NoError(t, p.Close())
		const want = "0000000000000000 0000003d 00000000 02 ecc46c11 0000 00000000 0000018bcfe56800 0000018bcfe56800 " +
			"ffffffffffffffff ffff ffffffff 00000001 16 00 00 00 026b 0276 02 0268 01"
		require.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(contents(t, file(dir, 0, ".log"))))
		require.Empty(t, contents(t, file(dir, 0, ".index")))
		require.Equal(t, "0000018bcfe5680000000000", hex.EncodeToString(contents(t, file(dir, 0, ".timeindex"))))
	})
}

func TestAppendLeavesItsArgumentsAlone(t *testing.T) {
	p := open(t, t.TempDir(), Options{})
	records := []Record{{Offset: 99, Value: value(0)}}
	first, err := p.Append(records...)
	require.NoError(t, err)
	require.Zero(t, first)
	require.Equal(t, []Record{{Offset: 99, Value: value(0)}}, records)
	clear(records[0].Value)
	requireFilled(t, p, 0, 1)

	first, err = p.Append()
	require.NoError(t, err)
	require.EqualValues(t, 1, first)
	require.ErrorIs(t, p.AppendAt(0), partition.ErrConflict)
}

func TestZeroTimeGetsTheRealClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, sim.New().Use(t).Path("log"), modes["mapped"])
		var want []int64
		for range 20 {
			time.Sleep(300 * time.Microsecond)
			want = append(want, time.Now().UnixMilli())
			fill(t, p, 1)
		}
		for i, r := range readAll(t, p) {
			require.Equal(t, want[i], r.Time.UnixMilli())
		}
	})
}

func TestOneConditionalAppendWins(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		p := open(t, t.TempDir(), opts)
		for offset := range int64(20) {
			var wins atomic.Int32
			var group sync.WaitGroup
			for range 8 {
				group.Go(func() {
					if err := p.AppendAt(offset, Record{Value: value(offset)}); err == nil {
						wins.Add(1)
					} else if conflict := new(partition.ConflictError); assert.ErrorAs(t, err, &conflict) {
						assert.Equal(t, partition.ConflictError{Offset: offset, Next: offset + 1}, *conflict)
					}
				})
			}
			group.Wait()
			require.EqualValues(t, 1, wins.Load())
		}
		requireFilled(t, p, 0, 20)
	})
}

// blockOps blocks each operation of one kind on a path with the suffix, until open is called.
func blockOps(disk *sim.Disk, kind sim.Kind, suffix string) (reached <-chan struct{}, open func()) {
	arrived, opened := make(chan struct{}), make(chan struct{})
	var once sync.Once
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			once.Do(func() { close(arrived) })
			<-opened
		}
		return nil
	})
	return arrived, func() { close(opened) }
}

func TestWaitingAppendsShareOneSyncAndStayUnseenUntilIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{})
		before := p.Stats().Syncs
		_, release := blockOps(disk, sim.Sync, ".log")
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				_, err := p.Append(Record{})
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		require.Empty(t, readAll(t, p))
		require.Empty(t, readAll(t, open(t, disk.Path("log"), Options{ReadOnly: true})))
		release()
		group.Wait()
		require.Len(t, readAll(t, p), 20)
		require.EqualValues(t, 2, p.Stats().Syncs-before, "one for the first, and one for all that queued behind it")
	})
}

// TestSystemCalls shows a missing or a needless call as a diff.
func TestSystemCalls(t *testing.T) {
	for mode, want := range map[string]string{
		"synced": `append: write 0.log, sync 0.log, write seglog.checkpoint
a second later: sync seglog.checkpoint
roll: create 2.index, create 2.timeindex, create 2.log, truncate 0.log, sync 0.log, syncdir, create 0.index, create 0.timeindex, write 0.timeindex, sync 0.timeindex, remove 0.seal, create 0.seal, write 0.seal, sync 0.seal, syncdir, write seglog.checkpoint, sync seglog.checkpoint
delete: write seglog.checkpoint, sync seglog.checkpoint, write seglog.checkpoint, sync seglog.checkpoint, remove 0.log, remove 0.seal, remove 0.index, remove 0.timeindex`,
		"mapped": `append: mapwrite 0.log
a second later: `,
	} {
		if bits.UintSize == 32 { // where no .log is mapped
			want = strings.ReplaceAll(want, "mapwrite", "write")
		}
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			p := open(t, disk.Path("log"), modes[mode])
			fill(t, p, 1)
			var trace, calls []string
			var mu sync.Mutex // a timer makes calls too
			disk.SetHook(func(op sim.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Changes() {
					calls = append(calls, strings.NewReplacer(" log/0000000000000000000", " ", " log/", " ", " log", "").Replace(op.String()))
				}
				return nil
			})
			endStep := func(name string, err error) {
				require.NoError(t, err)
				synctest.Wait()
				mu.Lock()
				defer mu.Unlock()
				trace, calls = append(trace, name+": "+strings.Join(calls, ", ")), nil
			}
			endStep("append", p.AppendAt(1, Record{}))
			time.Sleep(time.Second)
			endStep("a second later", nil)
			if mode == "synced" {
				endStep("roll", p.Roll())
				endStep("delete", p.DeleteBefore(2))
			}
			require.Equal(t, want, strings.Join(trace, "\n"))
		})
	}
}

func TestSyncIntervalSyncsInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, sim.New().Use(t).Path("log"), Options{SyncInterval: time.Minute})
		for end := int64(3); end <= 6; end += 3 {
			fill(t, p, 3)
			require.Equal(t, [2]int64{end - 3, end}, [2]int64{p.SyncedOffset(), p.EndOffset()})
			time.Sleep(time.Minute)
			synctest.Wait()
			require.Equal(t, end, p.SyncedOffset())
		}
	})
}

func TestRolling(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		var c clock
		dir := t.TempDir()
		opts.SegmentBytes, opts.SegmentAge, opts.Clock = 3*batchSize, time.Hour, c.Now
		p := open(t, dir, opts)
		fill(t, p, 4)
		require.Equal(t, []int64{0, 3}, bases(p), "by size")

		c.Add(time.Hour)
		p = reopen(t, p, dir, opts)
		fill(t, p, 1)
		c.Add(time.Millisecond)
		fill(t, p, 1)
		require.Equal(t, []int64{0, 3, 5}, bases(p), "by age, across a restart")

		require.NoError(t, p.Roll())
		require.NoError(t, p.Roll())
		require.Equal(t, []int64{0, 3, 5, 6}, bases(p), "by hand, unless empty")

		require.NoError(t, p.Alter(map[string]string{"segment.bytes": "1MiB", "segment.index.bytes": "40", "index.interval.bytes": "0"}))
		fill(t, p, 7)
		require.Equal(t, []int64{0, 3, 5, 6, 12}, bases(p), "when an index is full")

		require.NoError(t, p.Alter(map[string]string{"segment.bytes": "14"}))
		fill(t, p, 2)
		require.Equal(t, []int64{0, 3, 5, 6, 12, 13, 14}, bases(p), "a large batch gets a segment to itself")
		requireFilled(t, p, 0, 15)
		require.NoError(t, p.Close())
		require.Len(t, contents(t, file(dir, 6, ".index")), 40)
	})
}

func TestBatchLimits(t *testing.T) {
	dir := t.TempDir()
	p := open(t, dir, Options{Properties: map[string]string{"max.message.bytes": "100"}})
	fill(t, p, 1)
	_, err := p.Append(Record{Value: append(value(1), 0)})
	require.Equal(t, partition.TooLargeError{Size: 101, Limit: 100}, *requireAs[*partition.TooLargeError](t, err))
	require.ErrorIs(t, err, partition.ErrTooLarge)
	require.ErrorContains(t, err, "max.message.bytes")

	require.NoError(t, p.Alter(map[string]string{"compression.type": "zstd", "max.message.bytes": "256MiB"}))
	_, err = p.Append(Record{Value: make([]byte, 256<<20)})
	require.True(t, requireAs[*partition.TooLargeError](t, err).Expanded)

	// What was accepted stays readable under a lower limit.
	require.NoError(t, p.Alter(nil, "max.message.bytes"))
	requireFilled(t, reopen(t, p, dir, Options{Properties: map[string]string{"max.message.bytes": "1"}}), 0, 1)
}

func TestLargeBatches(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		p := open(t, t.TempDir(), opts)
		var want []Record
		for i, size := range []int{10, 3 << 20, 10, 300 << 10, 9 << 10, 10} {
			want = append(want, Record{Offset: int64(i), Time: epoch, Value: bytes.Repeat([]byte{byte(i + 1)}, size)})
			require.NoError(t, p.AppendAt(int64(i), want[i]))
		}
		m := &model{records: want, end: 6, batchEnds: []int64{6}}
		require.NoError(t, m.checkState(p, 6))
		for offset := range m.end {
			require.NoError(t, m.checkLookups(p, offset, epoch))
		}
	})
}

func TestTimestamps(t *testing.T) {
	var c clock
	dir := t.TempDir()
	opts := Options{Clock: c.Now}
	p := open(t, dir, opts)
	last := func() time.Time { return readAll(t, p)[p.EndOffset()-1].Time.UTC() }
	appendAt := func(at time.Time) error {
		_, err := p.Append(Record{}, Record{Time: at})
		return err
	}

	require.NoError(t, appendAt(epoch.Add(1999*time.Microsecond)))
	require.Equal(t, epoch.Add(time.Millisecond), last())
	require.NoError(t, appendAt(time.Unix(0, 0)))
	for _, bad := range []time.Time{time.Unix(0, -1), time.Unix(1<<60, 0)} {
		require.ErrorIs(t, appendAt(bad), partition.ErrTimestamp)
	}

	require.NoError(t, p.Alter(map[string]string{"message.timestamp.before.max.ms": "1h", "message.timestamp.after.max.ms": "1m"}))
	for limit, beyond := range map[time.Duration]time.Duration{-time.Hour: -time.Millisecond, time.Minute: time.Millisecond} {
		require.NoError(t, appendAt(epoch.Add(limit)))
		refusal := requireAs[*partition.TimestampError](t, appendAt(epoch.Add(limit+beyond)))
		require.Equal(t, 1, refusal.Index)
		require.True(t, refusal.Limit.Equal(epoch.Add(limit)))
	}
	require.EqualValues(t, 8, p.EndOffset())

	require.NoError(t, p.Alter(map[string]string{"message.timestamp.type": "LogAppendTime"}))
	c.Add(day)
	require.NoError(t, appendAt(epoch.Add(-100*day)))
	require.Equal(t, epoch.Add(day), last())
	c.Add(-time.Hour)
	p = reopen(t, p, dir, opts)
	require.NoError(t, appendAt(time.Time{}))
	require.Equal(t, epoch.Add(day), last(), "it never runs backwards")
}

func TestOpenRefusesBadPaths(t *testing.T) {
	root := t.TempDir()
	replace(t, filepath.Join(root, "file"), []byte("mine"))
	_, err := partition.Open(filepath.Join(root, "file"), Options{})
	require.ErrorContains(t, err, "is a file")
	_, err = partition.Open("", Options{})
	require.ErrorContains(t, err, "empty")
	for _, opts := range []Options{{MustExist: true}, {ReadOnly: true}} {
		for _, dir := range []string{root, filepath.Join(root, "absent")} {
			_, err = partition.Open(dir, opts)
			require.ErrorIs(t, err, fs.ErrNotExist)
		}
	}
	require.Equal(t, map[string]string{"file": "mine"}, readFiles(t, root))
}

func TestSecondWriterIsRefused(t *testing.T) {
	dir := filled(t, t.TempDir(), 5)
	p := open(t, dir, Options{})
	requireRefused(t, dir, partition.ErrLocked, "in use by process")
	_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.Equal(t, os.Getpid(), requireAs[*partition.LockedError](t, err).PID)
	requireFilled(t, reopen(t, p, dir, Options{}), 0, 5)
}

func TestCallsAfterCloseAndOnReadOnly(t *testing.T) {
	dir := filled(t, t.TempDir(), 5)
	writes := func(p *partition.Partition) []error {
		_, appendErr := p.Append(Record{})
		_, emptyErr := p.Append()
		_, retainErr := p.Retain(t.Context())
		return []error{
			appendErr, emptyErr, retainErr, p.AppendAt(5, Record{}), p.Sync(), p.Roll(), p.DeleteBefore(1), p.TruncateFrom(1),
			p.Alter(nil), p.CommitCursor("c", 1), p.DeleteCursor("c"),
		}
	}
	for _, opts := range []Options{{}, {ReadOnly: true}} {
		p := open(t, dir, opts)
		before := readFiles(t, dir)
		if opts.ReadOnly {
			for i, err := range writes(p) {
				require.ErrorIs(t, err, partition.ErrReadOnly, "call %d", i)
			}
			require.Equal(t, before, readFiles(t, dir))
		}
		reader, err := p.NewReader(0, partition.ReaderOptions{})
		require.NoError(t, err)
		require.NoError(t, p.Close())

		errs := make([]error, 8)
		_, errs[0] = p.Get(t.Context(), 0)
		_, errs[1] = collect(p, 0)
		_, errs[2] = p.OffsetAt(t.Context(), epoch)
		_, errs[3] = p.NewReader(0, partition.ReaderOptions{})
		_, errs[4] = reader.Read(t.Context())
		_, errs[5] = p.Cursors()
		_, errs[6] = p.RetainDryRun(t.Context())
		errs[7] = p.Backup(t.Context(), t.TempDir())
		for i, err := range append(append(errs, writes(p)...), p.Close()) {
			require.ErrorIs(t, err, partition.ErrClosed, "call %d", i)
		}
		require.EqualValues(t, 5, p.EndOffset())
	}
}

func TestStatsAndSegments(t *testing.T) {
	var c clock
	p := open(t, t.TempDir(), Options{SegmentBytes: 2 * batchSize, Clock: c.Now})
	fill(t, p, 5)
	require.NoError(t, p.DeleteBefore(3))
	s := p.Stats()
	require.Equal(t, []int64{3, 5, 5, 3 * batchSize}, []int64{s.StartOffset, s.EndOffset, s.SyncedOffset, s.Bytes})
	require.Equal(t, []int64{5, 5, 5 * batchSize, 2}, []int64{s.Appends, s.AppendedRecords, s.AppendedBytes, s.Rolls})
	require.Equal(t, []int64{1, 2 * batchSize}, []int64{s.DroppedSegments, s.DroppedBytes})
	require.GreaterOrEqual(t, s.Syncs, s.Appends)

	segments := p.Segments()
	require.Len(t, segments, s.Segments)
	sealed := segments[0]
	require.Equal(t, []int64{2, 4, 2 * batchSize}, []int64{sealed.BaseOffset, sealed.NextOffset, sealed.Bytes})
	require.True(t, sealed.MaxTime.Equal(epoch) && sealed.WrittenAt.Equal(epoch) && !sealed.Active && segments[1].Active)
}

package partition_test

import (
	"errors"
	"math/rand/v2"
	"sync"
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

// The tests in faults_test.go damage files. The tests here make system calls fail, stall
// or run out of a resource.

func TestFailedSyncIsNeverRetried(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), opts)
		fill(t, p, 3)
		require.NoError(t, p.Sync())
		failEvery(disk, sim.Sync, ".log", syscall.EIO)
		require.ErrorIs(t, errors.Join(p.AppendAt(3, Record{Value: value(3)}), p.Sync()), partition.ErrUnknownOutcome)
		disk.SetHook(nil)

		_, err := p.Append(Record{})
		require.ErrorIs(t, err, partition.ErrFailed)
		require.NotErrorIs(t, err, partition.ErrUnknownOutcome, "this one wrote nothing")
		require.ErrorIs(t, p.Sync(), partition.ErrUnknownOutcome)
		require.EqualValues(t, 3, p.SyncedOffset())
		require.True(t, p.Stats().Failed)
		requireValues(t, readAll(t, p)[:3], 0, 3)
		require.ErrorIs(t, p.Close(), partition.ErrUnknownOutcome)

		// The record is only in the page cache. If a reopened log returns it, it must be durable.
		requireFilled(t, open(t, disk.Path("log"), opts), 0, 4)
		_, dir := crash(t, disk)
		requireFilled(t, open(t, dir, opts), 0, 4)
	})
}

func TestShortWriteLeavesNoFragment(t *testing.T) {
	require.Equal(t, map[int64]bool{1: true}, endsAfterAShortWrite(t, nil))
	require.Contains(t, endsAfterAShortWrite(t, sim.ErrSkip), int64(3), "without the sync, failed appends come back")
}

// endsAfterAShortWrite returns where crashes leave the end of a log of one record.
func endsAfterAShortWrite(t *testing.T, onSync error) map[int64]bool {
	ends := map[int64]bool{}
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{})
		// Four appends queue behind one, so half of their shared write is whole batches.
		_, release := blockOps(disk, sim.Sync, ".log")
		var writers sync.WaitGroup
		var errs [5]error // in the order of the calls, which may return in any
		for i := range errs {
			writers.Go(func() { _, errs[i] = p.Append(Record{Value: value(0)}) })
			synctest.Wait()
		}
		disk.SetHook(func(op sim.Op) error {
			return map[sim.Op]error{{Kind: sim.Write, Path: file("log", 0, ".log")}: sim.ErrShort, {Kind: sim.Sync, Path: file("log", 0, ".log")}: onSync}[op]
		})
		release()
		writers.Wait()
		require.NoError(t, errs[0])
		for _, err := range errs[1:] {
			require.ErrorIs(t, err, partition.ErrFull)
		}
		for seed := range uint64(100) {
			ends[open(t, disk.Crash(rand.New(rand.NewPCG(seed, 0))).Use(t).Path("log"), Options{}).EndOffset()] = true
		}
		disk.SetHook(nil)
		fill(t, p, 2)
		requireFilled(t, reopen(t, p, disk.Path("log"), Options{}), 0, 3)
	})
	return ends
}

func TestCleanUpWorksOnAFullAndDamagedDisk(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		var c clock
		disk := sim.New().Use(t)
		dir := filled(t, disk.Path("log"), 45)
		p := open(t, dir, opts)
		require.NoError(t, errors.Join(p.CommitCursor("c", 1), p.Close()))
		flip(t, file(dir, 0, ".log"), 80)
		remove(t, file(dir, 0, ".seal"), file(dir, 20, ".index"))
		disk.SetCapacity(0)

		c.Add(time.Since(epoch) + 8*day)
		opts.Clock, opts.Retention = c.Now, retention.MaxBytes(25*batchSize)
		p = open(t, dir, opts)
		require.NoError(t, errors.Join(p.CommitCursor("c", 44), p.Sync(), p.Alter(map[string]string{"retention.ms": "1"})))
		result, err := p.Retain(t.Context())
		require.ErrorIs(t, err, partition.ErrFull, "the roll that was due is reported")
		require.Len(t, result.Dropped, 2)
		require.NoError(t, p.DeleteBefore(21))
		requireFilled(t, p, 21, 45)
		_, err = p.Append(Record{})
		require.ErrorIs(t, err, partition.ErrFull)

		disk.SetCapacity(-1)
		fill(t, p, 1)
		requireFilled(t, p, 21, 46)
	})
}

func TestCursorDoesNotOutliveItsData(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, disk.Path("log"), modes["mapped"])
	fill(t, p, 10)
	require.NoError(t, p.CommitCursor("c", 7))
	_, dir := crash(t, disk)
	p = open(t, dir, Options{})
	fill(t, p, 5)
	from, err := p.Cursor("c")
	require.NoError(t, err)
	records, err := collect(p, from)
	require.NoError(t, err)
	requireValues(t, records, 7, 15)
}

func TestDescriptorsAndMappingsAreBounded(t *testing.T) {
	disk := sim.New().Use(t)
	opts := Options{SegmentBytes: 14, SyncInterval: time.Hour}
	p := open(t, disk.Path("log"), opts)
	var most sim.Usage
	measure := func() {
		u := disk.Usage()
		most.Files, most.Mappings = max(most.Files, u.Files), max(most.Mappings, u.Mappings)
	}
	for range 2000 {
		fill(t, p, 1)
		measure()
	}
	for _, opts.ReadOnly = range []bool{false, true} {
		p = reopen(t, p, disk.Path("log"), opts)
		for _, err := range p.Records(t.Context(), 0) {
			require.NoError(t, err)
			measure()
		}
	}
	require.LessOrEqual(t, most.Files, 200)
	require.LessOrEqual(t, most.Mappings, 200)
}

func TestOutOfDescriptorsIsNotCorruption(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk := sim.New().Use(t)
		opts.SegmentBytes = 10 * batchSize
		p := open(t, filled(t, disk.Path("log"), 19), opts)
		disk.SetHook(func(op sim.Op) error {
			return map[sim.Kind]error{sim.Open: syscall.EMFILE, sim.Create: syscall.EMFILE}[op.Kind]
		})
		require.ErrorIs(t, p.Roll(), syscall.EMFILE)
		fill(t, p, 1)
		require.NoError(t, p.Sync())
		_, appendErr := p.Append(Record{})
		_, readErr := p.Get(t.Context(), 0)
		for _, err := range []error{appendErr, readErr} {
			require.ErrorIs(t, err, syscall.EMFILE)
			require.NotErrorIs(t, err, partition.ErrCorrupt)
		}
		disk.SetHook(nil)
		fill(t, p, 1)
		requireFilled(t, p, 0, 21)
	})
}

// TestOneSlowCallStallsNoReader blocks each sync and unlink of each change in turn.
func TestOneSlowCallStallsNoReader(t *testing.T) {
	synctest.Test(t, oneSlowCallStallsNoReader) // so that no timer's sync enters the hook
}

func oneSlowCallStallsNoReader(t *testing.T) {
	base := sim.New().Use(t)
	filled(t, base.Path("log"), 45)
	for name, change := range map[string]func(*partition.Partition) error{
		"append":   func(p *partition.Partition) error { return p.AppendAt(45, Record{Value: value(45)}) },
		"roll":     (*partition.Partition).Roll,
		"delete":   func(p *partition.Partition) error { return p.DeleteBefore(20) },
		"truncate": func(p *partition.Partition) error { return p.TruncateFrom(35) },
		"alter":    func(p *partition.Partition) error { return p.Alter(map[string]string{"retention.ms": "1"}) },
		"commit":   func(p *partition.Partition) error { return p.CommitCursor("c", 1) },
	} {
		disk, dir := crash(t, base)
		p, other := open(t, dir, Options{}), open(t, sim.New().Use(t).Path("other"), Options{})
		blocked := 0
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync || op.Kind == sim.SyncDir || op.Kind == sim.Remove {
				// The hooked call is blocked until these reads return, so a lock that they share would deadlock.
				records, err := collect(p, 20)
				_, cursorErr := p.Cursors()
				_, seekErr := p.OffsetAt(t.Context(), time.Now())
				require.NoError(t, errors.Join(err, cursorErr, seekErr, other.AppendAt(other.EndOffset(), Record{})), "%s, in %v", name, op)
				assert.GreaterOrEqual(t, len(records), 15)
				assert.NotEmpty(t, p.Settings())
				assert.Len(t, p.Segments(), p.Stats().Segments)
				blocked++
			}
			return nil
		})
		require.NoError(t, change(p))
		disk.SetHook(nil)
		require.Positive(t, blocked, name)
	}
}

func TestOpenAfterACrashReadsOnlyTheTail(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), opts)
		record := Record{Value: make([]byte, 512<<10)}
		for range 52 {
			require.NoError(t, p.AppendAt(p.EndOffset(), record))
			require.NoError(t, p.Sync())
		}
		image, dir := crash(t, disk)
		require.EqualValues(t, 52, open(t, dir, opts).EndOffset())
		require.Less(t, image.Usage().BytesRead, int64(20<<20), "a stretch of 8 MiB at most, and the reserved space")
	})
}

func TestFailedSyncAfterARefusedAppendStillStopsWrites(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, filled(t, disk.Path("log"), 10), Options{SegmentBytes: 10 * batchSize})
	disk.SetHook(func(op sim.Op) error {
		return map[sim.Op]error{{Kind: sim.Write, Path: file("log", 10, ".log")}: syscall.ENOSPC, {Kind: sim.SyncDir, Path: "log"}: syscall.EIO}[op]
	})
	require.ErrorIs(t, p.AppendAt(10, Record{}), partition.ErrFull)
	disk.SetHook(nil)
	require.ErrorIs(t, p.AppendAt(10, Record{}), partition.ErrFailed)
	require.ErrorIs(t, p.Backup(t.Context(), disk.Path("copy")), partition.ErrFailed)
}

func TestReaderWritesNoSealBeforeItIsDue(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, disk.Path("log"), Options{SegmentBytes: 14})
	fill(t, p, 200)
	beforeFirst(disk, func(op sim.Op) bool { return op.Kind == sim.SyncDir }, func() {
		readAll(t, p) // which evicts the segment being sealed, and loads it again
		require.Len(t, names(t, disk.Path("log"), ".seal"), 199)
	})
	require.NoError(t, p.Roll())
	require.Len(t, names(t, disk.Path("log"), ".seal"), 200)
}

package partition_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// Each test here is a kind of fault that logs in production have had. TestCrash
// covers at large the ones that a crash alone can cause.

// crash returns what a power cut that loses all that is unsynced leaves of disk.
func crash(t *testing.T, disk *sim.Disk) (*sim.Disk, string) {
	image := disk.Crash(nil).Use(t)
	return image, image.Path("log")
}

// crashedAfter returns a log whose writer lost power after syncing n records.
func crashedAfter(t *testing.T, n int) (*sim.Disk, string) {
	disk := sim.New().Use(t)
	p := open(t, disk.Path("log"), modes["mapped"])
	fill(t, p, n)
	require.NoError(t, p.Sync())
	return crash(t, disk)
}

func TestTornTailAtEveryByte(t *testing.T) {
	base, _ := crashedAfter(t, 3)
	batch := encode(t, 3, Record{Value: value(3)}, Record{Value: value(4)})
	for size := range len(batch) + 1 {
		disk, dir := crash(t, base)
		replace(t, file(dir, 0, ".log"), append(contents(t, file(dir, 0, ".log"))[:3*batchSize], batch[:size]...))
		replace(t, file(dir, 5, ".log"), nil) // an empty last segment
		p, end := open(t, dir, Options{}), int64(3)
		switch kept := bytes.TrimRight(batch[:size], "\x00"); {
		case size == len(batch):
			end = 5
			fallthrough
		case len(kept) == 0:
			require.Empty(t, p.TornTails())
		default:
			require.Equal(t, []partition.TornTail{{
				Path: file(dir, 0, ".log"), Position: 3 * batchSize, Bytes: int64(len(kept)), Offset: 3, SavedAs: file(dir, 3, ".torn"),
			}}, p.TornTails())
			require.Equal(t, kept, contents(t, file(dir, 3, ".torn")))
		}
		fill(t, p, 1)
		_, dir = crash(t, disk)
		p = open(t, dir, Options{})
		requireFilled(t, p, 0, end+1)
		require.NoError(t, p.DeleteBefore(4))
		require.Empty(t, names(t, dir, ".torn"), "a torn tail expires with the records around it")
	}
}

func TestHeaderWithoutItsBodyIsNotCounted(t *testing.T) {
	_, dir := crashedAfter(t, 3)
	overwrite(t, file(dir, 0, ".log"), 3*batchSize, encode(t, 3, Record{Value: value(3)})[:61])
	requireFilled(t, open(t, dir, Options{ReadOnly: true}), 0, 3)
	requireFilled(t, open(t, dir, Options{}), 0, 3)
}

func TestStrandedBatchNeverComesBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		disk, dir := crashedAfter(t, 3)
		stranded := encode(t, 4, Record{Value: value(99)})
		replace(t, file(dir, 0, ".log"), slices.Concat(contents(t, file(dir, 0, ".log"))[:3*batchSize], make([]byte, batchSize), stranded))
		p := open(t, dir, opts)
		require.Len(t, p.TornTails(), 1)
		fill(t, p, 1) // just as long as the zeros were
		require.NoError(t, p.Sync())
		_, dir = crash(t, disk)
		requireFilled(t, open(t, dir, opts), 0, 4)
	})
}

func TestRotIsNotTakenForATail(t *testing.T) {
	for _, batch := range []int64{9, 99} {
		_, dir := crashedAfter(t, 100)
		flip(t, file(dir, 0, ".log"), batch*batchSize+80)
		requireRefused(t, dir, partition.ErrCorrupt, fmt.Sprintf("%s at byte %d, offset %d", file(dir, 0, ".log"), batch*batchSize, batch))
		requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), batch, batch+1)
	}
}

// requireOnlyLost checks a filled log in which the offsets [from, to) are damaged.
func requireOnlyLost(t *testing.T, p *partition.Partition, from, to int64) {
	t.Helper()
	records, err := collect(p, 0)
	require.Equal(t, from, requireAs[*partition.CorruptError](t, err).Offset)
	requireValues(t, records, 0, from)
	for offset := range p.EndOffset() {
		r, err := p.Get(t.Context(), offset)
		if from <= offset && offset < to {
			require.ErrorIs(t, err, partition.ErrCorrupt, "offset %d", offset)
		} else {
			require.NoError(t, err, "offset %d", offset)
			requireValues(t, []Record{r}, offset, offset+1)
		}
	}
	records, err = collect(p, to)
	require.NoError(t, err)
	requireValues(t, records, to, p.EndOffset())
}

func TestDamageInASealedSegmentIsNoSilentHole(t *testing.T) {
	length := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	for name, c := range map[string]struct {
		at   int64
		data []byte
	}{
		"payload": {80, []byte("x")}, "base offset": {7, []byte{0xff}}, "whole header": {0, make([]byte, 61)},
		"length zero": {8, length(0)}, "length maximum": {8, length(1<<31 - 1)}, "length negative": {8, length(1 << 31)},
		"length noise": {8, length(0x0badf00d)}, "length of two batches": {8, length(2*batchSize - 12)},
	} {
		for victim := int64(10); victim < 20; victim++ {
			for _, lost := range [][]string{nil, {".index"}, {".seal"}} {
				t.Run(fmt.Sprint(name, victim, lost), func(t *testing.T) {
					dir := filled(t, sim.New().Use(t).Path("log"), 25)
					overwrite(t, file(dir, 10, ".log"), (victim-10)*batchSize+c.at, c.data)
					for _, suffix := range lost {
						remove(t, file(dir, 10, suffix))
					}
					requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), victim, victim+1)
					p := open(t, dir, Options{})
					requireOnlyLost(t, p, victim, victim+1)
					require.Empty(t, retain(t, p).Dropped, "retention does not hide it")
				})
			}
		}
	}
}

func TestMissingSegment(t *testing.T) {
	for base, end := range map[int64]int64{0: 10, 10: 20, 20: 25} {
		for _, suffixes := range [][]string{{".log"}, {".log", ".index", ".timeindex", ".seal"}} {
			dir := filled(t, sim.New().Use(t).Path("log"), 25)
			for _, suffix := range suffixes {
				if base < 20 || suffix != ".seal" {
					remove(t, file(dir, base, suffix))
				}
			}
			requireRefused(t, dir, partition.ErrCorrupt, file(dir, base, ".log"))
			requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), base, end)
			requireRepaired(t, dir, 25, partition.Range{From: base, To: end})
		}
	}
}

func TestPayloadThatLooksLikeALog(t *testing.T) {
	// The inner batches have just the offsets that come after the outer one's first.
	inner := slices.Concat(encode(t, 4, Record{Value: []byte("inner")}), encode(t, 5, Record{Value: []byte("inner")}))
	outer := encode(t, 3, Record{Value: inner}, Record{}, Record{}, Record{}, Record{})
	innerAt := bytes.Index(outer, inner)
	for name, damage := range map[string]func([]byte){
		"payload":             func(b []byte) { b[len(b)-1] ^= 1 },
		"length":              func(b []byte) { binary.BigEndian.PutUint32(b[8:], uint32(innerAt-12)) },
		"header":              func(b []byte) { clear(b[:61]) },
		"length and its span": func(b []byte) { binary.BigEndian.PutUint32(b[8:], uint32(innerAt-12)); b[26] = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			damaged := bytes.Clone(outer)
			damage(damaged)
			_, dir := crashedAfter(t, 3)
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, damaged)
			requireFilled(t, open(t, dir, Options{}), 0, 3)

			disk, dir := crashedAfter(t, 3)
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, outer)
			fill(t, open(t, dir, Options{}), 2)
			_, dir = crash(t, disk)
			require.NoError(t, open(t, dir, Options{}).Close())
			overwrite(t, file(dir, 0, ".log"), 3*batchSize, damaged)
			requireOnlyLost(t, open(t, dir, Options{ReadOnly: true}), 3, 8)
			requireRepaired(t, dir, 10, partition.Range{From: 3, To: 8})
		})
	}
}

func TestIndexesAndSealsAreNotTakenAsTruth(t *testing.T) {
	var c clock
	base := sim.New().Use(t)
	opts := Options{SegmentBytes: 10 * batchSize, Clock: c.Now, Properties: map[string]string{"index.interval.bytes": "150"}}
	p := open(t, base.Path("log"), opts)
	for range 35 {
		c.Add(5 * time.Hour)
		fill(t, p, 1)
	}
	m := &model{records: readAll(t, p), end: 35, batchEnds: []int64{35}}
	c.Add(3 * day)
	plan, err := p.RetainDryRun(t.Context())
	require.NoError(t, errors.Join(err, p.Close()))
	require.Len(t, plan.Dropped, 1)

	for name, damage := range map[string]func(path string){
		"delete":  func(path string) { remove(t, path) },
		"zero":    func(path string) { replace(t, path, make([]byte, len(contents(t, path)))) },
		"shorten": func(path string) { replace(t, path, contents(t, path)[:8]) },
		"swap":    func(path string) { replace(t, path, contents(t, file(base.Path("log"), 20, filepath.Ext(path)))) },
	} {
		for _, target := range []string{"00.index", "00.timeindex", "00.seal", "10.timeindex", "10.seal", "30.index", "30.timeindex"} {
			_, dir := crash(t, base)
			damage(filepath.Join(dir, strings.Repeat("0", 18)+target))
			for _, opts.ReadOnly = range []bool{true, false} {
				p := open(t, dir, opts)
				for _, r := range m.records {
					require.NoError(t, m.answers(p, r.Offset, r.Time), "%s %s", name, target)
				}
				again, err := p.RetainDryRun(t.Context())
				require.NoError(t, errors.Join(err, p.Close()))
				require.Equal(t, plan, again, "%s %s", name, target)
			}
			_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
			require.NoError(t, err, "%s %s: the writer mends what it met", name, target)
		}
	}
}

func TestOlderCheckpointBesideANewerLog(t *testing.T) {
	dir := filled(t, sim.New().Use(t).Path("log"), 5)
	path := filepath.Join(dir, "seglog.checkpoint")
	old := contents(t, path)
	filled(t, dir, 30)
	replace(t, path, old)
	p := open(t, dir, Options{})
	fill(t, p, 1)
	requireFilled(t, p, 0, 36)
}

func TestLostSideFilesAreCorruptNotForgotten(t *testing.T) {
	for _, name := range []string{"seglog.checkpoint", "seglog.settings"} {
		for _, damage := range []func(string){
			func(path string) { remove(t, path) },
			func(path string) { replace(t, path, nil) },
		} {
			dir := filled(t, sim.New().Use(t).Path("log"), 5)
			damage(filepath.Join(dir, name))
			requireRefused(t, dir, partition.ErrCorrupt, name)
			requireRepaired(t, dir, 5)
		}
	}
}

func TestFormatFromTheFutureIsRefusedUntouched(t *testing.T) {
	base := sim.New().Use(t)
	p := open(t, filled(t, base.Path("log"), 15), Options{})
	require.NoError(t, errors.Join(p.CommitCursor("c", 1), p.Close()))
	for _, suffix := range []string{".checkpoint", ".settings", ".cursor", ".seal"} {
		_, dir := crash(t, base)
		path := filepath.Join(dir, names(t, dir, suffix)[0])
		envelope := contents(t, path)
		envelope = envelope[:12+binary.BigEndian.Uint32(envelope[8:])]
		envelope[7]++
		overwrite(t, path, 0, binary.BigEndian.AppendUint64(envelope, xxhash.Sum64(envelope)))
		requireRefused(t, dir, errors.ErrUnsupported, "newer seglog")
		before := snapshot(t, dir)
		_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.Equal(t, before, snapshot(t, dir))
	}
}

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

		// The record is only in the cache. Once a reopened log shows it, it must be durable.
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
		_, release := gate(disk, sim.Sync, ".log")
		errs := make(chan error, 5)
		for range 5 {
			go func() {
				_, err := p.Append(Record{Value: value(0)})
				errs <- err
			}()
			synctest.Wait()
		}
		disk.SetHook(func(op sim.Op) error {
			return map[sim.Op]error{{Kind: sim.Write, Path: file("log", 0, ".log")}: sim.ErrShort, {Kind: sim.Sync, Path: file("log", 0, ".log")}: onSync}[op]
		})
		release()
		require.NoError(t, <-errs)
		for range 4 {
			require.ErrorIs(t, <-errs, partition.ErrFull)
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
				// The call does not return until these have, so a lock in common is a deadlock.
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
	once(disk, func(op sim.Op) bool { return op.Kind == sim.SyncDir }, func() {
		readAll(t, p) // which evicts the segment being sealed, and loads it again
		require.Len(t, names(t, disk.Path("log"), ".seal"), 199)
	})
	require.NoError(t, p.Roll())
	require.Len(t, names(t, disk.Path("log"), ".seal"), 200)
}

package partition_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// keyedLog is a compacted partition on a simulated disk and a fake clock.
type keyedLog struct {
	*partition.Partition
	t     *testing.T
	disk  *sim.Disk
	dir   string
	opts  Options
	clock *clock
}

// newKeyedLog has about four records to a segment. properties are names and values in turn.
func newKeyedLog(t *testing.T, opts Options, properties ...string) *keyedLog {
	l := &keyedLog{t: t, disk: sim.New().Use(t), clock: new(clock)}
	opts.SegmentBytes, opts.Clock, opts.Properties = cmp.Or(opts.SegmentBytes, 450), l.clock.Now, map[string]string{"cleanup.policy": "compact"}
	for pair := range slices.Chunk(properties, 2) {
		opts.Properties[pair[0]] = pair[1]
	}
	l.dir, l.opts = l.disk.Path("log-0"), opts
	l.Partition = open(t, l.dir, opts)
	return l
}

// add appends a record for each letter: a value for a small one, and a tombstone for a capital.
func (l *keyedLog) add(letters string) {
	for _, letter := range letters {
		r := Record{Key: []byte{byte(unicode.ToLower(letter))}}
		if unicode.IsLower(letter) {
			r.Value = value(l.EndOffset())
		}
		require.NoError(l.t, l.AppendAt(l.EndOffset(), r))
	}
}

// lettersOf is the inverse of add, with a dot for each offset that has no record.
func lettersOf(t *testing.T, p *partition.Partition) string {
	t.Helper()
	letters := bytes.Repeat([]byte("."), int(p.EndOffset()))
	for _, r := range readAll(t, p) {
		switch {
		case r.Key == nil:
			letters[r.Offset] = '-'
		case r.Value == nil:
			letters[r.Offset] = bytes.ToUpper(r.Key)[0]
		default:
			require.Equal(t, value(r.Offset), r.Value)
			letters[r.Offset] = r.Key[0]
		}
	}
	return string(letters)
}

func (l *keyedLog) requireLetters(want string) {
	l.t.Helper()
	require.Equal(l.t, want, lettersOf(l.t, l.Partition))
}

func (l *keyedLog) compact(want string) partition.Compaction {
	l.t.Helper()
	result, err := l.Compact(l.t.Context())
	require.NoError(l.t, err)
	l.requireLetters(want)
	return result
}

func (l *keyedLog) retainAfter(wait time.Duration, want string) {
	l.t.Helper()
	l.clock.Add(wait)
	runRetention(l.t, l.Partition)
	l.requireLetters(want)
}

func (l *keyedLog) restart() { l.Partition = reopen(l.t, l.Partition, l.dir, l.opts) }

// changesDuring returns the files that do changes.
func changesDuring(disk *sim.Disk, do func()) (paths []string) {
	var mu sync.Mutex
	disk.SetHook(func(op sim.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Changes() && filepath.Ext(op.Path) != ".lock" {
			paths = append(paths, op.Path)
		}
		return nil
	})
	defer disk.SetHook(nil)
	do()
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(paths)
}

func TestCompactKeepsTheNewestRecordOfEachKey(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abababababcaB")
	id, before := l.ID(), l.Stats()
	require.Positive(t, before.DirtyBytes)
	result := l.compact("..........caB")
	require.Equal(t, partition.Compaction{RemovedRecords: 10, FreedBytes: before.Bytes - l.Stats().Bytes, RewrittenSegments: result.RewrittenSegments, CleanOffset: 13}, result)
	require.Equal(t, []int64{0, 13}, bases(l.Partition), "the small segments are merged")
	require.Equal(t, id, l.ID())
	require.Zero(t, l.StartOffset())
	require.Zero(t, l.Stats().DirtyBytes)
	require.Zero(t, open(t, l.dir, Options{ReadOnly: true}).Stats().DirtyBytes)

	l.restart()
	require.Equal(t, partition.Compaction{CleanOffset: 13}, l.compact("..........caB"))
}

func TestCompactNeedsThePolicy(t *testing.T) {
	l := newKeyedLog(t, Options{}, "cleanup.policy", "delete")
	l.add("aa")
	_, err := l.Compact(t.Context())
	require.Equal(t, "cleanup.policy", requireAs[*partition.SettingError](t, err).Name)
	require.Equal(t, []int64{0}, bases(l.Partition))
	l.retainAfter(time.Hour, "aa")
	require.Empty(t, names(t, l.dir, ".compaction"))

	_, err = open(t, l.dir, Options{ReadOnly: true}).Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrReadOnly)
}

func TestKeylessRecordsAreRefusedAndOldOnesKept(t *testing.T) {
	l := newKeyedLog(t, Options{}, "cleanup.policy", "delete")
	fill(t, l.Partition, 2)
	require.NoError(t, l.Alter(map[string]string{"cleanup.policy": "compact"}))
	_, err := l.Append(Record{Key: []byte("a")}, Record{Value: []byte("no key")})
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.ErrorContains(t, err, "record 1 has no key")
	l.add("aa")
	l.compact("--.a")
}

func TestKeysAreTheSameOnlyIfTheirBytesAre(t *testing.T) {
	l := newKeyedLog(t, Options{})
	const sameMD5 = "TEXTCOLLBYfGiJUETHQ4h%ccKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
	for _, key := range []string{"", fmt.Sprintf(sameMD5, 'A'), fmt.Sprintf(sameMD5, 'E'), "\x00", ""} {
		_, err := l.Append(Record{Key: []byte(key), Value: value(l.EndOffset())})
		require.NoError(t, err)
	}
	_, err := l.Compact(t.Context())
	require.NoError(t, err)
	requireOffsets(t, l.Partition, 1, 2, 3, 4)
}

func TestASegmentWithNothingToDropIsNotRewritten(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abcdefghxxxx")
	changed := changesDuring(l.disk, func() { l.compact("abcdefgh...x") })
	for _, path := range changed {
		require.NotRegexp(t, `0[04]\.`, path)
	}
}

func TestSegmentsThatWillShrinkAreMergedAsTheyAreCleaned(t *testing.T) {
	const segmentBytes, segments = 100_000, 4
	for name, c := range map[string]struct {
		keptBytes, droppedBytes int
		freeDisk                int64
		isWrittenOnce           bool
	}{
		"as expected":          {keptBytes: 18_000, droppedBytes: 18_000, freeDisk: 1 << 30, isWrittenOnce: true},
		"less than expected":   {keptBytes: 60_000, droppedBytes: 10, freeDisk: 1 << 30},
		"with room for a part": {keptBytes: 18_000, droppedBytes: 18_000, freeDisk: 50_000},
	} {
		t.Run(name, func(t *testing.T) {
			l := newKeyedLog(t, Options{SegmentBytes: segmentBytes})
			for _, key := range "abcd" {
				for _, size := range []int{c.droppedBytes, c.droppedBytes, c.droppedBytes, c.droppedBytes, c.keptBytes} {
					require.NoError(t, l.AppendAt(l.EndOffset(), Record{Key: []byte{byte(key)}, Value: make([]byte, size)}))
				}
				require.NoError(t, l.Roll())
			}
			l.disk.SetCapacity(l.disk.Usage().Bytes + c.freeDisk)
			result, err := l.Compact(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, 4*segments, result.RemovedRecords)
			require.Len(t, readAll(t, l.Partition), segments)
			for _, s := range l.Segments() {
				require.LessOrEqual(t, s.Bytes, int64(segmentBytes))
			}
			if c.isWrittenOnce {
				require.Equal(t, segments, result.RewrittenSegments)
				require.Len(t, l.Segments(), 2)
			}
		})
	}
}

func TestAMergedSegmentHasRoomForTheBatchThatEndsIt(t *testing.T) {
	const segmentBytes = 1000
	for size := 380; size < 440; size += 10 {
		l := newKeyedLog(t, Options{SegmentBytes: segmentBytes})
		for _, key := range "ab" {
			require.NoError(t, l.AppendAt(l.EndOffset(), Record{Key: []byte{byte(key)}, Value: make([]byte, size)}))
			l.add("zzz")
			require.NoError(t, l.Roll())
		}
		require.NoError(t, l.AppendAt(l.EndOffset(), Record{Key: []byte("z"), Value: make([]byte, 800)}))
		_, err := l.Compact(t.Context())
		require.NoError(t, err)
		require.Len(t, readAll(t, l.Partition), 3)
		for _, s := range l.Segments() {
			require.LessOrEqual(t, s.Bytes, int64(segmentBytes), "with values of %d bytes", size)
		}
	}
}

func TestAMergeThatLeavesNoRoomForTheManifestIsGivenUp(t *testing.T) {
	for free := int64(40_000); free < 60_000; free += 4096 {
		store := newStore(t)
		l := newKeyedLog(t, Options{SegmentBytes: 100_000, Tier: store}, "min.cleanable.dirty.ratio", "1")
		for _, key := range "abcd" {
			for range 5 {
				require.NoError(t, l.AppendAt(l.EndOffset(), Record{Key: []byte{byte(key)}, Value: make([]byte, 12_000)}))
			}
			require.NoError(t, l.Roll())
		}
		runRetention(t, l.Partition)
		l.disk.SetCapacity(l.disk.Usage().Bytes + free)
		_, err := l.Compact(t.Context())
		require.NoError(t, err, "with %d bytes free", free)
		require.Len(t, readAll(t, l.Partition), 4)
		require.Len(t, store.segments(t), l.Stats().ColdSegments)
	}
}

func TestRetainCompactsByRatioAndByLag(t *testing.T) {
	l := newKeyedLog(t, Options{}, "retention.ms", "1")
	l.add("abcdefgha")
	l.retainAfter(time.Hour, "abcdefgha") // nothing is dropped by age, and the active segment supersedes nothing
	l.add("bcda")
	l.retainAfter(0, "abcdefghabcda") // a third is dirty
	require.NoError(t, l.Alter(map[string]string{"min.cleanable.dirty.ratio": "0.3"}))
	l.retainAfter(0, "....efghabcda")

	require.NoError(t, l.Alter(map[string]string{"min.cleanable.dirty.ratio": "1", "max.compaction.lag.ms": "1h"}))
	l.retainAfter(time.Hour, "....efghabcda")
	l.retainAfter(time.Millisecond, "....efgh.bcda")
}

func TestYoungSegmentsAreLeft(t *testing.T) {
	l := newKeyedLog(t, Options{}, "min.compaction.lag.ms", "1h")
	l.add("aaaa")
	l.clock.Add(time.Hour)
	l.add("aaaa")
	require.EqualValues(t, 4, l.compact("...aaaaa").CleanOffset)
	l.retainAfter(time.Hour, ".......a")
}

func TestCompactAloneAsksNoPolicy(t *testing.T) {
	l := newKeyedLog(t, Options{Retention: retention.MaxBytes(0)})
	l.add("abcde")
	l.retainAfter(0, "abcde")
	require.NoError(t, l.Alter(map[string]string{"cleanup.policy": "delete,compact"}))
	l.retainAfter(0, "....e")
}

func TestMergingDoesNotKeepOldRecordsFromExpiring(t *testing.T) {
	for _, l := range []*keyedLog{
		newKeyedLog(t, Options{SegmentBytes: 1 << 20}, "cleanup.policy", "compact,delete", "retention.ms", "2d"),
		newKeyedLog(t, Options{SegmentBytes: 1 << 20, Retention: retention.MaxAge(2 * day)},
			"cleanup.policy", "compact,delete", "retention.ms", "-1", "segment.ms", "2d"),
	} {
		l.add("a")
		for range 5 {
			l.clock.Add(day)
			l.add("b")
			_, err := l.Compact(t.Context())
			require.NoError(t, err)
			runRetention(t, l.Partition)
		}
		l.requireLetters(".....b")
	}
}

func TestATombstoneGoesFromAQuietLog(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abA")
	l.clock.Add(100 * day) // its time runs from the compaction, and not from the append
	l.compact(".bA")
	l.restart()
	require.Empty(t, changesDuring(l.disk, func() { l.retainAfter(day-time.Millisecond, ".bA") }))
	remove(t, filepath.Join(l.dir, "seglog.compaction"))
	l.restart()
	l.retainAfter(0, ".bA") // the horizon is in the batch, and does not move
	l.retainAfter(time.Millisecond, ".b.")
	l.add("c")
	l.requireLetters(".b.c")
}

func TestATombstoneWaitsForEveryCursor(t *testing.T) {
	l := newKeyedLog(t, Options{}, "delete.retention.ms", "0")
	l.add("abAB")
	require.NoError(t, errors.Join(l.CommitCursor("slow", 2), l.CommitCursor("fast", 4)))
	l.compact("..AB")
	require.Empty(t, changesDuring(l.disk, func() { l.retainAfter(day, "..AB") }))
	require.NoError(t, l.CommitCursor("slow", 3))
	l.retainAfter(0, "...B")
	require.NoError(t, l.DeleteCursor("slow"))
	l.retainAfter(0, "....")
}

func TestADamagedSegmentIsLeftAndHoldsLaterTombstones(t *testing.T) {
	l := newKeyedLog(t, Options{}, "delete.retention.ms", "0")
	l.add("xxxxabcdyyyyA")
	path := file(l.dir, 4, ".log")
	l.disk.Rot(path, 300, 1)
	for range 2 {
		_, err := l.Compact(t.Context())
		require.ErrorIs(t, err, partition.ErrCorrupt)
		require.ErrorContains(t, err, filepath.Base(path))
		l.restart()
		require.Contains(t, l.Stats().CompactionError, filepath.Base(path))
	}
	l.disk.Rot(path, 300, 1) // as if a good copy were put back
	l.restart()
	l.requireLetters("...xabcd...yA")
	l.compact("...x.bcd...y.")
	require.Empty(t, l.Stats().CompactionError)
}

func TestCompactionOnAFullDiskFailsCleanly(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("aaaa")
	require.NoError(t, l.Roll())
	l.disk.SetCapacity(l.disk.Usage().Bytes)
	_, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrFull)
	require.ErrorContains(t, err, "needs up to 16640 bytes")
	require.Contains(t, l.Stats().CompactionError, "no room")
	l.requireLetters("aaaa")
	require.Empty(t, names(t, l.dir, vfs.TempSuffix))
	l.disk.SetCapacity(1 << 30)
	l.retainAfter(0, "...a")
}

func TestACompactedLogStaysWithinItsBudget(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.Properties = map[string]string{"cleanup.policy": "compact"}
		p, _ := budgeted(t, opts)
		const writers, keys, rounds = 4, 100, 12
		var group sync.WaitGroup
		for w := range writers {
			group.Go(func() {
				for i := range keys * rounds {
					record := Record{Key: fmt.Append(nil, w, i%keys), Value: fmt.Appendf(nil, "%1000d", i/keys)}
					_, err := p.AppendAsync(t.Context(), record).Wait(t.Context())
					assert.NoError(t, err)
				}
			})
		}
		group.Wait()
		newest := map[string]string{}
		for _, r := range readAll(t, p) {
			newest[string(r.Key)] = strings.TrimSpace(string(r.Value))
		}
		require.Equal(t, slices.Repeat([]string{fmt.Sprint(rounds - 1)}, writers*keys), slices.Collect(maps.Values(newest)))

		var err error
		for i := 0; err == nil; i++ {
			_, err = p.Append(Record{Key: fmt.Append(nil, "new", i), Value: make([]byte, 10_000)})
		}
		require.ErrorIs(t, err, partition.ErrFull)
		require.ErrorContains(t, err, "compaction frees no more")
		removed, err := p.Erase(t.Context(), func(r Record) bool { return bytes.HasPrefix(r.Key, []byte("new")) })
		require.NoError(t, err, "the budget keeps room for a rewrite")
		require.Greater(t, removed, int64(15))
	})
}

func TestCompactionInBothTiers(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "local.retention.bytes", "600", "delete.retention.ms", "0", "min.cleanable.dirty.ratio", "1")
	l.add("abcdaefgahijAkklm")
	runRetention(t, l.Partition)
	require.Equal(t, "cccbl", tiers(l.Partition))
	watcher := open(t, l.dir, Options{ReadOnly: true, Tier: store})

	store.on(func(_ context.Context, op, _ string) error { return map[string]error{"delete": errOutage}[op] })
	_, err := l.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	l.requireLetters(".bcd.efg.hijA.klm") // the tombstone stays while an object has an older value

	store.on(nil)
	const want = ".bcd.efg.hij..klm"
	l.compact(want)
	require.Equal(t, want, lettersOf(t, watcher))
	require.Len(t, store.segments(t), l.Stats().ColdSegments)
	restored := sim.New().Use(t).Path("restored")
	_, err = partition.Restore(t.Context(), store, "log-0", restored)
	require.NoError(t, err)
	require.Equal(t, want, lettersOf(t, open(t, restored, l.opts)))

	l.opts.Tier = nil
	l.restart()
	_, err = l.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
}

func TestNothingIsDroppedForARecordThatTheStoreLacks(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "min.cleanable.dirty.ratio", "0")
	l.add("abcda")
	l.retainAfter(0, "abcda")
	l.add("bcde")
	store.on(storeDown)
	_, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	l.requireLetters("abcdabcde")
	store.on(nil)
	l.retainAfter(0, "....abcde")
}

func TestCompactionFollowsKafkasTransactions(t *testing.T) {
	dir := sim.New().Use(t).Path("orders-0")
	require.NoError(t, vfs.At(dir).MakeDir())
	keyed := func(offset int64, key string, producer uint64) log.Batch {
		return withAttributes(encode(t, offset, Record{Key: []byte(key), Value: value(offset)}), 0x10, producer)
	}
	replace(t, file(dir, 0, ".log"), slices.Concat(
		keyed(0, "a", 1), keyed(1, "b", 1), marker(t, 2, 1, commit), keyed(3, "a", 2), keyed(4, "b", 1),
		marker(t, 5, 2, abort), marker(t, 6, 1, commit), keyed(7, "a", 3))) // the third producer never ends
	p := open(t, dir, Options{Properties: map[string]string{"cleanup.policy": "compact"}})
	result, err := p.Compact(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1, result.RemovedRecords)
	require.Equal(t, "a...b...", lettersOf(t, p))
	require.NotContains(t, string(contents(t, file(dir, 0, ".log"))), string(value(3)))
}

func TestAReaderMissesNoKeyThatIsCompactedUnderIt(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abcdefgh")
	for _, p := range []*partition.Partition{l.Partition, open(t, l.dir, Options{ReadOnly: true})} {
		for _, truncated := range []int64{0, 1} {
			seen := map[string]bool{}
			for r, err := range p.Records(t.Context(), partition.Earliest) {
				require.NoError(t, err)
				if len(seen) == 0 {
					l.add("gh" + strings.Repeat("z", int(truncated)))
					_, err := l.Compact(t.Context())
					require.NoError(t, errors.Join(err, l.TruncateFrom(l.EndOffset()-truncated)))
				}
				seen[string(r.Key)] = true
			}
			require.Len(t, seen, 8)
		}
	}
}

func TestATruncationAloneTakesNoReaderPastItsEnd(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("aab")
	l.compact(".ab")
	for r, err := range l.Records(t.Context(), partition.Earliest) {
		require.NoError(t, err)
		require.Less(t, r.Offset, int64(3))
		l.add("cd")
		require.NoError(t, l.TruncateFrom(l.EndOffset()-1))
	}
}

func TestABackupStartsAgainOnWindows(t *testing.T) {
	t.Setenv("SEGLOG_SIMULATED_DISK", string(sim.Windows))
	TestABackupStartsAgainAfterARewrite(t)
}

func TestABackupStartsAgainAfterARewrite(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abcdefgh")
	var once sync.Once
	l.disk.SetHook(func(op sim.Op) error {
		if op.Changes() && op.Path == file("copy", 0, ".seal") {
			once.Do(func() {
				l.add("ef")
				l.compact("abcd..ghef")
			})
		}
		return nil
	})
	require.NoError(t, l.Backup(t.Context(), l.disk.Path("copy")))
	require.Equal(t, "abcd..ghef", lettersOf(t, open(t, l.disk.Path("copy"), l.opts)))
}

// TestEverythingGoesOnDuringCompaction has no fake clock and uses real files, for the race detector.
func TestEverythingGoesOnDuringCompaction(t *testing.T) {
	t.Parallel()
	const keys = 20
	root := t.TempDir()
	dir := filepath.Join(root, "log")
	p := open(t, dir, Options{SegmentBytes: 2000, SyncInterval: time.Hour, Properties: map[string]string{"cleanup.policy": "compact"}})
	appendRound := func() {
		for range keys {
			end := p.EndOffset()
			require.NoError(t, p.AppendAt(end, Record{Key: fmt.Append(nil, end%keys), Value: value(end)}))
		}
	}
	appendRound()
	hasEveryKey := func(p *partition.Partition) error {
		records, err := collect(p, partition.Earliest)
		seen, last := map[string]bool{}, int64(-1)
		for _, r := range records {
			if r.Offset <= last || !bytes.Equal(r.Value, value(r.Offset)) {
				return fmt.Errorf("after offset %d comes %d, with %q", last, r.Offset, r.Value)
			}
			seen[string(r.Key)], last = true, r.Offset
		}
		if err == nil && len(seen) != keys {
			return fmt.Errorf("%d keys were read", len(seen))
		}
		return err
	}
	watcher, backups := open(t, dir, Options{ReadOnly: true}), 0
	var done atomic.Bool
	var group sync.WaitGroup
	for _, check := range []func() error{
		func() error { return hasEveryKey(p) },
		func() error { return hasEveryKey(watcher) },
		func() error {
			_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
			return err
		},
		func() error {
			backups++
			path := filepath.Join(root, fmt.Sprint("backup-", backups))
			if err := p.Backup(t.Context(), path); err != nil {
				return err
			}
			copied, err := partition.Open(path, Options{ReadOnly: true})
			if err != nil {
				return err
			}
			return errors.Join(hasEveryKey(copied), copied.Close())
		},
	} {
		group.Go(func() {
			for !done.Load() && !t.Failed() {
				assert.NoError(t, check())
			}
		})
	}
	defer group.Wait()
	defer done.Store(true)
	for range sweep.Size(8, 100) {
		appendRound()
		_, err := p.Compact(t.Context())
		require.NoError(t, err)
	}
}

func TestEveryByteOfACompactedLogFlipped(t *testing.T) {
	t.Parallel()
	l := newKeyedLog(t, Options{})
	l.add("abxxcxDxefgx")
	require.NoError(t, l.AppendAt(12, Record{Key: []byte("h"), Value: value(12)}, Record{Key: []byte("x"), Value: value(13)}))
	l.add("x")
	l.compact("ab..c.D.efg.h.x")
	m := &model{records: readAll(t, l.Partition), end: 15, batchEnds: []int64{15}}
	require.NoError(t, l.Close())

	for name, data := range readFiles(t, l.dir) {
		for at := 0; at < min(len(data), 600); at += sweep.Size(13, 1) {
			disk := l.disk.Kill()
			unmount, dir, opts := disk.Mount(), disk.Path("log-0"), l.opts
			disk.Rot(filepath.Join(dir, name), int64(at), 1<<(at%8))
			_, verifyErr := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
			if name == "seglog.compaction" {
				require.ErrorIs(t, verifyErr, partition.ErrCorrupt, "byte %d", at)
			}
			// A compaction must neither spread the damage nor hide it.
			p := open(t, dir, opts)
			_, err := p.Compact(t.Context())
			require.True(t, err == nil || errors.Is(err, partition.ErrCorrupt), "byte %d of %s: %v", at, name, err)
			require.NoError(t, p.Close())
			if err := m.checkAllReads(dir, opts); err != nil {
				require.NoError(t, expect(err, partition.ErrCorrupt), "byte %d of %s", at, name)
				require.True(t, strings.HasSuffix(name, ".log"), "byte %d of %s: %v", at, name, err)
				require.ErrorIs(t, verifyErr, partition.ErrCorrupt, "byte %d of %s", at, name)
			}
			unmount()
		}
	}
}

func TestRepairRemovesAMergedSegmentThatCameBack(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("xxxaxxxbxxxc")
	require.NoError(t, l.Roll())
	before := readFiles(t, l.dir)
	l.compact("...a...b..xc")
	require.NoError(t, l.Close())
	for name, data := range before { // as a copy that deletes nothing would leave them
		if exists, _ := vfs.At(filepath.Join(l.dir, name)).Exists(); !exists {
			replace(t, filepath.Join(l.dir, name), []byte(data))
		}
	}
	_, err := partition.Open(l.dir, l.opts)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{})
	require.NoError(t, err)
	require.Empty(t, slices.Concat(report.Lost(), report.Unknown()))
	require.Equal(t, "...a...b..xc", lettersOf(t, open(t, l.dir, l.opts)))
}

func TestCompactionOfASegmentThatKafkaLeftFarFromTheNext(t *testing.T) {
	const far = 1 << 33
	dir := sim.New().Use(t).Path("orders-0")
	require.NoError(t, vfs.At(dir).MakeDir())
	keyed := func(offset int64, key string) log.Batch {
		return encode(t, offset, Record{Key: []byte(key), Value: value(offset)})
	}
	replace(t, file(dir, 0, ".log"), slices.Concat(keyed(0, "a"), keyed(1, "b")))
	replace(t, file(dir, far, ".log"), keyed(far, "a"))
	opts := Options{Properties: map[string]string{"cleanup.policy": "compact"}}
	p := open(t, dir, opts)
	_, err := p.Compact(t.Context())
	require.NoError(t, err)
	requireOffsets(t, p, 1, far)
	removed, err := p.Erase(t.Context(), keyIs("b"))
	require.NoError(t, err)
	require.EqualValues(t, 1, removed)
	requireOffsets(t, reopen(t, p, dir, opts), far)
	_, err = partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)
}

func TestASegmentTooLargeForTheBudgetsRoomDoesNotStopCompaction(t *testing.T) {
	records := make([]Record, 30)
	for i := range records {
		records[i] = Record{Key: fmt.Append(nil, i), Value: make([]byte, budget/100)}
	}
	for _, firstPolicy := range []string{"compact", "delete"} {
		p, _ := budgeted(t, Options{Properties: map[string]string{"cleanup.policy": firstPolicy}})
		_, err := p.Append(records...)
		require.NoError(t, err)
		for i := 0; i < 100 && err == nil; i++ {
			_, err = p.Append(records[0])
		}
		require.Equal(t, firstPolicy == "delete", err != nil, err)
		require.NoError(t, p.Alter(map[string]string{"cleanup.policy": "compact"}))
		_, err = p.Compact(t.Context())
		require.NoError(t, err)
		require.Len(t, readAll(t, p), len(records))
	}
}

func TestATombstonesTimeDoesNotRunWhileTheBudgetKeepsItsOldValue(t *testing.T) {
	l := newKeyedLog(t, Options{DiskBudget: budget})
	_, err := l.Append(Record{Key: []byte("a"), Value: value(0)}, Record{Key: []byte("b"), Value: make([]byte, budget*6/10)})
	require.NoError(t, err)
	l.add("A")
	_, err = l.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrFull)
	l.clock.Add(day)
	require.NoError(t, l.Alter(map[string]string{"disk.budget.bytes": "-1"}))
	_, err = l.Compact(t.Context())
	require.NoError(t, err)
	records := readAll(t, l.Partition)
	require.Len(t, records, 2)
	require.Nil(t, records[1].Value)
}

func TestASupersededTombstoneStaysBehindADamagedSegment(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("abcdAa")
	path := file(l.dir, 0, ".log")
	l.disk.Rot(path, 300, 1)
	_, err := l.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.NoError(t, l.TruncateFrom(5))
	l.disk.Rot(path, 300, 1) // as if a good copy were put back
	l.restart()
	l.compact(".bcdA")
}

func TestCompactionOfOffsetsThatSpanSeveralRounds(t *testing.T) {
	dir := sim.New().Use(t).Path("orders-0")
	require.NoError(t, vfs.At(dir).MakeDir())
	record := func(key string, offset int64) Record { return Record{Key: []byte(key), Value: value(offset)} }
	const roundEnd, far = 1 << 28, 1 << 50
	replace(t, file(dir, 0, ".log"), slices.Concat(
		encode(t, 0, record("a", 0), record("b", 1), record("c", 2)),
		encode(t, roundEnd-1, record("a", roundEnd-1), record("a", roundEnd))))
	replace(t, file(dir, far, ".log"), encode(t, far, record("b", far)))
	p := open(t, dir, Options{Properties: map[string]string{"cleanup.policy": "compact"}})
	_, err := p.Compact(t.Context())
	require.NoError(t, err)
	requireOffsets(t, p, 2, roundEnd, far)
}

func TestALogAtItsBudgetCanStillDeleteKeys(t *testing.T) {
	for _, size := range []int{100, 20_000} {
		p, _ := budgeted(t, Options{KeyIndex: true, Properties: map[string]string{"cleanup.policy": "compact"}})
		keys := 0
		for refusals := 0; refusals < 3; keys++ {
			if _, err := p.Append(Record{Key: fmt.Append(nil, keys), Value: make([]byte, size)}); err != nil {
				require.ErrorIs(t, err, partition.ErrFull)
				refusals++
			}
		}
		for key := range min(keys, 150) {
			_, err := p.Append(Record{Key: fmt.Append(nil, key)})
			require.NoError(t, err, "key %d", key)
		}
	}
}

func TestOpenRemovesATornCompactionState(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("aa")
	l.compact(".a")
	flip(t, filepath.Join(l.dir, "seglog.compaction"), 30)
	l.restart()
	_, err := partition.Verify(t.Context(), l.dir, partition.VerifyOptions{})
	require.NoError(t, err)
}

func TestNoEvictedLogComesBackBesideItsRewrittenObject(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "local.retention.bytes", "0")
	l.add("xabxd")
	var cuts []*sim.Disk
	l.disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.SyncDir {
			cuts = append(cuts, l.disk.Kill())
		}
		return nil
	})
	runRetention(t, l.Partition) // evicts, and then compacts
	l.disk.SetHook(nil)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 20 * len(cuts) {
		disk := cuts[i%len(cuts)].Crash(random).Use(t)
		require.NoError(t, open(t, disk.Path("log-0"), l.opts).Close())
	}
}

// A segment that is shorter than index.interval.bytes has an empty offset index. Its copy has an
// entry there for the gap, and so takes a block more.
func TestBudgetKeepsRoomForSmallSegmentsThatGrowWhenCompacted(t *testing.T) {
	p := open(t, sim.New().Use(t).Path("log"), Options{
		SegmentBytes: 4000, DiskBudget: 300 << 10, Properties: map[string]string{"cleanup.policy": "compact"},
	})
	putKeys(t, p, numberedKeys(3000, 6)...)
	last, err := p.Last(t.Context(), []byte("key0"))
	require.NoError(t, err)
	require.Equal(t, int64(2994), last.Offset)
}

package partition_test

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func withIndex(opts Options) Options {
	opts.KeyIndex = true
	return opts
}

// putKeys appends a record for each key, each in a batch of its own.
func putKeys(t testing.TB, p *partition.Partition, keys ...string) {
	t.Helper()
	for _, key := range keys {
		_, err := p.Append(Record{Key: []byte(key), Value: value(p.EndOffset())})
		require.NoError(t, err)
	}
}

// numberedKeys returns n keys, of which the given number differ.
func numberedKeys(n, different int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint("key", i%different))
	}
	return keys
}

func offsetsOf(p *partition.Partition, key string, from int64) (offsets []int64, err error) {
	for r, err := range p.RecordsOf(context.Background(), []byte(key), from) {
		if err != nil {
			return offsets, err
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets, nil
}

// requireKey checks both look-ups of a key against the offsets of its records.
func requireKey(t testing.TB, p *partition.Partition, key string, want ...int64) {
	t.Helper()
	offsets, err := offsetsOf(p, key, partition.Earliest)
	require.NoError(t, err)
	require.Equal(t, want, offsets, "the records of %q", key)
	last, err := p.Last(context.Background(), []byte(key))
	if len(want) == 0 {
		require.ErrorIs(t, err, partition.ErrNotFound)
		return
	}
	require.NoError(t, err)
	require.Equal(t, []any{want[len(want)-1], key}, []any{last.Offset, string(last.Key)})
}

// requireKeysMatchLog checks the look-ups of every key in the log, of those in also, and of an absent one.
func requireKeysMatchLog(t testing.TB, p *partition.Partition, also ...string) {
	t.Helper()
	want := map[string][]int64{"absent": nil}
	for _, key := range also {
		want[key] = nil
	}
	for _, r := range readAll(t, p) {
		if r.Key != nil {
			want[string(r.Key)] = append(want[string(r.Key)], r.Offset)
		}
	}
	for key, offsets := range want {
		requireKey(t, p, key, offsets...)
	}
}

func withAndWithoutIndex(t *testing.T, test func(t *testing.T, opts Options)) {
	t.Run("indexed", func(t *testing.T) { test(t, Options{KeyIndex: true}) })
	t.Run("scanned", func(t *testing.T) { test(t, Options{}) })
}

func TestLookUpsCompareTheBytesOfKeys(t *testing.T) {
	const ( // these have one MD5
		first  = "TEXTCOLLBYfGiJUETHQ4hAcKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
		second = "TEXTCOLLBYfGiJUETHQ4hEcKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
	)
	withAndWithoutIndex(t, func(t *testing.T, opts Options) {
		dir := sim.New().Use(t).Path("log")
		p := open(t, dir, opts)
		putKeys(t, p, first, second, "", "a", "a\x00")
		_, err := p.Append(Record{Value: []byte("no key")}, Record{Key: []byte("a")})
		require.NoError(t, err)
		for range 2 {
			requireKey(t, p, first, 0)
			requireKey(t, p, second, 1)
			requireKey(t, p, "", 2)
			requireKey(t, p, "a", 3, 6)
			requireKey(t, p, "b")
			p = reopen(t, p, dir, opts)
		}
		tombstone, err := p.Last(t.Context(), []byte("a"))
		require.NoError(t, err)
		require.Nil(t, tombstone.Value)

		_, err = p.Last(t.Context(), nil)
		require.ErrorIs(t, err, fs.ErrInvalid)
		for _, err = range p.RecordsOf(t.Context(), nil, 0) {
			require.ErrorIs(t, err, fs.ErrInvalid)
		}
		require.NoError(t, p.Close())
		_, err = p.Last(t.Context(), []byte("a"))
		require.ErrorIs(t, err, partition.ErrClosed)
	})
}

func TestRecordsOfStartsAndEndsAsRecordsDoes(t *testing.T) {
	withAndWithoutIndex(t, func(t *testing.T, opts Options) {
		p := open(t, sim.New().Use(t).Path("log"), opts)
		putKeys(t, p, "a", "a", "b", "a", "a", "b")
		require.NoError(t, p.DeleteBefore(1))
		for from, want := range map[int64][]int64{partition.Earliest: {1, 3, 4}, 2: {3, 4}, 5: nil, 6: nil, partition.Latest: nil} {
			offsets, err := offsetsOf(p, "a", from)
			require.NoError(t, err)
			require.Equal(t, want, offsets, "from %d", from)
		}
		for _, from := range []int64{-1, 0, 7} {
			_, err := offsetsOf(p, "a", from)
			require.ErrorIs(t, err, partition.ErrOutOfRange, "from %d", from)
		}

		// during calls change once the record at offset 3 has been yielded.
		during := func(change func()) (offsets []int64, err error) {
			for r, err := range p.RecordsOf(t.Context(), []byte("a"), 3) {
				if err != nil {
					return offsets, err
				}
				if offsets = append(offsets, r.Offset); r.Offset == 3 {
					change()
				}
			}
			return offsets, nil
		}
		offsets, err := during(func() { putKeys(t, p, "a") })
		require.NoError(t, err)
		require.Equal(t, []int64{3, 4}, offsets)
		offsets, err = during(func() {
			require.NoError(t, p.TruncateFrom(4))
			putKeys(t, p, "a")
		})
		require.NoError(t, err)
		require.Equal(t, []int64{3}, offsets)
		_, err = during(func() { require.NoError(t, p.TruncateFrom(3)) })
		require.ErrorIs(t, err, partition.ErrTruncated)
	})
}

func TestKeyIndexFollowsEveryChange(t *testing.T) {
	changes := map[string]func(*testing.T, *partition.Partition) error{
		"truncation": func(_ *testing.T, p *partition.Partition) error { return p.TruncateFrom(13) },
		"reset down": func(_ *testing.T, p *partition.Partition) error { return p.ResetTo(3) },
		"reset up":   func(_ *testing.T, p *partition.Partition) error { return p.ResetTo(1 << 40) },
		"deletion":   func(_ *testing.T, p *partition.Partition) error { return p.DeleteBefore(27) },
		"retention": func(t *testing.T, p *partition.Partition) error {
			require.NoError(t, p.Alter(map[string]string{"retention.bytes": "1"}))
			return retainCall(p)()
		},
		"many truncations": func(t *testing.T, p *partition.Partition) error {
			for i := range int64(12) {
				require.NoError(t, p.TruncateFrom(10+i))
				putKeys(t, p, "key1", "key2")
			}
			return nil
		},
		"off and on": func(t *testing.T, p *partition.Partition) error {
			require.NoError(t, p.Alter(map[string]string{"key.index": "false"}))
			require.NoError(t, p.TruncateFrom(20))
			putKeys(t, p, "key1", "while off")
			return p.Alter(nil, "key.index")
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, opts Options) {
				opts.KeyIndex, opts.SegmentBytes = true, 1000
				dir, keys := sim.New().Use(t).Path("log"), numberedKeys(30, 7)
				p := open(t, dir, opts)
				putKeys(t, p, keys...)
				p = reopen(t, p, dir, opts)
				reader := open(t, dir, Options{ReadOnly: true})
				putKeys(t, p, "key3", "late")
				check := func() {
					requireKeysMatchLog(t, p, append(keys, "late")...)
					requireKeysMatchLog(t, reader, append(keys, "late")...)
				}
				check()
				require.NoError(t, change(t, p))
				check()
				putKeys(t, p, numberedKeys(30, 4)...)
				check()
				p = reopen(t, p, dir, opts)
				check()
			})
		})
	}
}

func TestKeyIndexThatIsOffHasNoFile(t *testing.T) {
	dir := sim.New().Use(t).Path("log")
	p := open(t, dir, Options{KeyIndex: true})
	putKeys(t, p, "a")
	p = reopen(t, p, dir, Options{KeyIndex: true})
	require.Len(t, names(t, dir, ".keys"), 1)
	require.NoError(t, p.Alter(map[string]string{"key.index": "false"}))
	require.Empty(t, names(t, dir, ".keys"))

	require.NoError(t, p.Alter(nil, "key.index"))
	require.NoError(t, p.Close())
	require.Len(t, names(t, dir, ".keys"), 1)
	p = open(t, dir, Options{})
	require.Empty(t, names(t, dir, ".keys"))
	requireKey(t, p, "a", 0)
}

func TestKeyIndexIsTurnedOnBesideFilesThatCouldNotBeRemoved(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, indexedLog(t, disk.Path("log"), numberedKeys(4, 2)), Options{KeyIndex: true})
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Remove {
			return fs.ErrPermission
		}
		return nil
	})
	require.NoError(t, p.Alter(map[string]string{"key.index": "false"}))
	require.NoError(t, p.Alter(map[string]string{"key.index": "true"}))
	requireKey(t, p, "key1", 1, 3)
}

func TestAbsentKeyCostsNoRequest(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		store := newStore(t)
		dir := store.disk.Path("log")
		opts.KeyIndex, opts.Tier, opts.SegmentBytes = true, store, 1000
		opts.Properties = map[string]string{"local.retention.bytes": "0"}
		p := open(t, dir, opts)
		putKeys(t, p, numberedKeys(50, 50)...)
		require.NoError(t, p.Roll())
		require.Positive(t, runRetention(t, p).Evicted)

		var requests atomic.Int64
		store.on(func(context.Context, string, string) error { requests.Add(1); return nil })
		reader := open(t, dir, Options{ReadOnly: true, Tier: store})
		requireKey(t, reader, "absent")
		for i := range 2 {
			requireKey(t, p, "absent")
			_, _, err := p.AppendIf(t.Context(), partition.Condition{Keys: [][]byte{[]byte("absent")}, Token: fmt.Sprint(i)}, Record{})
			require.NoError(t, err)
			p = reopen(t, p, dir, opts)
		}
		require.Zero(t, requests.Load())
		requireKey(t, p, "key7", 7)
		requireKey(t, reader, "key7", 7)

		store.on(storeDown)
		_, err := p.Last(t.Context(), []byte("key49"))
		require.ErrorIs(t, err, partition.ErrUnavailable)
	})
}

func TestSegmentSealedDuringARetentionRunIsIndexedBeforeItsEviction(t *testing.T) {
	store := newStore(t)
	p := open(t, store.disk.Path("log"), Options{KeyIndex: true, Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
	appendAndRoll := func() {
		putKeys(t, p, "a")
		require.NoError(t, p.Roll())
	}
	appendAndRoll()
	atFirstRequest := sync.OnceFunc(appendAndRoll)
	store.on(func(context.Context, string, string) error { atFirstRequest(); return nil })
	require.Positive(t, runRetention(t, p).Evicted)
	store.on(storeDown)
	requireKey(t, p, "absent")
}

func TestKeyIndexThatWaitsForTheStoreHindersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := mostlyCold(t)
		l.store.on(storeHangs)
		require.NoError(t, l.Alter(map[string]string{"key.index": "true"}))
		synctest.Wait()
		began := time.Now()
		putKeys(t, l.Partition, "a")
		requireAppendIf(t, l.Partition, since(101, "a"), 101, false)
		last, err := l.Last(t.Context(), []byte("a"))
		require.NoError(t, err)
		require.Equal(t, int64(101), last.Offset)
		require.NoError(t, l.Close())
		require.Zero(t, time.Since(began))

		l.store.on(nil)
		p := open(t, l.dir, l.opts)
		synctest.Wait()
		before := l.store.requests.Load()
		requireKey(t, p, "absent")
		require.Equal(t, before, l.store.requests.Load())
	})
}

func TestRestoredLogIsIndexedAgain(t *testing.T) {
	store := newStore(t)
	opts := Options{KeyIndex: true, Tier: store, SegmentBytes: 1000}
	p := open(t, store.disk.Path("log"), opts)
	_, _, err := p.AppendIf(t.Context(), partition.Condition{Token: "first"}, Record{})
	require.NoError(t, err)
	putKeys(t, p, numberedKeys(40, 9)...)
	require.NoError(t, p.Roll())
	runRetention(t, p)
	require.NoError(t, p.Backup(t.Context(), store.disk.Path("backup")))
	_, err = partition.Restore(t.Context(), store, "log", store.disk.Path("restored"))
	require.NoError(t, err)

	for _, name := range []string{"backup", "restored"} {
		copied := open(t, store.disk.Path(name), opts)
		requireKeysMatchLog(t, copied, "key8")
		first, duplicate, err := copied.AppendIf(t.Context(), partition.Condition{Token: "first"}, Record{})
		require.NoError(t, err)
		require.Equal(t, []any{int64(0), true}, []any{first, duplicate})
	}
}

// indexedLog returns a closed log with two index files.
func indexedLog(t *testing.T, dir string, keys []string) string {
	for _, half := range [][]string{keys[:len(keys)/2], keys[len(keys)/2:]} {
		p := open(t, dir, Options{KeyIndex: true, SegmentBytes: 1000})
		putKeys(t, p, half...)
		require.NoError(t, p.Close())
	}
	require.Len(t, names(t, dir, ".keys"), 2)
	return dir
}

func TestEveryByteOfTheKeyIndexFlipped(t *testing.T) {
	original := sim.New().Use(t)
	indexedLog(t, original.Path("log"), numberedKeys(36, 3))
	for _, name := range names(t, original.Path("log"), ".keys") {
		for at := range int64(len(contents(t, original.Path("log", name)))) {
			disk := original.Kill()
			unmount := disk.Mount()
			flip(t, disk.Path("log", name), at)
			report, err := partition.Verify(t.Context(), disk.Path("log"), partition.VerifyOptions{})
			require.ErrorIs(t, err, partition.ErrCorrupt, "byte %d", at)
			require.Len(t, report.Damage, 1)
			require.Empty(t, report.Lost())
			for _, opts := range []Options{{ReadOnly: true}, {KeyIndex: true}} {
				p := open(t, disk.Path("log"), opts)
				requireKeysMatchLog(t, p)
				require.NoError(t, p.Close())
			}
			unmount()
		}
	}
}

func TestKeyIndexFilesThatAreWrong(t *testing.T) {
	opts := Options{KeyIndex: true, SegmentBytes: 1000}
	putBack := func(t *testing.T, dir, suffix string, files map[string]string) {
		remove(t, pathsIn(t, dir, suffix)...)
		for name, data := range files {
			if strings.HasSuffix(name, suffix) {
				replace(t, dir+"/"+name, []byte(data))
			}
		}
	}
	faults := map[string]func(t *testing.T, dir string){
		"deleted": func(t *testing.T, dir string) { remove(t, pathsIn(t, dir, ".keys")[0]) },
		"emptied": func(t *testing.T, dir string) { replace(t, pathsIn(t, dir, ".keys")[0], nil) },
		"shortened": func(t *testing.T, dir string) {
			path := pathsIn(t, dir, ".keys")[0]
			replace(t, path, contents(t, path)[:200])
		},
		"copied over another": func(t *testing.T, dir string) {
			paths := pathsIn(t, dir, ".keys")
			replace(t, paths[0], contents(t, paths[1]))
		},
		"of another log": func(t *testing.T, dir string) {
			putBack(t, dir, ".keys", readFiles(t, indexedLog(t, dir+"-other", numberedKeys(30, 2))))
		},
		"from before a truncation": func(t *testing.T, dir string) {
			older := readFiles(t, dir)
			p := open(t, dir, opts)
			require.NoError(t, p.TruncateFrom(5))
			putKeys(t, p, numberedKeys(30, 11)...)
			require.NoError(t, p.Close())
			putBack(t, dir, ".keys", older)
		},
		"ahead of the log": func(t *testing.T, dir string) {
			older := readFiles(t, dir)
			p := open(t, dir, opts)
			putKeys(t, p, numberedKeys(30, 2)...)
			require.NoError(t, p.Close())
			newer := readFiles(t, dir)
			putBack(t, dir, "", older)
			putBack(t, dir, ".keys", newer)
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			dir := indexedLog(t, sim.New().Use(t).Path("log"), numberedKeys(30, 7))
			fault(t, dir)
			reader := open(t, dir, Options{ReadOnly: true})
			requireKeysMatchLog(t, reader)
			p := open(t, dir, opts)
			putKeys(t, p, numberedKeys(40, 13)...)
			requireKeysMatchLog(t, p)
			requireKeysMatchLog(t, reader)
			requireKeysMatchLog(t, reopen(t, p, dir, opts))
			_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
			require.NoError(t, err)
		})
	}
}

func TestKeyIndexThatWasAheadDoesNotComeBack(t *testing.T) {
	disk, opts := sim.New().Use(t), Options{KeyIndex: true}
	dir := disk.Path("log")
	require.NoError(t, open(t, dir, opts).Close())
	older := readFiles(t, dir)
	p := open(t, dir, opts)
	putKeys(t, p, "lost")
	require.NoError(t, p.Close())
	for name, data := range older {
		replace(t, dir+"/"+name, []byte(data))
	}
	putKeys(t, open(t, dir, opts), "new")
	requireKey(t, open(t, disk.Crash(nil).Use(t).Path("log"), opts), "new", 0)
}

func pathsIn(t *testing.T, dir, suffix string) (paths []string) {
	for _, name := range names(t, dir, suffix) {
		paths = append(paths, dir+"/"+name)
	}
	return paths
}

func TestRepairAndTheKeyIndex(t *testing.T) {
	dir := indexedLog(t, sim.New().Use(t).Path("log"), numberedKeys(30, 7))
	before := open(t, dir, Options{ReadOnly: true}).ID()
	flip(t, pathsIn(t, dir, ".keys")[0], 200)
	report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)
	require.Len(t, report.Damage, 1)
	require.Len(t, names(t, dir, ".keys"), 1)
	require.Equal(t, before, open(t, dir, Options{ReadOnly: true}).ID())

	// Damage to the log hides what a key had there, but not its newer records.
	flip(t, file(dir, 0, ".log"), 80)
	remove(t, pathsIn(t, dir, ".keys")...)
	p := open(t, dir, Options{KeyIndex: true})
	last, err := p.Last(t.Context(), []byte("key0"))
	require.NoError(t, err)
	require.Equal(t, int64(28), last.Offset)
	_, err = p.Last(t.Context(), []byte("absent"))
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.NoError(t, p.Close())

	_, err = partition.Repair(t.Context(), dir, partition.RepairOptions{})
	require.NoError(t, err)
	requireKeysMatchLog(t, open(t, dir, Options{KeyIndex: true}))
}

func TestKeyIndexOnAFullDisk(t *testing.T) {
	disk := sim.New().Use(t)
	dir := indexedLog(t, disk.Path("log"), numberedKeys(30, 7))
	remove(t, pathsIn(t, dir, ".keys")...)
	disk.SetCapacity(disk.Usage().Bytes)
	p := open(t, dir, Options{KeyIndex: true})
	requireKeysMatchLog(t, p)
	require.NoError(t, p.Close())
	require.Empty(t, names(t, dir, ".tmp"))
}

func TestKeyIndexCountsAgainstTheBudget(t *testing.T) {
	const budget = 256 << 10
	disk := sim.New().Use(t)
	opts := Options{KeyIndex: true, DiskBudget: budget}
	p := open(t, disk.Path("log"), opts)
	for i := 0; ; i++ {
		var batch []Record
		for j := range 500 {
			batch = append(batch, Record{Key: fmt.Append(nil, j*i)})
		}
		_, err := p.Append(batch...)
		p = reopen(t, p, disk.Path("log"), opts)
		require.LessOrEqual(t, disk.Usage().Bytes, int64(budget))
		if err != nil {
			require.ErrorIs(t, err, partition.ErrFull)
			break
		}
	}
	require.NotEmpty(t, names(t, disk.Path("log"), ".keys"))
	requireKey(t, p, "499", 500+499)
	require.NoError(t, p.DeleteBefore(p.EndOffset()))
	require.Empty(t, names(t, disk.Path("log"), ".keys"))
}

// Eviction does not shrink the index, so only the index itself can make this room.
func TestKeyIndexShrinksToALoweredBudget(t *testing.T) {
	store := newStore(t)
	dir := store.disk.Path("log")
	p := open(t, dir, Options{KeyIndex: true, Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
	_, err := p.Append(slices.Repeat([]Record{{Key: []byte("a")}}, 20_000)...)
	require.NoError(t, err)
	require.NoError(t, p.Roll())
	require.Positive(t, runRetention(t, p).Evicted)
	require.NoError(t, p.Alter(map[string]string{"disk.budget.bytes": "300000"}))
	putKeys(t, p, "b")
	requireKey(t, p, "b", 20_000)
}

func TestAStalledReadOfTheKeyIndexHoldsUpOnlyItsReader(t *testing.T) {
	last := func(p *partition.Partition) func() error {
		return func() error {
			_, err := p.Last(context.Background(), []byte("key1"))
			return err
		}
	}
	test := func(name string, opts Options, f func(*testing.T, *trap, *partition.Partition)) {
		t.Run(name, func(t *testing.T) {
			withTrap(t, false, func(t *testing.T, tr *trap) {
				disk := sim.New().Use(t)
				dir := indexedLog(t, disk.Path("log"), numberedKeys(4, 2))
				disk.SetHook(func(op sim.Op) error {
					if op.Kind == sim.Read && strings.HasSuffix(op.Path, ".keys") {
						tr.pass()
					}
					return refuseMappings(op)
				})
				f(t, tr, open(t, dir, opts))
				synctest.Wait()
				require.Zero(t, disk.Usage().Files, "the read releases the files when it ends")
			})
		})
	}
	closeDuringLookUp := func(t *testing.T, tr *trap, p *partition.Partition) {
		require.NoError(t, last(p)())
		stalled := tr.spring(t, last(p))
		requireCloseWakes(t, p)
		tr.released <- struct{}{}
		require.ErrorIs(t, <-stalled, partition.ErrClosed)
	}
	test("closing a writer", Options{KeyIndex: true}, closeDuringLookUp)
	test("closing a reader", Options{ReadOnly: true}, closeDuringLookUp)
	test("closing a reader that loads the index", Options{ReadOnly: true}, func(t *testing.T, tr *trap, p *partition.Partition) {
		stalled := tr.spring(t, last(p))
		requireCloseWakes(t, p, last(p))
		tr.released <- struct{}{}
		require.ErrorIs(t, <-stalled, partition.ErrClosed)
	})
	test("removing the file", Options{KeyIndex: true}, func(t *testing.T, tr *trap, p *partition.Partition) {
		stalled := tr.spring(t, last(p))
		require.NoError(t, p.DeleteBefore(4))
		putKeys(t, p, "key1")
		requireKey(t, p, "key1", 4)
		tr.released <- struct{}{}
		require.NoError(t, <-stalled)
		require.NoError(t, p.Close())
	})
}

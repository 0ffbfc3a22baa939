package keyindex

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

func setFor[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// testLog is an indexed log whose runs and table are small. It needs a synctest bubble.
type testLog struct {
	*Index
	t    *testing.T
	disk *sim.Disk
	keys []string // by offset
}

func openLog(t *testing.T, disk *sim.Disk, syncInterval time.Duration) *testLog {
	opts := engine.Options{
		Dir: &segment.Dir{Path: disk.Path("log")}, SyncInterval: syncInterval, Logger: logqueue.New(nil),
		Settings: &meta.Settings{Given: settings.Level{settings.KeyIndex: 1, settings.SegmentBytes: 8 << 10}},
	}
	lock, err := engine.Lock(opts)
	require.NoError(t, err)
	e, err := engine.Open(lock, opts, (*scan.Result).RefuseDamage)
	require.NoError(t, err)
	l := &testLog{Index: Open(e, e, read.New(e, coldread.NewSource(cold.Store{}), opts.Dir), opts.Dir), t: t, disk: disk}
	t.Cleanup(l.close)
	return l
}

func withSmallLimits(t *testing.T, test func(t *testing.T)) {
	setFor(t, &runOffsets, 32)
	setFor(t, &maxOffsets, 128)
	synctest.Test(t, test)
}

func (l *testLog) close() {
	l.Close()
	_ = l.engine.Close() // the test may have closed it
}

func (l *testLog) append(keys ...string) {
	records := make([]log.Record, len(keys))
	for i, key := range keys {
		records[i].Key = []byte(key)
	}
	_, err := l.engine.Append(engine.Condition{}, records)
	require.NoError(l.t, err)
	l.keys = append(l.keys, keys...)
}

// appendNew appends batches of eight new keys.
func (l *testLog) appendNew(batches int) {
	for range batches {
		var keys []string
		for i := range 8 {
			keys = append(keys, fmt.Sprint(len(l.keys)+i))
		}
		l.append(keys...)
	}
}

func (l *testLog) truncate(offset int) {
	_, err := l.engine.TruncateFrom(int64(offset), func(*snapshot.Snapshot) (*engine.Download, error) { return nil, nil })
	require.NoError(l.t, err)
	l.keys = l.keys[:offset]
}

func (l *testLog) check(key string) {
	l.t.Helper()
	s := l.current.Load()
	var want, got []int64
	for offset := s.Start; offset < s.End(); offset++ {
		if l.keys[offset] == key {
			want = append(want, offset)
		}
	}
	for r, err := range l.RecordsOf(l.t.Context(), s, []byte(key), read.Earliest, func(err error) error { return err }) {
		require.NoError(l.t, err)
		got = append(got, r.Offset)
	}
	require.Equal(l.t, want, got, key)
	last, err := l.Last(l.t.Context(), []byte(key))
	if len(want) == 0 {
		require.ErrorIs(l.t, err, ErrNoRecord)
	} else {
		require.NoError(l.t, err)
		require.Equal(l.t, want[len(want)-1], last.Offset)
	}
}

// bytesRead returns how much f, and the background work that it starts, read from the disk.
func (l *testLog) bytesRead(f func()) int64 {
	synctest.Wait()
	before := l.disk.Usage().BytesRead
	f()
	synctest.Wait()
	return l.disk.Usage().BytesRead - before
}

func (l *testLog) files() []string {
	names, err := listRuns(l.dir)
	require.NoError(l.t, err)
	return names
}

func TestRandomChanges(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			setFor(t, &hashMask, []uint64{hashMask, 3 << 62, 0}[seed%3]) // so that some hashes collide, or all
			withSmallLimits(t, func(t *testing.T) {
				random, interval := rand.New(rand.NewPCG(seed, 0)), time.Duration(seed%2)*time.Hour
				key := func() string { return fmt.Sprint(random.IntN(1 + random.IntN(40))) }
				l := openLog(t, sim.New().Use(t), interval)
				for range 250 {
					start := int(l.current.Load().Start)
					switch n := random.IntN(100); {
					case n < 75:
						keys := make([]string, 1+random.IntN(1+random.IntN(60)))
						for i := range keys {
							keys[i] = key()
						}
						l.append(keys...)
					case n < 82:
						l.truncate(max(start, len(l.keys)-random.IntN(100)))
					case n < 86:
						offset := min(len(l.keys), start+random.IntN(600))
						require.NoError(t, l.engine.Edit(func(tx *engine.Tx) error { return tx.DeleteBefore(int64(offset)) }))
					case n < 90:
						require.NoError(t, l.Purge(t.Context()))
					case n < 94:
						synctest.Wait()
					default: // a power cut, a kill or Close
						disk := l.disk
						if n < 96 {
							disk = disk.Crash(random).Use(t)
						} else if n < 98 {
							disk = disk.Kill().Use(t)
						}
						l.close()
						keys := l.keys
						l = openLog(t, disk, interval)
						l.keys = keys[:l.current.Load().End()]
						damage, err := Verify(t.Context(), l.dir)
						require.NoError(t, err)
						require.Empty(t, damage)
					}
					if random.IntN(4) == 0 {
						l.check(key())
					}
				}
			})
		})
	}
}

func TestWorkStaysBoundedAsTheLogGrows(t *testing.T) {
	withSmallLimits(t, func(t *testing.T) {
		l := openLog(t, sim.New().Use(t), 0)
		for range 1000 {
			l.appendNew(1)
			synctest.Wait()
			require.LessOrEqual(t, len(l.files()), 13)
		}
		l.appendNew(1)
		killed := openLog(t, l.disk.Kill().Use(t), 0)
		killed.keys = l.keys
		require.Less(t, killed.bytesRead(func() { killed.check("absent") }), int64(8<<10))
		require.Less(t, killed.bytesRead(func() { killed.check("17") }), int64(16<<10))
		require.Nil(t, killed.worker.done, "a goroutine runs while idle")
	})
}

func TestTruncationsDoNotCostTheIndex(t *testing.T) {
	withSmallLimits(t, func(t *testing.T) {
		l := openLog(t, sim.New().Use(t), 0)
		l.appendNew(500)
		for range 20 {
			l.truncate(len(l.keys) - 3)
			synctest.Wait()
		}
		var readsOfFirstSegment atomic.Int64
		l.close()
		l.disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Read && strings.HasSuffix(op.Path, "00000000000000000000.log") {
				readsOfFirstSegment.Add(1)
			}
			return nil
		})
		reopened := openLog(t, l.disk, 0)
		reopened.keys = l.keys
		reopened.check("absent")
		synctest.Wait()
		require.Zero(t, readsOfFirstSegment.Load())
	})
}

func TestUnsyncedRecordsAreIndexedOnceTheTableIsFull(t *testing.T) {
	withSmallLimits(t, func(t *testing.T) {
		l := openLog(t, sim.New().Use(t), time.Hour)
		l.appendNew(40)
		synctest.Wait()
		require.Empty(t, l.files())
		l.check("absent")
		require.Zero(t, l.bytesRead(func() { l.check("absent") }))
	})
}

func TestFailedUpdateIsTriedAgain(t *testing.T) {
	withSmallLimits(t, func(t *testing.T) {
		l := openLog(t, sim.New().Use(t), 0)
		var attempts atomic.Int64
		l.disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Write && strings.Contains(op.Path, nameSuffix) {
				attempts.Add(1)
				return syscall.ENOSPC
			}
			return nil
		})
		l.appendNew(40)
		synctest.Wait()
		attempts.Store(0)
		l.check("17")
		synctest.Wait()
		require.Zero(t, attempts.Load(), "it was too soon to try again")

		l.disk.SetHook(nil)
		time.Sleep(retryDelay)
		l.check("absent")
		require.Zero(t, l.bytesRead(func() { l.check("absent") }))
	})
}

func TestStalledIndexDelaysNoAppendOrLookUp(t *testing.T) {
	withSmallLimits(t, func(t *testing.T) {
		l, resumed := openLog(t, sim.New().Use(t), 0), make(chan struct{})
		defer close(resumed)
		l.disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync && strings.Contains(op.Path, nameSuffix) {
				<-resumed
			}
			return nil
		})
		l.appendNew(40)
		synctest.Wait()
		l.check("17")
		_, _, err := l.AppendIf(context.Background(), Condition{Keys: [][]byte{{}}, Token: "t"}, []log.Record{{}})
		require.NoError(t, err)
	})
}

func TestRecordWhoseKeyAndTokenCollideIsYieldedOnce(t *testing.T) {
	setFor(t, &hashMask, 0)
	withSmallLimits(t, func(t *testing.T) {
		l := openLog(t, sim.New().Use(t), 0)
		_, _, err := l.AppendIf(t.Context(), Condition{Token: "t"}, []log.Record{{Key: []byte("a")}})
		require.NoError(t, err)
		l.keys = []string{"a"}
		l.check("a")
	})
}

package partition_test

import (
	"context"
	"io/fs"
	"iter"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func keyIs(key string) func(Record) bool { return func(r Record) bool { return string(r.Key) == key } }

func (l *keyedLog) erase(key string, wantRemoved int64, want string) {
	l.t.Helper()
	removed, err := l.Erase(l.t.Context(), keyIs(key))
	require.NoError(l.t, err)
	require.Equal(l.t, wantRemoved, removed)
	l.requireLetters(want)
}

// requireNowhere checks that no file on a disk has the value of any of the offsets.
func requireNowhere(t *testing.T, disk *sim.Disk, offsets ...int64) {
	t.Helper()
	for name, data := range fixture.Read(t, disk.Path()) {
		for _, offset := range offsets {
			require.NotContains(t, data, string(value(offset)), name)
		}
	}
}

func TestEraseLeavesNoByteInEitherTier(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "cleanup.policy", "delete", "local.retention.bytes", "900")
	l.add("xabcxxxxdefgxhijk")
	runRetention(t, l.Partition)
	l.add("xlmx")
	require.Equal(t, "cccbll", tiers(l.Partition))
	require.NoError(t, l.DeleteBefore(1)) // a deleted record's bytes are still in its segment
	id := l.ID()
	l.erase("x", 7, ".abc....defg.hijk.lm.")
	for _, disk := range []*sim.Disk{l.disk, store.disk} {
		requireNowhere(t, disk, 0, 4, 5, 6, 7, 12, 17, 20)
	}
	require.Equal(t, id, l.ID())
	l.add("x")
	l.restart()
	l.requireLetters(".abc....defg.hijk.lm.x")
}

func TestEraseRemovesASegmentThatHasOnlyDeletedRecords(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("xx")
	require.NoError(t, l.DeleteBefore(2))
	l.erase("x", 0, "..")
	requireNowhere(t, l.disk, 0, 1)
}

func TestAnInterruptedEraseIsFinishedByTheNext(t *testing.T) {
	for failAt, finished := int64(1), false; !finished; failAt++ {
		store := newStore(t)
		l := newKeyedLog(t, Options{Tier: store}, "cleanup.policy", "delete", "local.retention.bytes", "500")
		l.add("xabcdxefg")
		runRetention(t, l.Partition)
		var requests atomic.Int64
		store.on(func(context.Context, string, string) error {
			return map[bool]error{true: errOutage}[requests.Add(1) >= failAt]
		})
		first, err := l.Erase(t.Context(), keyIs("x"))
		finished = err == nil
		if !finished {
			require.ErrorIs(t, err, partition.ErrUnavailable)
			store.on(nil)
			l.restart()
			l.erase("x", 2-first, ".abcd.efg")
		}
		requireNowhere(t, store.disk, 0, 5)
	}
}

func TestEraseLogsWhatItCannotReach(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "cleanup.policy", "delete", "local.retention.bytes", "0")
	l.add("xabcd")
	runRetention(t, l.Partition)
	copied := l.disk.Path("copy")
	require.NoError(t, l.Backup(t.Context(), copied))
	for _, suffix := range []string{".damaged", ".log.deleted", ".log.cleaned"} {
		replace(t, file(copied, 3, suffix), value(0))
	}
	var lines []string
	l.opts.Logger = slog.New(onLog(func(line string) { lines = append(lines, line) }))
	p := open(t, copied, l.opts)
	_, err := p.Erase(t.Context(), keyIs("x"))
	require.NoError(t, err)
	require.Equal(t, ".abcd", lettersOf(t, p))
	require.NoError(t, p.Close())
	require.Regexp(t, "quarantine file.*Kafka left.*Kafka left.*inherited objects", strings.Join(lines, " "))
	l.requireLetters("xabcd")
}

func TestEraseReportsADamagedSegmentAndDoesTheRest(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("xabcxdefx")
	l.disk.Rot(file(l.dir, 4, ".log"), 300, 1)
	removed, err := l.Erase(t.Context(), keyIs("x"))
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.EqualValues(t, 2, removed)
	requireNowhere(t, l.disk, 0, 8)
}

func TestEraseGivesItsFunctionACopy(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("axb")
	_, err := l.Erase(t.Context(), func(r Record) bool {
		clear(r.Value)
		return r.Offset == 1
	})
	require.NoError(t, err)
	l.requireLetters("a.b")
	_, err = l.Erase(t.Context(), nil)
	require.ErrorIs(t, err, fs.ErrInvalid)
}

func TestNoReaderReturnsAnErasedRecordThatItHadReadAhead(t *testing.T) {
	l := newKeyedLog(t, Options{SegmentBytes: 1 << 20})
	for _, read := range []func() iter.Seq2[Record, error]{
		func() iter.Seq2[Record, error] { return l.Records(t.Context(), partition.Earliest) },
		func() iter.Seq2[Record, error] { return l.Backward(t.Context(), partition.Latest) },
	} {
		l.add("axb")
		for r, err := range read() {
			require.NoError(t, err)
			require.NotEqual(t, "x", string(r.Key))
			_, err = l.Erase(t.Context(), keyIs("x"))
			require.NoError(t, err)
		}
	}
}

func TestATruncationDuringAnEraseBringsNothingBack(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("xabcxdex")
	var once sync.Once
	_, err := l.Erase(t.Context(), func(r Record) bool {
		if r.Offset == 5 {
			var group sync.WaitGroup // as another goroutine would
			group.Go(func() { once.Do(func() { assert.NoError(t, l.TruncateFrom(6)) }) })
			group.Wait()
		}
		return string(r.Key) == "x"
	})
	require.NoError(t, err)
	l.requireLetters(".abc.d")
}

func TestOnlyEraseWaitsForItsFunction(t *testing.T) {
	blockingAndPanicking(t, func(t *testing.T, tr *trap) {
		l := newKeyedLog(t, Options{}, "cleanup.policy", "delete")
		l.add("xabcd")
		erase := func() error {
			_, err := l.Erase(t.Context(), func(r Record) bool {
				if r.Offset == 2 {
					tr.pass()
				}
				return r.Offset == 0
			})
			return err
		}
		result := tr.spring(t, erase)
		requireUnhindered(t, l.Partition)
		runRetention(t, l.Partition)
		if tr.panics {
			require.ErrorContains(t, <-result, "the function given to Erase panicked")
			require.NoError(t, erase())
		} else {
			requireCloseWakes(t, l.Partition, erase)
		}
	})
}

func TestAnEraseWhileARemovalIsPublishedLeavesALogThatOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		l := newKeyedLog(t, Options{Tier: store}, "cleanup.policy", "delete", "local.retention.bytes", "0")
		l.add("abcdefgx")
		require.NoError(t, l.Roll())
		runRetention(t, l.Partition)
		uploaded, published := make(chan struct{}), make(chan struct{})
		store.on(func(_ context.Context, op, name string) error {
			if op == "put" {
				<-map[string]chan struct{}{".segment": uploaded, ".manifest": published}[path.Ext(name)]
			}
			return nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		erased := background(func() error {
			_, err := l.Erase(ctx, keyIs("x"))
			return err
		})
		deleted := background(func() error { return l.DeleteBefore(1) })
		close(uploaded) // the rewrite replaces the last entry of the manifest that is on its way
		synctest.Wait()
		cancel()
		require.ErrorIs(t, <-erased, context.Canceled)
		close(published)
		require.NoError(t, <-deleted)
		l.restart()
		l.requireLetters(".bcdefg.")
	})
}

func TestAnEraseThatCloseOvertakesIsErrClosed(t *testing.T) {
	l := newKeyedLog(t, Options{})
	l.add("x")
	_, err := l.Erase(t.Context(), func(Record) bool { return l.Close() == nil })
	require.ErrorIs(t, err, partition.ErrClosed)
}

func TestATruncationWhileObjectsAreDeletedFailsNoErase(t *testing.T) {
	store := newStore(t)
	l := newKeyedLog(t, Options{Tier: store}, "cleanup.policy", "delete")
	l.add("xabcdefgh")
	runRetention(t, l.Partition)
	var once sync.Once
	store.on(func(_ context.Context, op, _ string) (err error) {
		if op == "delete" {
			once.Do(func() { err = l.TruncateFrom(6) })
		}
		return err
	})
	l.erase("x", 1, ".abcde")
	requireNowhere(t, store.disk, 0)
}

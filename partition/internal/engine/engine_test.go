package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// open opens the log in the root of a disk. Each segment holds two records.
func open(t *testing.T, disk *sim.Disk, syncInterval time.Duration) *engine.Engine {
	opts := engine.Options{
		Dir:          &segment.Dir{Path: disk.Use(t).Path()},
		Settings:     &meta.Settings{Given: settings.Level{settings.SegmentBytes: 150}},
		SyncInterval: syncInterval,
	}
	lock, err := engine.Lock(opts)
	require.NoError(t, err)
	e, err := engine.Open(lock, opts, (*scan.Result).RefuseDamage)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Abort()) })
	return e
}

// withLog runs a test, on a fake clock, with a log that has the offsets 0 to 2.
func withLog(t *testing.T, name string, syncInterval time.Duration, test func(*testing.T, *sim.Disk, *engine.Engine)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New()
			e := open(t, disk, syncInterval)
			for range 3 {
				require.NoError(t, appendOne(e))
			}
			synctest.Wait() // for the sealing in the background
			test(t, disk, e)
		})
	})
}

func appendAt(e *engine.Engine, at engine.Condition, record log.Record) error {
	_, err := e.Append(at, []log.Record{record})
	return err
}

func appendOne(e *engine.Engine) error { return appendAt(e, engine.Condition{}, log.Record{}) }

func commit(e *engine.Engine, offset int64) error {
	return e.CommitCursor(meta.Cursor{Name: "billing", Offset: offset}, nil)
}

func deleteBefore(e *engine.Engine, offset int64) error {
	return e.Edit(func(tx *engine.Tx) error { return tx.DeleteBefore(offset) })
}

func truncateFrom(e *engine.Engine, offset int64) error {
	_, err := e.TruncateFrom(offset, func(*snapshot.Snapshot) (*engine.Download, error) { return nil, nil })
	return err
}

// writes has each kind of change, for a log from withLog.
var writes = map[string]func(*engine.Engine) error{
	"append":   appendOne,
	"roll":     (*engine.Engine).Roll,
	"commit":   func(e *engine.Engine) error { return commit(e, 1) },
	"alter":    func(e *engine.Engine) error { return e.Alter(map[string]string{"retention.ms": "1"}, nil) },
	"delete":   func(e *engine.Engine) error { return deleteBefore(e, 2) },
	"truncate": func(e *engine.Engine) error { return truncateFrom(e, 1) },
}

func TestARefusedCallChangesNothing(t *testing.T) {
	withLog(t, "every refusal", 0, func(t *testing.T, disk *sim.Disk, e *engine.Engine) {
		before := fixture.Read(t, disk.Path())
		require.ErrorIs(t, appendAt(e, engine.Condition{Offset: 2, Set: true}, log.Record{}), errs.ErrConflict)
		require.ErrorIs(t, commit(e, 4), errs.ErrOutOfRange)
		require.ErrorIs(t, deleteBefore(e, 4), errs.ErrOutOfRange)
		require.ErrorIs(t, truncateFrom(e, -1), errs.ErrOutOfRange)
		require.ErrorIs(t, e.Alter(map[string]string{"retention.ms": "soon"}, nil), settings.ErrInvalid)
		require.Equal(t, before, fixture.Read(t, disk.Path()))
		require.NoError(t, appendAt(e, engine.Condition{Offset: 3, Set: true}, log.Record{}))
	})
}

func TestAFailedSyncStopsEveryWriteAndIsNotRetried(t *testing.T) {
	for name, write := range writes {
		withLog(t, name, 0, func(t *testing.T, disk *sim.Disk, e *engine.Engine) {
			disk.SetHook(func(op sim.Op) error {
				// A temporary file is not yet part of the log, so the outcome of its sync is known.
				isTemporary := strings.HasSuffix(op.Path, vfs.TempSuffix) || strings.HasSuffix(op.Path, string(segment.CutCopy))
				if op.Kind == sim.SyncDir || op.Kind == sim.Sync && !isTemporary {
					return syscall.EIO
				}
				return nil
			})
			require.ErrorIs(t, write(e), log.ErrUnknownOutcome)

			disk.SetHook(func(op sim.Op) error {
				if op.Changes() {
					t.Errorf("%v after the failure", op)
				}
				return nil
			})
			for name, write := range writes {
				require.ErrorIs(t, write(e), errs.ErrFailed, name)
			}
			require.ErrorIs(t, e.Sync(), log.ErrUnknownOutcome)
			<-time.After(time.Minute) // lets every timer fire
		})
	}
}

func TestNothingDurableIsAheadOfTheSyncedData(t *testing.T) {
	for name, write := range map[string]func(*engine.Engine, int64) error{"a cursor": commit, "the start": deleteBefore} {
		withLog(t, name, time.Hour, func(t *testing.T, disk *sim.Disk, e *engine.Engine) {
			require.EqualValues(t, 2, e.Current().Synced())
			synced := false
			disk.SetHook(func(op sim.Op) error {
				if op.Kind == sim.Write && strings.HasPrefix(op.Path, "seglog.") {
					require.True(t, synced, "%v before the data is synced", op)
				}
				synced = synced || op == sim.Op{Kind: sim.Sync, Path: "00000000000000000002.log"}
				return nil
			})
			require.NoError(t, write(e, 3))
			require.EqualValues(t, 3, open(t, disk.Crash(nil), 0).Current().Load().End())
		})
	}
}

func TestReadersSeeARecordOnlyOnceItIsSynced(t *testing.T) {
	withLog(t, "no SyncInterval", 0, func(t *testing.T, disk *sim.Disk, e *engine.Engine) {
		var endsAtSync []int64
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync {
				endsAtSync = append(endsAtSync, e.Current().Load().End())
			}
			return nil
		})
		require.NoError(t, appendOne(e))
		require.Equal(t, []int64{3}, endsAtSync)
		require.EqualValues(t, 4, e.Current().Load().End())
	})
}

func TestASegmentIsUnlinkedOnlyAfterTheCommitAndThePublication(t *testing.T) {
	for name, base := range map[string]int64{"delete": 0, "truncate": 2} {
		withLog(t, name, 0, func(t *testing.T, disk *sim.Disk, e *engine.Engine) {
			file := fmt.Sprintf("%020d.log", base)
			hasSegment := func(e *engine.Engine) bool {
				return slices.ContainsFunc(e.Current().Load().Segments, func(s *segment.Segment) bool { return s.Base() == base })
			}
			var crashed *sim.Disk
			disk.SetHook(func(op sim.Op) error {
				if op.Kind == sim.Remove && op.Path == file {
					require.False(t, hasSegment(e), "readers still see it")
					crashed = disk.Crash(nil)
				}
				return nil
			})
			require.NoError(t, writes[name](e))
			require.NotNil(t, crashed)
			require.False(t, hasSegment(open(t, crashed, 0)), "it came back after a crash")
			require.NotContains(t, fixture.Read(t, crashed.Path()), file, "recovery repeats the unlinking")
		})
	}
}

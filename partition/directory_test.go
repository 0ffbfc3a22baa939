package partition_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// onEachDisk runs a test in an empty directory of the real disk, and of a simulated one.
func onEachDisk(t *testing.T, test func(t *testing.T, root string)) {
	t.Run("simulated", func(t *testing.T) { test(t, sim.New().Use(t).Path()) })
	t.Run("real", func(t *testing.T) { test(t, t.TempDir()) })
}

func skipIfDirectoriesArePinned(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("on Windows, a writer's directory cannot be moved or deleted")
	}
}

func removeAll(t *testing.T, dir string) {
	for _, name := range names(t, dir, "") {
		remove(t, filepath.Join(dir, name))
	}
	remove(t, dir)
}

func TestHandleStaysWithARenamedDirectory(t *testing.T) {
	skipIfDirectoriesArePinned(t)
	onEachDisk(t, func(t *testing.T, root string) {
		dir, moved := filepath.Join(root, "log"), filepath.Join(root, "moved")
		store := newStore(t)
		opts := Options{SegmentBytes: 10 * batchSize, Tier: store, Retention: retention.MaxBytes(40 * batchSize)}
		p := open(t, dir, opts)
		fill(t, p, 35)
		reader := open(t, dir, Options{ReadOnly: true, Tier: store})
		require.NoError(t, vfs.At(dir).Rename(vfs.At(moved)))
		before := readFiles(t, filled(t, dir, 55))

		fill(t, p, 40)
		require.NoError(t, p.CommitCursor("billing", 70))
		require.NoError(t, p.CommitCursor("audit", 70))
		require.NoError(t, p.DeleteCursor("audit"))
		require.NoError(t, p.Alter(map[string]string{"local.retention.bytes": "1000"}))
		require.NoError(t, p.Roll())
		runRetention(t, p)
		require.NoError(t, p.DeleteBefore(41))
		require.NoError(t, p.TruncateFrom(45))
		fill(t, p, 15)
		require.NoError(t, p.Backup(t.Context(), filepath.Join(root, "backup")))
		requireFilled(t, p, 41, 60)
		requireFilled(t, reader, 41, 60)
		require.NoError(t, p.Close())

		require.Equal(t, before, readFiles(t, dir), "the log that took the name")
		requireFilled(t, open(t, moved, opts), 41, 60)
		requireFilled(t, open(t, filepath.Join(root, "backup"), opts), 41, 60)
	})
}

func TestDeletedLockFileAdmitsNoSecondWriter(t *testing.T) {
	onEachDisk(t, func(t *testing.T, dir string) {
		open(t, dir, Options{})
		remove(t, filepath.Join(dir, "seglog.lock"))
		_, err := partition.Open(dir, Options{})
		require.ErrorIs(t, err, partition.ErrLocked)
	})
}

var removals = map[string]func(t *testing.T, dir string){
	"directory":  removeAll,
	"active log": func(t *testing.T, dir string) { remove(t, file(dir, 10, ".log")) },
	"checkpoint": func(t *testing.T, dir string) { remove(t, filepath.Join(dir, "seglog.checkpoint")) },
	"log moved": func(t *testing.T, dir string) {
		require.NoError(t, vfs.At(file(dir, 10, ".log")).Rename(vfs.At(filepath.Join(dir, "rotated"))))
	},
	"log replaced": func(t *testing.T, dir string) {
		replace(t, file(dir, 10, ".log"), contents(t, file(dir, 10, ".log")))
	},
	"directory replaced": func(t *testing.T, dir string) {
		removeAll(t, dir)
		filled(t, dir, 15)
	},
}

func TestWriterNoticesThatItsFilesAreGone(t *testing.T) {
	calls := map[string]func(*partition.Partition) error{
		"Sync":  (*partition.Partition).Sync,
		"Roll":  (*partition.Partition).Roll,
		"Close": (*partition.Partition).Close,
		"Retain": func(p *partition.Partition) error {
			_, err := p.Retain(context.Background())
			return err
		},
		"Append after a second": func(p *partition.Partition) error {
			time.Sleep(time.Second)
			_, err := p.Append(Record{})
			return err
		},
	}
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.SegmentBytes = 10 * batchSize
		for removal, apply := range removals {
			for name, call := range calls {
				t.Run(removal+"/"+name, func(t *testing.T) {
					if strings.HasPrefix(removal, "directory") {
						skipIfDirectoriesArePinned(t)
					}
					t.Parallel()
					synctest.Test(t, func(t *testing.T) {
						dir := filepath.Join(t.TempDir(), "log")
						p := open(t, dir, opts)
						fill(t, p, 15)
						synctest.Wait()
						apply(t, dir)
						require.ErrorContains(t, call(p), "while the partition was open")
						_, err := p.Append(Record{})
						require.Error(t, err)
						require.NotErrorIs(t, err, partition.ErrUnknownOutcome)
					})
				})
			}
		}
	})
}

func TestAnAppendDoesNotHideThatTheLogWasEmptied(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file be shortened")
	}
	synctest.Test(t, func(t *testing.T) { // so that no time passes, and the append does not check
		dir := t.TempDir()
		p := open(t, dir, Options{})
		fill(t, p, 15)
		require.NoError(t, os.Truncate(file(dir, 0, ".log"), 0))
		_, _ = p.Append(Record{})
		require.ErrorContains(t, p.Sync(), "was shortened")
	})
}

func TestReaderOfADeletedLogDoesNotReportDamage(t *testing.T) {
	dir := filled(t, filepath.Join(t.TempDir(), "log"), 25)
	reader := open(t, dir, Options{ReadOnly: true})
	require.NoError(t, os.RemoveAll(dir))
	_, readErr := collect(reader, 0)
	_, cursorErr := reader.Cursors()
	for _, err := range []error{readErr, cursorErr} {
		require.ErrorIs(t, err, partition.ErrNotFound)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.NotErrorIs(t, err, partition.ErrCorrupt)
	}
}

package backup_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/internal/backup"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/partition/internal/watch"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// original is a log with the offsets 0 to 2, each in a segment of its own, and a cursor.
// The first segment is evicted.
type original struct {
	*partition.Partition
	disk  *sim.Disk // holds the directories "log" and "store"
	store tier.Store
}

// withOriginal runs a subtest on a fake clock, with an empty disk for the copy.
func withOriginal(t *testing.T, name string, test func(t *testing.T, o original, to *sim.Disk)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			o := original{disk: sim.New().Use(t)}
			var err error
			o.store, err = tier.Dir(o.disk.Path("store"))
			require.NoError(t, err)
			o.Partition, err = partition.Open(o.disk.Path("log"), partition.Options{
				Tier: o.store, SegmentBytes: 100, Properties: map[string]string{"local.retention.bytes": "0"},
			})
			require.NoError(t, err)
			defer func() { require.NoError(t, o.Close()) }()
			for offset := range byte(3) {
				if offset == 2 {
					_, err = o.Retain(t.Context())
					require.NoError(t, err)
				}
				_, err = o.Append(partition.Record{Value: []byte{offset}})
				require.NoError(t, err)
			}
			require.NoError(t, o.CommitCursor("billing", 3))
			test(t, o, sim.New().Use(t))
		})
	})
}

// backUp and restore make a copy in the root of a disk.
func (o original) backUp(t *testing.T, to *sim.Disk) error {
	source, err := watch.Open(watch.Options{
		Dir: &segment.Dir{Path: o.disk.Path("log"), ReadOnly: true}, Settings: &meta.Settings{Guest: true}, Clock: time.Now,
	})
	require.NoError(t, err)
	return errors.Join(backup.Backup(t.Context(), source, to.Path()), source.Close())
}

func (o original) restore(t *testing.T, to *sim.Disk) error {
	manifests, err := cold.Store{Tier: o.store}.Find(t.Context(), "")
	require.NoError(t, err)
	return backup.Restore(manifests[0], to.Path())
}

var copiers = map[string]struct {
	copy func(original, *testing.T, *sim.Disk) error
	want []byte // the values of the copy's records
}{
	"Backup":  {original.backUp, []byte{0, 1, 2}},
	"Restore": {original.restore, []byte{0}},
}

func (o original) openCopy(disk *sim.Disk) (*partition.Partition, error) {
	return partition.Open(disk.Path(), partition.Options{Tier: o.store, MustExist: true})
}

func values(t *testing.T, p *partition.Partition) (all []byte) {
	for record, err := range p.Records(t.Context(), partition.Earliest) {
		require.NoError(t, err)
		all = append(all, record.Value...)
	}
	return all
}

func TestACopyHasItsOwnIdentityAndLeavesTheOriginalAlone(t *testing.T) {
	for name, test := range copiers {
		withOriginal(t, name, func(t *testing.T, o original, to *sim.Disk) {
			before := fixture.Read(t, o.disk.Path())
			require.NoError(t, test.copy(o, t, to))
			p, err := o.openCopy(to.Crash(nil).Use(t))
			require.NoError(t, err)
			defer func() { require.NoError(t, p.Close()) }()
			require.NotEqual(t, o.ID(), p.ID())
			require.Equal(t, test.want, values(t, p))

			require.NoError(t, p.DeleteBefore(p.EndOffset()))
			_, err = p.Retain(t.Context())
			require.NoError(t, err)
			require.Subset(t, fixture.Read(t, o.disk.Path()), before, "the original's files and objects stay")
		})
	}
}

func TestAnUnfinishedCopyNeverOpens(t *testing.T) {
	for name, test := range copiers {
		withOriginal(t, name, func(t *testing.T, o original, to *sim.Disk) {
			var crashes []*sim.Disk
			chance := rand.New(rand.NewPCG(1, 1))
			to.SetHook(func(op sim.Op) error {
				if op.Changes() {
					crashes = append(crashes, to.Kill(), to.Crash(chance), to.Crash(chance))
				}
				return nil
			})
			require.NoError(t, test.copy(o, t, to))
			opened := 0
			for _, disk := range crashes {
				p, err := o.openCopy(disk.Use(t))
				if errors.Is(err, log.ErrCorrupt) || errors.Is(err, scan.ErrNoLog) {
					continue
				}
				require.NoError(t, err)
				opened++
				require.Equal(t, test.want, values(t, p))
				require.NoError(t, p.Close())
			}
			require.NotZero(t, opened, "a kill after the checkpoint's rename leaves a whole copy")
		})
	}
}

func TestAFailedCopyLeavesItsDirectoryAsItWas(t *testing.T) {
	for name, test := range copiers {
		withOriginal(t, name, func(t *testing.T, o original, to *sim.Disk) {
			to.SetHook(func(op sim.Op) error {
				if op.Kind == sim.Create && strings.HasPrefix(op.Path, sidefile.CheckpointName) {
					return syscall.EIO
				}
				return nil
			})
			require.ErrorIs(t, test.copy(o, t, to), syscall.EIO)
			require.Zero(t, to.Usage().Bytes)

			others := fixture.Files{"notes.txt": "not seglog's"}
			others.Write(t, to.Path())
			require.ErrorIs(t, test.copy(o, t, to), fs.ErrExist)
			require.Equal(t, others, fixture.Read(t, to.Path()))
		})
	}
}

// changingSource calls change once, just after the cursors are read.
type changingSource struct {
	snapshot.Source
	change func()
}

func (s changingSource) Cursors() (map[string]int64, error) {
	defer s.change()
	return s.Source.Cursors()
}

func TestACursorFromBeforeAResetSkipsNothingInTheCopy(t *testing.T) {
	withOriginal(t, "Backup", func(t *testing.T, o original, to *sim.Disk) {
		source, err := watch.Open(watch.Options{
			Dir: &segment.Dir{Path: o.disk.Path("log"), ReadOnly: true}, Settings: &meta.Settings{Guest: true}, Clock: time.Now,
		})
		require.NoError(t, err)
		reset := sync.OnceFunc(func() {
			require.NoError(t, o.ResetTo(1))
			_, err := o.Append(make([]partition.Record, 4)...)
			require.NoError(t, err)
		})
		require.NoError(t, errors.Join(backup.Backup(t.Context(), changingSource{source, reset}, to.Path()), source.Close()))
		p, err := o.openCopy(to)
		require.NoError(t, err)
		defer func() { require.NoError(t, p.Close()) }()
		cursors, err := p.Cursors()
		require.NoError(t, err)
		require.Equal(t, []partition.Cursor{{Name: "billing", Offset: 1, Lag: 4}}, cursors)
	})
}

func TestAResetDuringABackupFailsIt(t *testing.T) {
	for _, offset := range []int64{0, 3, 100} {
		withOriginal(t, fmt.Sprint(offset), func(t *testing.T, o original, to *sim.Disk) {
			reset := sync.OnceValue(func() error { return o.ResetTo(offset) })
			to.SetHook(func(sim.Op) error { return reset() })
			require.ErrorIs(t, o.backUp(t, to), partition.ErrTruncated)
			require.Zero(t, to.Usage().Bytes)
		})
	}
}

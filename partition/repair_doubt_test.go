package partition_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// fickleStore spoils some of the gets of one object, which it counts from 0.
type fickleStore struct {
	*testStore
	object   string
	from, to int64
	spoil    func([]byte) ([]byte, error)
	gets     atomic.Int64
}

func (s *fickleStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.testStore.Get(ctx, name, offset, length)
	if err != nil || s.path(name) != s.object {
		return body, err
	}
	if n := s.gets.Add(1) - 1; n < s.from || n >= s.to {
		return body, nil
	}
	data, err := io.ReadAll(body)
	if err = errors.Join(err, body.Close()); err == nil {
		data, err = s.spoil(data)
	}
	return io.NopCloser(bytes.NewReader(data)), err
}

func notFound([]byte) ([]byte, error) { return nil, fs.ErrNotExist }

var spoilers = map[string]func([]byte) ([]byte, error){
	"not found": notFound,
	"cut short": func(data []byte) ([]byte, error) { return data[:len(data)/4], nil },
	"garbled": func(data []byte) ([]byte, error) {
		if len(data) > 0 {
			data[len(data)/4+len(data)/32] ^= 1
		}
		return data, nil
	},
}

// mayRepair repairs through a store that Repair is free to refuse.
func (l *twoTiers) mayRepair(t *testing.T, store tier.Store, offsets ranges) {
	t.Helper()
	require.NoError(t, l.Close())
	if _, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: store, Cold: offsets}); err != nil {
		require.ErrorIs(t, err, partition.ErrUnavailable)
	}
}

func TestOneBadAnswerCostsARepairNothing(t *testing.T) {
	for damage, test := range map[string]struct {
		object int
		harm   func(t *testing.T, l *twoTiers, object string)
		lost   ranges
	}{
		"a damaged object":        {2, func(t *testing.T, _ *twoTiers, object string) { flip(t, object, 580) }, ranges{{From: 25, To: 26}}},
		"a damaged local segment": {8, func(t *testing.T, l *twoTiers, _ string) { flip(t, file(l.dir, 80, ".log"), 280) }, nil},
		"no damage":               {2, func(*testing.T, *twoTiers, string) {}, nil},
	} {
		for how, spoil := range spoilers {
			t.Run(damage+", "+how, func(t *testing.T) {
				for get, reached := int64(0), true; reached; get++ {
					l := settled(t)
					store := &fickleStore{testStore: l.store, object: l.store.segments(t)[test.object], from: get, to: get + 1, spoil: spoil}
					test.harm(t, l, store.object)
					l.mayRepair(t, store, ranges{{From: 20, To: 30}})
					reached = store.gets.Load() > get

					l.repairCold(t, allOffsets)
					pass(t, l.Partition)
					requireAllBut(t, l.Partition, 100, test.lost)
					if test.lost == nil {
						require.Contains(t, l.store.segments(t), store.object, "a backup may need it")
					}
				}
			})
		}
	}
}

func TestRepairKeepsAnObjectThatIsListedButNotServed(t *testing.T) {
	l := settled(t)
	l.mayRepair(t, &fickleStore{testStore: l.store, object: l.store.segments(t)[2], to: partition.Latest, spoil: notFound}, allOffsets)
	l.Partition = open(t, l.dir, l.opts)
	requireFilled(t, l.Partition, 0, 100)
}

// Where the store's path is the mount point, a volume that goes leaves an empty store.
func TestRepairKeepsTheObjectsOfAVolumeThatGoesMeanwhile(t *testing.T) {
	l := settled(t)
	require.NoError(t, l.Close())
	object, home, away := l.store.segments(t)[2], l.store.path("log-0"), l.store.disk.Path("away")
	var gone atomic.Bool
	move := func(from, to string) error {
		for _, id := range names(t, from, "") {
			for _, name := range names(t, filepath.Join(from, id), "") {
				err := errors.Join(vfs.MakeDir(filepath.Join(to, id)), vfs.At(from).Rename(filepath.Join(from, id, name), filepath.Join(to, id, name)))
				if err != nil {
					return err
				}
			}
		}
		return nil
	}
	l.store.on(func(_ context.Context, _, name string) error {
		if l.store.path(name) == object && !gone.Swap(true) {
			return move(home, away)
		}
		return nil
	})
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: allOffsets})
	require.ErrorContains(t, err, "that it is mounted")

	require.NoError(t, move(away, home))
	l.Partition = open(t, l.dir, l.opts)
	pass(t, l.Partition)
	requireFilled(t, l.Partition, 0, 100)
}

func (s *testStore) clone(t *testing.T) *testStore {
	clone := newStore(t)
	for o, err := range s.List(t.Context(), "") {
		require.NoError(t, err)
		require.NoError(t, clone.Put(t.Context(), o.Name, bytes.NewReader(contents(t, s.path(o.Name))), o.Size))
	}
	return clone
}

// outgrowCopy copies the store after a pass, uploads more records, and closes the log.
func (l *twoTiers) outgrowCopy(t *testing.T, records int) *testStore {
	pass(t, l.Partition)
	old := l.store.clone(t)
	fill(t, l.Partition, records)
	pass(t, l.Partition)
	require.NoError(t, l.Close())
	return old
}

func TestRepairRefusesAnOldCopyOfTheStore(t *testing.T) {
	l := newTwoTiers(t, 50)
	old := l.outgrowCopy(t, 50)
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old, Cold: allOffsets})
	require.ErrorContains(t, err, "an old copy")
	l.Partition = open(t, l.dir, l.opts)
	pass(t, l.Partition)
	requireFilled(t, l.Partition, 0, 100)

	// If that copy is all there is, a pass makes it the log's store.
	l.store, l.opts.Tier = old, old
	l.reopen(t, l.opts)
	_, err = l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrCorrupt)
	l.repairCold(t, allOffsets)
	requireAllBut(t, l.Partition, 100, ranges{{From: 40, To: 80}})
}

func TestRepairRefusesACopyOfTheStoreThatNeverHadAnObject(t *testing.T) {
	for name, since := range map[string]func(*testing.T, *twoTiers){
		"a truncation": func(t *testing.T, l *twoTiers) {
			require.NoError(t, l.TruncateFrom(55))
			fill(t, l.Partition, 45)
			pass(t, l.Partition)
		},
		"a repair": func(t *testing.T, l *twoTiers) {
			flip(t, l.store.segments(t)[2], 580)
			l.repairCold(t, allOffsets)
		},
		"a backup": func(t *testing.T, l *twoTiers) {
			fill(t, l.Partition, 50)
			pass(t, l.Partition)
			l.dir = l.disk.Path("backup")
			require.NoError(t, l.Backup(t.Context(), l.dir))
		},
	} {
		t.Run("from before "+name, func(t *testing.T) {
			l := settled(t)
			old := l.store.clone(t)
			since(t, l)
			want := readAll(t, l.Partition)
			require.NoError(t, l.Close())
			_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old, Cold: allOffsets})
			require.ErrorContains(t, err, "an old copy")
			require.Equal(t, want, readAll(t, open(t, l.dir, l.opts)))
		})
	}
}

func TestRepairOfABackupGivesUpWhatTheOriginalDeleted(t *testing.T) {
	l := settled(t)
	l.dir = l.disk.Path("backup")
	require.NoError(t, errors.Join(l.Backup(t.Context(), l.dir), l.DeleteBefore(20)))
	pass(t, l.Partition)
	l.repairCold(t, allOffsets)
	requireAllBut(t, l.Partition, 100, ranges{{From: 0, To: 20}})
}

func TestRepairOfALogsOnlyObjectCutShort(t *testing.T) {
	l := newTwoTiers(t, 15)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
	pass(t, l.Partition)
	require.Equal(t, "cl", tiers(l.Partition))
	object := l.store.segments(t)[0]
	replace(t, object, contents(t, object)[:450])
	l.repairCold(t, allOffsets)
	requireAllBut(t, l.Partition, 15, ranges{{From: 4, To: 10}})
}

// lateStore leaves an object out of its listings.
type lateStore struct {
	*testStore
	object string
}

func (s lateStore) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	return func(yield func(tier.Object, error) bool) {
		for o, err := range s.testStore.List(ctx, prefix) {
			if s.path(o.Name) != s.object && !yield(o, err) {
				return
			}
		}
	}
}

func TestNoListingMakesARepairForgetAWholeObject(t *testing.T) {
	damaged := func(t *testing.T) (l *twoTiers, objects []string) {
		l = newTwoTiers(t, 50)
		require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
		pass(t, l.Partition)
		flip(t, file(l.dir, 30, ".log"), 280)
		return l, l.store.segments(t)
	}
	t.Run("an earlier one is missing", func(t *testing.T) {
		l, objects := damaged(t)
		require.NoError(t, l.Close())
		remove(t, objects[1])
		for range 2 {
			_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store})
			require.ErrorContains(t, err, "copy the first 1000 bytes")
		}
	})
	t.Run("it is too long", func(t *testing.T) {
		l, objects := damaged(t)
		replace(t, objects[3], append(contents(t, objects[3]), "appended by mistake"...))
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 50)
	})
	t.Run("it is not listed", func(t *testing.T) {
		l, objects := damaged(t)
		l.mayRepair(t, lateStore{l.store, objects[3]}, nil)
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 50)
	})
	t.Run("the store is an old copy", func(t *testing.T) {
		l := newTwoTiers(t, 85)
		old := l.outgrowCopy(t, 15)
		flip(t, file(l.dir, 80, ".log"), 280)
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old})
		require.ErrorContains(t, err, "an old copy")
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 100)
	})
}

// An archive in the old copy would name the objects that it never had.
func TestRepairPublishesNothingInAnOldCopyOfTheStore(t *testing.T) {
	for name, harm := range map[string]func(*testing.T, *twoTiers) ranges{
		"it has the first of two missing segments": func(t *testing.T, l *twoTiers) ranges {
			loseSegment(t, l.dir, 10, false)
			loseSegment(t, l.dir, 20, false)
			return nil
		},
		"it has the first of two damaged segments": func(t *testing.T, l *twoTiers) ranges {
			flip(t, file(l.dir, 10, ".log"), 280)
			flip(t, file(l.dir, 30, ".log"), 280)
			return nil
		},
		"it has the objects that are asked for": func(t *testing.T, l *twoTiers) ranges {
			p := open(t, l.dir, l.opts)
			require.NoError(t, p.Alter(map[string]string{"local.retention.bytes": "0"}))
			pass(t, p)
			require.NoError(t, p.Close())
			return ranges{{From: 0, To: 20}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, old := withOldCopy(t)
			for _, offsets := range []ranges{harm(t, l), allOffsets} {
				_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old, Cold: offsets})
				require.ErrorContains(t, err, "an old copy")
			}
			l.repairCold(t, allOffsets)
			requireFilled(t, l.Partition, 0, 55)
		})
	}
}

// withOldCopy returns a closed log of 55 local records. Its store has 50, and the copy 20.
func withOldCopy(t *testing.T) (*twoTiers, *testStore) {
	l := newTwoTiers(t, 25)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
	return l, l.outgrowCopy(t, 30)
}

// With a segment missing no pass can run, so only Repair can take such a store for the log's.
func TestRepairWithAllThatIsLeftOfTheStore(t *testing.T) {
	for name, test := range map[string]struct {
		empty bool
		lost  ranges
	}{
		"an old copy": {false, ranges{{From: 20, To: 30}}},
		"nothing":     {true, ranges{{From: 10, To: 30}}},
	} {
		t.Run(name, func(t *testing.T) {
			l, left := withOldCopy(t)
			if test.empty {
				left = newStore(t)
			}
			l.store, l.opts.Tier = left, left
			loseSegment(t, l.dir, 10, false)
			loseSegment(t, l.dir, 20, false)
			_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: left})
			require.ErrorIs(t, err, partition.ErrCorrupt)
			require.ErrorContains(t, err, "--trust-tier")
			_, err = partition.Open(l.dir, l.opts)
			require.ErrorIs(t, err, partition.ErrCorrupt)

			report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: left, TrustTier: true})
			require.NoError(t, err)
			require.Equal(t, test.lost, report.Lost())
			l.Partition = open(t, l.dir, l.opts)
			pass(t, l.Partition)
			requireAllBut(t, l.Partition, 55, test.lost)
			requireAllBut(t, l.restore(t, "log-0"), 50, test.lost)
		})
	}
}

func TestRepairThatTrustsAnEmptyStoreGivesUpOnlyWhatItIsAskedTo(t *testing.T) {
	for _, backup := range []bool{false, true} {
		l := settled(t)
		if backup {
			l.dir = l.disk.Path("backup")
			require.NoError(t, l.Backup(t.Context(), l.dir))
		}
		require.NoError(t, l.Close())
		l.store = newStore(t)
		l.opts.Tier = l.store
		loseSegment(t, l.dir, 80, false)
		for _, step := range [][2]ranges{{nil, {{From: 80, To: 90}}}, {allOffsets, {{From: 0, To: 80}}}} {
			report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: step[0], TrustTier: true})
			require.NoError(t, err)
			require.Equal(t, step[1], report.Lost())
		}
		l.Partition = open(t, l.dir, l.opts)
		pass(t, l.Partition)
		requireAllBut(t, l.Partition, 100, ranges{{From: 0, To: 90}})
	}
}

func TestRepairMakesNoCheckpointFromAnOldCopyOfTheStore(t *testing.T) {
	for _, trust := range []bool{false, true} {
		l, old := withOldCopy(t)
		l.Partition = open(t, l.dir, l.opts)
		require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
		pass(t, l.Partition)
		require.NoError(t, l.Close())
		remove(t, l.disk.Path("log-0", "seglog.checkpoint"))
		report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old, TrustTier: trust})
		if trust {
			require.NoError(t, err)
			require.Equal(t, ranges{{From: 20, To: 50}}, report.Lost())
			continue
		}
		require.ErrorContains(t, err, "an old copy")
		l.repairCold(t, nil)
		pass(t, l.Partition)
		requireFilled(t, l.Partition, 0, 55)
	}
}

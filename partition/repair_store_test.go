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

// flakyStore gives bad responses to the Gets of one object numbered [from, to), counting from 0.
type flakyStore struct {
	*testStore
	object   string
	from, to int64
	respond  func([]byte) ([]byte, error)
	gets     atomic.Int64
}

func (s *flakyStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.testStore.Get(ctx, name, offset, length)
	if err != nil || s.path(name) != s.object {
		return body, err
	}
	n := s.gets.Add(1) - 1
	if n < s.from || n >= s.to {
		return body, nil
	}
	data, err := io.ReadAll(body)
	err = errors.Join(err, body.Close())
	if err == nil {
		data, err = s.respond(data)
	}
	return io.NopCloser(bytes.NewReader(data)), err
}

func notFound([]byte) ([]byte, error) { return nil, fs.ErrNotExist }

var badResponses = map[string]func([]byte) ([]byte, error){
	"not found": notFound,
	"cut short": func(data []byte) ([]byte, error) { return data[:len(data)/4], nil },
	"garbled": func(data []byte) ([]byte, error) {
		if len(data) > 0 {
			data[len(data)/4+len(data)/32] ^= 1
		}
		return data, nil
	},
}

// repairUnlessUnavailable runs Repair through store, and lets it fail with ErrUnavailable.
func (l *twoTiers) repairUnlessUnavailable(t *testing.T, store tier.Store, offsets ranges) {
	t.Helper()
	require.NoError(t, l.Close())
	if _, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: store, Cold: offsets}); err != nil {
		require.ErrorIs(t, err, partition.ErrUnavailable)
	}
}

func TestRepairLosesNothingToOneBadResponse(t *testing.T) {
	for damage, test := range map[string]struct {
		object int
		harm   func(t *testing.T, l *twoTiers, object string)
		lost   ranges
	}{
		"a damaged object":        {2, func(t *testing.T, _ *twoTiers, object string) { flip(t, object, 580) }, ranges{{From: 25, To: 26}}},
		"a damaged local segment": {8, func(t *testing.T, l *twoTiers, _ string) { flip(t, file(l.dir, 80, ".log"), 280) }, nil},
		"no damage":               {2, func(*testing.T, *twoTiers, string) {}, nil},
	} {
		for how, respond := range badResponses {
			t.Run(damage+", "+how, func(t *testing.T) {
				for get, reached := int64(0), true; reached; get++ {
					l := mostlyCold(t)
					store := &flakyStore{testStore: l.store, object: l.store.segments(t)[test.object], from: get, to: get + 1, respond: respond}
					test.harm(t, l, store.object)
					l.repairUnlessUnavailable(t, store, ranges{{From: 20, To: 30}})
					reached = store.gets.Load() > get

					l.repairCold(t, allOffsets)
					runRetention(t, l.Partition)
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
	l := mostlyCold(t)
	l.repairUnlessUnavailable(t, &flakyStore{testStore: l.store, object: l.store.segments(t)[2], to: partition.Latest, respond: notFound}, allOffsets)
	l.Partition = open(t, l.dir, l.opts)
	requireFilled(t, l.Partition, 0, 100)
}

// If the store's path is the mount point, unmounting the volume leaves what looks like an empty store.
func TestRepairKeepsTheObjectsOfAVolumeUnmountedMeanwhile(t *testing.T) {
	l := mostlyCold(t)
	require.NoError(t, l.Close())
	object, objectDir, away := l.store.segments(t)[2], l.store.path("log-0"), l.store.disk.Path("away")
	var gone atomic.Bool
	move := func(from, to string) error {
		for _, id := range names(t, from, "") {
			for _, name := range names(t, filepath.Join(from, id), "") {
				err := errors.Join(vfs.At(filepath.Join(to, id)).MakeDir(), vfs.At(filepath.Join(from, id, name)).Rename(vfs.At(filepath.Join(to, id, name))))
				if err != nil {
					return err
				}
			}
		}
		return nil
	}
	l.store.on(func(_ context.Context, _, name string) error {
		if l.store.path(name) == object && !gone.Swap(true) {
			return move(objectDir, away)
		}
		return nil
	})
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: allOffsets})
	require.ErrorContains(t, err, "that it is mounted")

	require.NoError(t, move(away, objectDir))
	l.Partition = open(t, l.dir, l.opts)
	runRetention(t, l.Partition)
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

// copyStoreThenUpload copies the store after a retention run, uploads more records, and closes the log.
func (l *twoTiers) copyStoreThenUpload(t *testing.T, records int) *testStore {
	runRetention(t, l.Partition)
	old := l.store.clone(t)
	fill(t, l.Partition, records)
	runRetention(t, l.Partition)
	require.NoError(t, l.Close())
	return old
}

func TestRepairRefusesAnOldCopyOfTheStore(t *testing.T) {
	l := newTwoTiers(t, 50)
	old := l.copyStoreThenUpload(t, 50)
	_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old, Cold: allOffsets})
	require.ErrorContains(t, err, "an old copy")
	l.Partition = open(t, l.dir, l.opts)
	runRetention(t, l.Partition)
	requireFilled(t, l.Partition, 0, 100)

	// If that copy is all there is, a retention run makes it the log's store.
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
			runRetention(t, l.Partition)
		},
		"a repair": func(t *testing.T, l *twoTiers) {
			flip(t, l.store.segments(t)[2], 580)
			l.repairCold(t, allOffsets)
		},
		"a backup": func(t *testing.T, l *twoTiers) {
			fill(t, l.Partition, 50)
			runRetention(t, l.Partition)
			l.dir = l.disk.Path("backup")
			require.NoError(t, l.Backup(t.Context(), l.dir))
		},
	} {
		t.Run("from before "+name, func(t *testing.T) {
			l := mostlyCold(t)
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

func TestRepairOfABackupDiscardsWhatTheOriginalDeleted(t *testing.T) {
	l := mostlyCold(t)
	l.dir = l.disk.Path("backup")
	require.NoError(t, errors.Join(l.Backup(t.Context(), l.dir), l.DeleteBefore(20)))
	runRetention(t, l.Partition)
	l.repairCold(t, allOffsets)
	requireAllBut(t, l.Partition, 100, ranges{{From: 0, To: 20}})
}

func TestRepairOfALogsOnlyObjectCutShort(t *testing.T) {
	l := newTwoTiers(t, 15)
	require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
	runRetention(t, l.Partition)
	require.Equal(t, "cl", tiers(l.Partition))
	object := l.store.segments(t)[0]
	replace(t, object, contents(t, object)[:450])
	l.repairCold(t, allOffsets)
	requireAllBut(t, l.Partition, 15, ranges{{From: 4, To: 10}})
}

// incompleteListingStore leaves an object out of its listings.
type incompleteListingStore struct {
	*testStore
	object string
}

func (s incompleteListingStore) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	return func(yield func(tier.Object, error) bool) {
		for o, err := range s.testStore.List(ctx, prefix) {
			if s.path(o.Name) != s.object && !yield(o, err) {
				return
			}
		}
	}
}

func TestRepairKeepsAnIntactObjectThatAListingOmits(t *testing.T) {
	damaged := func(t *testing.T) (l *twoTiers, objects []string) {
		l = newTwoTiers(t, 50)
		require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
		runRetention(t, l.Partition)
		flip(t, file(l.dir, 30, ".log"), 280)
		return l, l.store.segments(t)
	}
	t.Run("an earlier one is missing", func(t *testing.T) {
		l, objects := damaged(t)
		remove(t, objects[1])
		report := l.repairCold(t, nil)
		require.Empty(t, report.Lost())
		requireFilled(t, l.Partition, 0, 50)
	})
	t.Run("it is too long", func(t *testing.T) {
		l, objects := damaged(t)
		replace(t, objects[3], append(contents(t, objects[3]), "appended by mistake"...))
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 50)
	})
	t.Run("it is not listed", func(t *testing.T) {
		l, objects := damaged(t)
		l.repairUnlessUnavailable(t, incompleteListingStore{l.store, objects[3]}, nil)
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 50)
	})
	t.Run("the store is an old copy", func(t *testing.T) {
		l := newTwoTiers(t, 85)
		old := l.copyStoreThenUpload(t, 15)
		flip(t, file(l.dir, 80, ".log"), 280)
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: old})
		require.ErrorContains(t, err, "an old copy")
		l.repairCold(t, nil)
		requireFilled(t, l.Partition, 0, 100)
	})
}

// A remote manifest published in the old copy would name objects that the copy never had.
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
			runRetention(t, p)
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
	return l, l.copyStoreThenUpload(t, 30)
}

// Retention cannot run while a segment is missing, so only Repair can accept such a store as the log's.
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
			runRetention(t, l.Partition)
			requireAllBut(t, l.Partition, 55, test.lost)
			requireAllBut(t, l.restore(t, "log-0"), 50, test.lost)
		})
	}
}

func TestRepairThatTrustsAnEmptyStoreDiscardsOnlyTheRequestedOffsets(t *testing.T) {
	for _, backup := range []bool{false, true} {
		l := mostlyCold(t)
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
		runRetention(t, l.Partition)
		requireAllBut(t, l.Partition, 100, ranges{{From: 0, To: 90}})
	}
}

func TestRepairMakesNoCheckpointFromAnOldCopyOfTheStore(t *testing.T) {
	for _, trust := range []bool{false, true} {
		l, old := withOldCopy(t)
		l.Partition = open(t, l.dir, l.opts)
		require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "0"}))
		runRetention(t, l.Partition)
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
		runRetention(t, l.Partition)
		requireFilled(t, l.Partition, 0, 55)
	}
}

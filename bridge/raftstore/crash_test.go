package raftstore_test

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/raftstore"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
)

// crashesDuring runs call, and returns the disk as a power cut could leave it before each
// operation that changes it.
func crashesDuring(disk *sim.Disk, seed uint64, call func()) (images []*sim.Disk) {
	var mu sync.Mutex
	chance := rand.New(rand.NewPCG(seed, 1))
	disk.SetHook(func(op sim.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Changes() {
			images = append(images, disk.Crash(chance))
		}
		return nil
	})
	call()
	disk.SetHook(nil)
	return images
}

// recovered returns what the store on a crashed disk holds, and checks that it takes more.
func recovered(t *testing.T, image *sim.Disk) state {
	t.Helper()
	defer image.Mount()()
	s, err := raftstore.Open(image.Path("raft"), raftstore.Options{})
	require.NoError(t, err)
	found := stateOf(t, s)
	_, last := boundsOf(t, s)
	require.NoError(t, s.StoreLog(entry(last+1, 1, 10)))
	require.NoError(t, s.SetUint64([]byte("term"), 1))
	require.NoError(t, s.Close())
	return found
}

func TestPowerCutBeforeEveryOperation(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(1, 30)) {
		synctest.Test(t, func(t *testing.T) { // so that no timer adds operations
			chance, disk, model := rand.New(rand.NewPCG(seed, 0)), sim.New().Use(t), raft.NewInmemStore()
			var s *raftstore.Store
			check := func(call func()) {
				before := stateOf(t, model)
				images := crashesDuring(disk, chance.Uint64(), call)
				after := stateOf(t, model)
				for i, image := range images {
					require.Contains(t, []state{before, after}, recovered(t, image), "seed %d, operation %d", seed, i)
				}
				require.Equal(t, after, recovered(t, disk.Crash(nil)), "seed %d: the call was not durable", seed)
			}
			check(func() { s = open(t, disk.Path("raft")) })
			for range 25 {
				step := nextStep(t, chance, model)
				check(func() {
					require.NoError(t, step(s))
					require.NoError(t, step(model))
				})
			}
			check(func() { require.NoError(t, s.Close()) })
		})
	}
}

func TestPowerCutLeavesAPrefixOfALargeCall(t *testing.T) {
	t.Parallel()
	disk := sim.New().Use(t)
	s, list := open(t, disk.Path("raft")), entries(7, 3, 1, 520<<10)
	lengths := map[int]bool{}
	for _, image := range crashesDuring(disk, 0, func() { require.NoError(t, s.StoreLogs(list)) }) {
		found := recovered(t, image).Log
		require.Equal(t, append([]*raft.Log(nil), list[:len(found)]...), found)
		lengths[len(found)] = true
	}
	require.Equal(t, map[int]bool{0: true, 1: true, 2: true, 3: true}, lengths)
}

func TestPowerCutWhileTheStableStoreDropsOldVersions(t *testing.T) {
	t.Parallel()
	disk := sim.New().Use(t)
	s, previous := open(t, disk.Path("raft")), ""
	for i := range uint64(8) {
		value := entry(i, 0, 20<<10).Data // three fill a segment
		for _, image := range crashesDuring(disk, i, func() { require.NoError(t, s.Set([]byte(keys[0]), value)) }) {
			require.Contains(t, []string{previous, string(value)}, recovered(t, image).Stable[keys[0]])
		}
		previous = string(value)
	}
	p, err := partition.Open(disk.Path("raft", "stable"), partition.Options{ReadOnly: true})
	require.NoError(t, err)
	require.Len(t, p.Segments(), 1)
	require.NoError(t, p.Close())
}

// The disk has room for the first batch of the call, and not for the second.
func TestACallThatFindsTheDiskFull(t *testing.T) {
	t.Parallel()
	list := append(entries(1, 3, 1, 10), entry(4, 1, 2<<20))
	for name, afterwards := range map[string]func(*testing.T, *raftstore.Store) (want []*raft.Log){
		"is repeated": func(t *testing.T, s *raftstore.Store) []*raft.Log {
			require.NoError(t, s.StoreLogs(list[2:]))
			return list
		},
		"is replaced": func(t *testing.T, s *raftstore.Store) []*raft.Log {
			require.NoError(t, s.StoreLog(entry(3, 2, 10)))
			var got raft.Log
			require.NoError(t, s.GetLog(3, &got)) // not the entry that was read ahead
			require.Equal(t, entry(3, 2, 10), &got)
			return append(list[:2:2], &got)
		},
		"goes with the whole log": func(t *testing.T, s *raftstore.Store) []*raft.Log {
			require.NoError(t, s.DeleteRange(1, 2))
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := partitiontest.NewDisk(t)
			s := open(t, disk.Path("raft"))
			require.NoError(t, s.StoreLogs(list[:2]))
			disk.SetCapacity(2 << 20)
			require.ErrorIs(t, s.StoreLogs(list[2:]), partition.ErrFull)
			require.Equal(t, list[:2], contents(t, s))

			disk.SetCapacity(-1)
			want := afterwards(t, s)
			require.Equal(t, want, contents(t, s))
			disk.PowerCut()
			require.Equal(t, want, contents(t, open(t, disk.Path("raft"))))
		})
	}
}

func TestAFailedSyncAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	s, term := open(t, disk.Path("raft")), []byte("term")
	require.NoError(t, s.StoreLog(entry(1, 1, 10)))
	require.NoError(t, s.SetUint64(term, 1))
	disk.FailSyncs(syscall.EIO)
	require.ErrorIs(t, s.StoreLog(entry(2, 1, 10)), partition.ErrUnknownOutcome)
	require.ErrorIs(t, s.SetUint64(term, 2), partition.ErrUnknownOutcome)
	disk.FailSyncs(nil)
	require.ErrorIs(t, s.StoreLog(entry(2, 1, 10)), partition.ErrFailed)
	require.Equal(t, entries(1, 1, 1, 10), contents(t, s))
	got, err := s.GetUint64(term)
	require.NoError(t, err)
	require.EqualValues(t, 1, got)
}

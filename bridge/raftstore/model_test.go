package raftstore_test

import (
	"math/rand/v2"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/partition/partitiontest"
)

type store interface {
	raft.LogStore
	raft.StableStore
}

// step is one call, to be made on both the store and the model.
type step func(store) error

var keys = []string{"CurrentTerm", "LastVoteCand", "", "\xff\x00"}

// nextStep picks a call that Raft could make on a log like the model's.
func nextStep(t testing.TB, chance *rand.Rand, model store) step {
	first, last := boundsOf(t, model)
	inside := first + chance.Uint64N(last-first+1)
	deleteRange := func(from, to uint64) step { return func(s store) error { return s.DeleteRange(from, to) } }
	switch kind := chance.IntN(12); {
	case kind < 2:
		key, value := []byte(keys[chance.IntN(len(keys))]), entry(chance.Uint64(), 0, chance.IntN(30)).Data
		return func(s store) error { return s.Set(key, value) }
	case last > 0 && kind < 4:
		return deleteRange(first, inside)
	case last > 0 && kind < 6:
		return deleteRange(inside, last)
	case last > 0 && kind < 7:
		return deleteRange(first, last)
	}
	next := last + 1
	if last == 0 {
		next = 1 + chance.Uint64N([]uint64{3, 40, 1 << 50}[chance.IntN(3)])
	}
	list := entries(next, 1+chance.IntN(8), chance.Uint64N(1000), chance.IntN(300))
	return func(s store) error { return s.StoreLogs(list) }
}

// state is all that a store holds.
type state struct {
	Log    []*raft.Log
	Stable map[string]string
}

func stateOf(t testing.TB, s store) state {
	t.Helper()
	all := state{contents(t, s), map[string]string{}}
	for _, key := range keys {
		value, err := s.Get([]byte(key))
		if err != nil {
			require.EqualError(t, err, "not found")
			continue
		}
		all.Stable[key] = string(value)
	}
	return all
}

func TestModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(10, 300)) {
		chance, disk := rand.New(rand.NewPCG(seed, 0)), partitiontest.NewDisk(t)
		s, model := open(t, disk.Path("raft")), raft.NewInmemStore()
		for i := range 100 {
			step := nextStep(t, chance, model)
			require.NoError(t, step(model))
			require.NoError(t, step(s), "seed %d, step %d", seed, i)
			switch chance.IntN(20) {
			case 0:
				require.NoError(t, s.Close())
				s = open(t, disk.Path("raft"))
			case 1:
				disk.PowerCut()
				s = open(t, disk.Path("raft"))
			}
			first, last := boundsOf(t, model)
			for range 3 { // out of order, and so also in what was read ahead before the step
				var want, got raft.Log
				index := first + chance.Uint64N(last-first+2)
				require.Equal(t, model.GetLog(index, &want), s.GetLog(index, &got))
				require.Equal(t, want, got, "seed %d, step %d", seed, i)
			}
			require.Equal(t, stateOf(t, model), stateOf(t, s), "seed %d, step %d", seed, i)
		}
	}
}

package raftstore_test

import (
	"flag"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/partition/partitiontest"
)

const format1 = "testdata/format-1"

var update = flag.Bool("update", false, "write "+format1+" again, which a released format forbids")

// This must pass for ever, with the files as they are.
func TestFormat1Opens(t *testing.T) {
	disk, want := partitiontest.NewDisk(t), entries(5, 3, 2, 4)
	want[1].Type, want[1].Extensions = raft.LogConfiguration, []byte("more")
	if *update {
		s := open(t, disk.Path("new"))
		require.NoError(t, s.StoreLogs(want))
		require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 2))
		require.NoError(t, s.Set([]byte("LastVoteCand"), []byte("node-1")))
		require.NoError(t, s.Close())
		fixture.Read(t, disk.Path("new")).Save(t, format1)
	}
	fixture.Read(t, format1).Write(t, disk.Path("raft"))
	s := open(t, disk.Path("raft"))
	require.Equal(t, want, contents(t, s))
	term, err := s.GetUint64([]byte("CurrentTerm"))
	require.NoError(t, err)
	vote, err := s.Get([]byte("LastVoteCand"))
	require.NoError(t, err)
	require.Equal(t, []any{uint64(2), "node-1"}, []any{term, string(vote)})
	require.NoError(t, s.StoreLog(entry(8, 2, 4)))
}

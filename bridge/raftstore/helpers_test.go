package raftstore_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/bridge/raftstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open uses small segments, so that a few entries span several.
func open(t testing.TB, dir string) *raftstore.Store {
	t.Helper()
	s, err := raftstore.Open(dir, raftstore.Options{SegmentBytes: 2 << 10})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() }) // the test may have closed it, or cut its power
	return s
}

// entry returns an entry whose contents follow from its index and term.
func entry(index, term uint64, size int) *raft.Log {
	return &raft.Log{
		Index: index, Term: term, Data: bytes.Repeat([]byte{byte(index + term)}, size),
		AppendedAt: time.Unix(int64(term), int64(index%1e9)).UTC(),
	}
}

func entries(first uint64, n int, term uint64, size int) (list []*raft.Log) {
	for i := range uint64(n) {
		list = append(list, entry(first+i, term, size))
	}
	return list
}

func boundsOf(t testing.TB, s raft.LogStore) (first, last uint64) {
	t.Helper()
	first, err := s.FirstIndex()
	require.NoError(t, err)
	last, err = s.LastIndex()
	require.NoError(t, err)
	return first, last
}

// contents reads the whole log, and checks that there is nothing just outside it.
func contents(t testing.TB, s raft.LogStore) (list []*raft.Log) {
	t.Helper()
	first, last := boundsOf(t, s)
	for index := first; index <= last && last > 0; index++ {
		e := new(raft.Log)
		require.NoError(t, s.GetLog(index, e))
		list = append(list, e)
	}
	require.Same(t, raft.ErrLogNotFound, s.GetLog(first-1, new(raft.Log)))
	require.Same(t, raft.ErrLogNotFound, s.GetLog(last+1, new(raft.Log)))
	return list
}

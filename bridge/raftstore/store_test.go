package raftstore_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/raftstore"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
)

func TestEveryFieldComesBack(t *testing.T) {
	t.Parallel()
	list := []*raft.Log{
		{},
		{Data: []byte{}, Extensions: []byte{}},
		{Data: []byte("data"), Type: raft.LogConfiguration, Term: math.MaxUint64},
		{Extensions: []byte("extensions"), Type: 255},
		{AppendedAt: time.Unix(0, 0).UTC()},
		{AppendedAt: time.Unix(1_700_000_000, 123_456_789)},
		{AppendedAt: time.Date(1969, 12, 31, 23, 59, 59, 999_999_999, time.UTC)},
		{AppendedAt: time.Date(-400, 1, 1, 0, 0, 0, 1, time.UTC)},
		{AppendedAt: time.Date(30_000, 1, 1, 0, 0, 0, 1, time.FixedZone("", -7*60))},
	}
	for i, e := range list {
		e.Index = uint64(i + 1)
	}
	dir := partitiontest.NewDisk(t).Path("raft")
	s := open(t, dir)
	require.NoError(t, s.StoreLogs(list))
	require.NoError(t, s.Close())
	s = open(t, dir)
	require.Equal(t, list, contents(t, s))
	got := raft.Log{Extensions: []byte("stale")}
	for i := len(list) - 1; i >= 0; i-- { // backwards, so that nothing is read ahead
		require.NoError(t, s.GetLog(list[i].Index, &got))
		require.Equal(t, *list[i], got)
	}

	for i, offset := range []int{-60, -61, 1, 1 << 30} {
		odd := &raft.Log{Index: uint64(len(list) + 1 + i), AppendedAt: time.Unix(5, 6).In(time.FixedZone("", offset))}
		require.NoError(t, s.StoreLog(odd))
		require.NoError(t, s.GetLog(odd.Index, &got))
		require.Equal(t, time.Unix(5, 6).UTC(), got.AppendedAt)
	}
}

func TestTheLayoutOfAnEntry(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	s := open(t, disk.Path("raft"))
	require.NoError(t, s.StoreLog(&raft.Log{
		Index: 9, Term: 3, Type: raft.LogBarrier, Data: []byte("d"), Extensions: []byte("e"), AppendedAt: time.Time{}.Add(time.Second + 2),
	}))
	require.NoError(t, s.Close())
	p, err := partition.Open(disk.Path("raft", "log"), partition.Options{})
	require.NoError(t, err)
	r, err := p.Get(t.Context(), 9)
	require.NoError(t, err)
	require.Equal(t, partition.Record{
		Offset: 9, Time: r.Time, Value: []byte("d"), Headers: []partition.Header{{Key: "extensions", Value: []byte("e")}},
		Key: []byte{1, 4, 0, 0, 0, 0, 0, 0, 0, 3, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0xff, 0xff},
	}, r)

	_, err = p.Append(partition.Record{Value: []byte("not an entry")})
	require.NoError(t, errors.Join(err, p.Close()))
	require.ErrorIs(t, open(t, disk.Path("raft")).GetLog(10, new(raft.Log)), errors.ErrUnsupported)
}

func TestEntriesAndCallsOverTheDefaultBatchLimit(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir())
	list := append(entries(1, 1, 1, 17<<20), entries(2, 34, 1, 500<<10)...)
	require.NoError(t, s.StoreLogs(list))
	got := contents(t, s)
	require.Len(t, got, len(list))
	for i := range list {
		require.True(t, bytes.Equal(list[i].Data, got[i].Data), "entry %d", i+1)
	}
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	s, list := open(t, disk.Path("raft")), entries(5, 5, 1, 10)
	require.ErrorIs(t, s.StoreLog(entry(0, 1, 1)), fs.ErrInvalid)
	require.ErrorIs(t, s.StoreLog(entry(math.MaxInt64, 1, 1)), fs.ErrInvalid)
	require.NoError(t, s.StoreLogs(list))
	for cause, err := range map[string]error{
		"entry 11 after entry 9":     s.StoreLog(entry(11, 1, 1)),
		"entry 9 after entry 9":      s.StoreLog(entry(9, 2, 1)),
		"entry 12 after entry 10":    s.StoreLogs([]*raft.Log{entry(10, 1, 1), entry(12, 1, 1)}),
		"nil Raft entry":             s.StoreLogs([]*raft.Log{entry(10, 1, 1), nil}),
		"into nil":                   s.GetLog(5, nil),
		"from the middle of 5 to 9":  s.DeleteRange(6, 8),
		"range ends before it start": s.DeleteRange(9, 5),
	} {
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
	require.ErrorIs(t, s.StoreLogs([]*raft.Log{entry(10, 1, 1), {Index: 11, Data: make([]byte, 256<<20)}}), partition.ErrTooLarge)
	require.NoError(t, errors.Join(s.StoreLogs(nil), s.DeleteRange(0, 4), s.DeleteRange(10, math.MaxUint64)))
	require.Equal(t, list, contents(t, s))

	_, err := raftstore.Open("", raftstore.Options{})
	require.ErrorIs(t, err, fs.ErrInvalid)
	dir := filepath.Join(t.TempDir(), "raft")
	_, err = raftstore.Open(dir, raftstore.Options{SegmentBytes: -1})
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.NoDirExists(t, dir)
}

func TestAnEmptyLogTakesAnyIndex(t *testing.T) {
	t.Parallel()
	s := open(t, partitiontest.NewDisk(t).Path("raft"))
	for term, first := range []uint64{100, 103, 104, 1, math.MaxInt64 - 3, 2} {
		list := entries(first, 3, uint64(term), 10)
		require.NoError(t, s.StoreLogs(list))
		require.Equal(t, list, contents(t, s))
		require.NoError(t, s.DeleteRange(0, math.MaxUint64))
		require.Empty(t, contents(t, s))
	}
}

func TestNothingExpires(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	s, list := open(t, disk.Path("raft")), entries(1, 5, 1, 2<<10)
	for _, e := range list {
		require.NoError(t, s.StoreLog(e))
	}
	require.NoError(t, s.Close())
	nextYear := func() time.Time { return time.Now().AddDate(1, 0, 0) }

	// This is how the seglog command opens a partition.
	p, err := partition.Open(disk.Path("raft", "log"), partition.Options{Guest: true, Clock: nextYear})
	require.NoError(t, err)
	require.NoError(t, p.Alter(map[string]string{"retention.ms": "1", "retention.bytes": "1", "max.message.bytes": "1"}))
	_, err = p.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrOwnerPolicy)
	require.NoError(t, p.Close())
	s, list = open(t, disk.Path("raft")), append(list, entry(6, 1, 10))
	require.NoError(t, errors.Join(s.StoreLog(list[5]), s.Close()))

	p, err = partition.Open(disk.Path("raft", "log"), partition.Options{Clock: nextYear})
	require.NoError(t, err)
	_, err = p.Retain(t.Context())
	require.NoError(t, errors.Join(err, p.Close()))
	require.Equal(t, list, contents(t, open(t, disk.Path("raft"))))
}

func TestStableStore(t *testing.T) {
	t.Parallel()
	disk := partitiontest.NewDisk(t)
	s := open(t, disk.Path("raft"))
	_, err := s.Get([]byte("vote"))
	require.EqualError(t, err, "not found")
	term, err := s.GetUint64([]byte("term"))
	require.Same(t, raftstore.ErrKeyNotFound, err)
	require.Zero(t, term)

	value := []byte("node-1")
	require.NoError(t, errors.Join(s.Set([]byte("vote"), value), s.SetUint64([]byte("term"), math.MaxUint64)))
	for range 2 {
		clear(value) // the store shares memory with no caller
		value, err = s.Get([]byte("vote"))
		require.NoError(t, err)
		require.Equal(t, "node-1", string(value))
	}
	disk.PowerCut()
	s = open(t, disk.Path("raft"))
	term, err = s.GetUint64([]byte("term"))
	require.NoError(t, err)
	require.Equal(t, uint64(math.MaxUint64), term)
	_, err = s.GetUint64([]byte("vote"))
	require.ErrorIs(t, err, fs.ErrInvalid)
}

func TestOpenRefusesHalfAStore(t *testing.T) {
	t.Parallel()
	for _, half := range []string{"log", "stable"} {
		dir := t.TempDir()
		s := open(t, dir)
		require.NoError(t, errors.Join(s.SetUint64([]byte("term"), 1), s.StoreLog(entry(1, 1, 1)), s.Close()))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, half)))
		_, err := raftstore.Open(dir, raftstore.Options{})
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestLockedAndClosed(t *testing.T) {
	t.Parallel()
	dir := partitiontest.NewDisk(t).Path("raft")
	s := open(t, dir)
	_, err := raftstore.Open(dir, raftstore.Options{})
	require.ErrorIs(t, err, partition.ErrLocked)
	require.True(t, s.IsMonotonic())
	require.NoError(t, s.Close())

	_, firstErr := s.FirstIndex()
	_, lastErr := s.LastIndex()
	_, getErr := s.Get(nil)
	for _, err := range []error{firstErr, lastErr, getErr, s.Set(nil, nil), s.GetLog(1, new(raft.Log)), s.StoreLog(entry(1, 1, 1)), s.DeleteRange(1, 1)} {
		require.ErrorIs(t, err, partition.ErrClosed)
	}
}

func TestOnlyThisPackageLinksRaft(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil && runtime.GOOS == "windows" {
		t.Skip("there is no go command for Windows to list the imports with, as under wine")
	}
	t.Parallel()
	_, err := exec.LookPath("go")
	if err != nil && runtime.GOOS == "windows" {
		t.Skip("there is no go command for Windows, as under wine")
	}
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../partition/...", "../../topic", "../../cmd/seglog").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "seglog/topic\n")
	require.NotContains(t, string(out), "hashicorp")
}

func TestFakeTimePassesWhileCallsWaitForAStalledSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		s := open(t, disk.Path("raft"))
		time.AfterFunc(time.Minute, disk.StallSyncs())
		calls := []func() error{
			func() error { return s.StoreLogs(entries(1, 3, 1, 10)) },
			func() error { return s.DeleteRange(1, 1) },
			func() error { return s.SetUint64([]byte("term"), 1) },
			func() error { return s.SetUint64([]byte("vote"), 1) },
		}
		results := make(chan error)
		for _, call := range calls {
			go func() { results <- call() }()
			synctest.Wait()
		}
		for range calls {
			require.NoError(t, <-results)
		}
		require.Equal(t, entries(2, 2, 1, 10), contents(t, s))
	})
}

func TestAStableStoreInAnotherLayoutIsRefused(t *testing.T) {
	for _, key := range [][]byte{nil, {2}, {1, 0}} {
		dir := partitiontest.NewDisk(t).Path("raft")
		require.NoError(t, open(t, dir).Close())
		p, err := partition.Open(filepath.Join(dir, "stable"), partition.Options{})
		require.NoError(t, err)
		_, err = p.Append(partition.Record{Key: key})
		require.NoError(t, errors.Join(err, p.Close()))
		_, err = raftstore.Open(dir, raftstore.Options{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

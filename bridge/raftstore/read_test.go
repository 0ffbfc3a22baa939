package raftstore_test

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/raftstore"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/partition/partitiontest"
)

func TestReadsBesideWritesAndDeletions(t *testing.T) {
	t.Parallel()
	s := open(t, partitiontest.NewDisk(t).Path("raft"))
	done := make(chan struct{})
	var readers sync.WaitGroup
	defer readers.Wait()
	defer close(done)
	for _, stride := range []uint64{1, 1, 7} {
		readers.Go(func() {
			for i := uint64(0); ; i += stride {
				select {
				case <-done:
					return
				default:
					runtime.Gosched()
				}
				var got raft.Log
				err := s.GetLog(1+i%30, &got)
				isRight := err == nil && assert.ObjectsAreEqual(entry(1+i%30, got.Term, 200), &got)
				if !isRight && !errors.Is(err, raft.ErrLogNotFound) {
					t.Errorf("entry %d is %v, with the error %v", 1+i%30, got, err)
					return
				}
			}
		})
	}
	for term := uint64(1); term < 60; term += 2 {
		require.NoError(t, s.StoreLogs(entries(1, 20, term, 200)))
		require.NoError(t, s.DeleteRange(11, 20))
		require.NoError(t, s.StoreLogs(entries(11, 20, term+1, 200)))
		require.NoError(t, s.DeleteRange(1, 5))
		require.Equal(t, append(entries(6, 5, term, 200), entries(11, 20, term+1, 200)...), contents(t, s))
		require.NoError(t, s.DeleteRange(6, 30))
	}
}

func TestReadsDoNotWaitForASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := partitiontest.NewDisk(t)
		s, list := open(t, disk.Path("raft")), entries(1, 4, 1, 10)
		require.NoError(t, s.StoreLogs(list[:3]))
		resume := disk.StallSyncs()
		stored := make(chan error)
		go func() { stored <- s.StoreLog(list[3]) }()
		synctest.Wait()
		require.Equal(t, list[:3], contents(t, s))
		resume()
		require.NoError(t, <-stored)
	})
}

func TestEntriesBelongToTheCaller(t *testing.T) {
	t.Parallel()
	s := open(t, partitiontest.NewDisk(t).Path("raft"))
	list := entries(1, 5, 1, 10)
	require.NoError(t, s.StoreLogs(list))
	for _, e := range append(list, contents(t, s)...) {
		clear(e.Data)
	}
	require.Equal(t, entries(1, 5, 1, 10), contents(t, s))
}

func TestReadingInOrderReadsEachBatchAFewTimes(t *testing.T) {
	t.Parallel()
	const batches, perBatch, size = 4, 64, 4 << 10
	disk := sim.New().Use(t)
	s := open(t, disk.Path("raft"))
	for i := range uint64(batches) {
		require.NoError(t, s.StoreLogs(entries(1+i*perBatch, perBatch, 1, size)))
	}
	before := disk.Usage().BytesRead
	require.Len(t, contents(t, s), batches*perBatch)
	read := disk.Usage().BytesRead - before
	require.GreaterOrEqual(t, read, int64(batches*perBatch*size))
	require.Less(t, read, int64(3*batches*perBatch*size))
}

func TestEveryByteFlipped(t *testing.T) {
	t.Parallel()
	disk, list := sim.New().Use(t), entries(1, 6, 1, 5)
	list[1].Extensions = []byte("x")
	s := open(t, disk.Path("raft"))
	require.NoError(t, errors.Join(s.StoreLogs(list[:3]), s.StoreLogs(list[3:]), s.Close()))
	const segment = "00000000000000000001.log"
	data, err := vfs.At(disk.Path("raft", "log", segment)).ReadFile()
	require.NoError(t, err)

	for at := range data {
		image := disk.Kill()
		unmount := image.Mount()
		s, err := raftstore.Open(image.Path("raft"), raftstore.Options{})
		require.NoError(t, err)
		image.Rot(image.Path("raft", "log", segment), int64(at), 0x10)
		refused := 0
		for _, want := range list {
			var got raft.Log
			if err := s.GetLog(want.Index, &got); err != nil {
				require.ErrorIs(t, err, partition.ErrCorrupt, "byte %d", at)
				refused++
			} else {
				require.Equal(t, *want, got, "byte %d", at)
			}
		}
		if at == bytes.Index(data, list[4].Data) {
			require.Equal(t, 3, refused)
		}
		require.NoError(t, s.Close())
		unmount()
	}
}

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// BenchmarkAppend measures appends that survive a kill, rolls included. The baseline is
// one write call for each batch.
func BenchmarkAppend(b *testing.B) {
	pwrite := unsynced
	pwrite.NoMappedWrites = true
	for _, n := range []int{1, 100} {
		b.Run(fmt.Sprintf("batch=%d/floor-write", n), func(b *testing.B) { bursts(b, n, fileSink(b, n)) })
		b.Run(fmt.Sprintf("batch=%d/mapped", n), func(b *testing.B) { bursts(b, n, partitionSink(b, n, unsynced)) })
		b.Run(fmt.Sprintf("batch=%d/pwrite", n), func(b *testing.B) { bursts(b, n, partitionSink(b, n, pwrite)) })
	}
}

// sink creates a log in dir, and returns the functions that append to it and close it.
type sink func(dir string) (appendBatch, closeLog func() error)

func fileSink(b *testing.B, n int) sink {
	data := randomBytes(batchSize + (n-1)*(batchSize-61))
	return func(dir string) (func() error, func() error) {
		f, err := os.Create(filepath.Join(dir, "floor"))
		require.NoError(b, err)
		return func() error { _, err := f.Write(data); return err }, f.Close
	}
}

func partitionSink(b *testing.B, n int, opts partition.Options) sink {
	batch := records(n)
	return func(dir string) (func() error, func() error) {
		p, err := partition.Open(dir, opts)
		require.NoError(b, err)
		return func() error { _, err := p.Append(batch...); return err }, p.Close
	}
}

// bursts times appends of n records into logs of four segments, each deleted
// before the next starts. The first log is an untimed warm-up: in a virtual machine,
// faulting in a page that was not used recently can take longer than filling it.
func bursts(b *testing.B, n int, start sink) {
	dir := filepath.Join(b.TempDir(), "burst")
	burst := func(batches int, timed bool) {
		require.NoError(b, os.Mkdir(dir, 0o700))
		appendBatch, closeLog := start(dir)
		if timed {
			b.StartTimer()
		}
		for range batches {
			check(b, appendBatch())
		}
		b.StopTimer()
		require.NoError(b, errors.Join(closeLog(), os.RemoveAll(dir)))
	}
	burst(stored/n, false)
	b.ResetTimer()
	b.ReportAllocs()
	for left := b.N; left > 0; left -= stored / n {
		burst(min(left, stored/n), true)
	}
	reportRate(b, b.N*n)
}

// BenchmarkAppendSynced measures appends that survive power loss. The baseline is a
// write and an fsync for each.
func BenchmarkAppendSynced(b *testing.B) {
	b.Run("floor-write-fsync", func(b *testing.B) {
		f, data := rawFile(b), randomBytes(batchSize)
		for b.Loop() {
			_, err := f.Write(data)
			check(b, err)
			check(b, f.Sync())
		}
		reportRate(b, b.N)
	})
	for _, run := range []struct {
		name     string
		writers  int
		interval time.Duration // if set, each writer calls Sync after each append
	}{{"writers=1", 1, 0}, {"writers=64", 64, 0}, {"writers=64-calling-sync", 64, time.Hour}} {
		b.Run(run.name, func(b *testing.B) {
			p, record := open(b, b.TempDir(), partition.Options{SegmentBytes: segmentBytes, SyncInterval: run.interval}), records(1)[0]
			var taken atomic.Int64
			var group sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range run.writers {
				group.Go(func() {
					for taken.Add(1) <= int64(b.N) {
						_, err := p.Append(record)
						if err == nil && run.interval > 0 {
							err = p.Sync()
						}
						if err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			group.Wait()
			reportRate(b, b.N)
			b.ReportMetric(float64(b.N)/float64(p.Stats().Syncs), "appends/sync")
		})
	}
}

package bench

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/seglog/seglog/partition"
)

// BenchmarkAppend measures appends that survive a kill, rolls included, beside
// one write call for each batch.
func BenchmarkAppend(b *testing.B) {
	pwrite := unsynced
	pwrite.NoMappedWrites = true
	for _, n := range []int{1, 100} {
		b.Run(fmt.Sprintf("batch=%d/floor-write", n), func(b *testing.B) {
			f, data := rawFile(b), noise(batchSize+(n-1)*(batchSize-61))
			for b.Loop() {
				_, err := f.Write(data)
				check(b, err)
			}
			reportRate(b, b.N*n)
		})
		b.Run(fmt.Sprintf("batch=%d/mapped", n), func(b *testing.B) { benchmarkAppend(b, unsynced, n) })
		b.Run(fmt.Sprintf("batch=%d/pwrite", n), func(b *testing.B) { benchmarkAppend(b, pwrite, n) })
	}
}

func benchmarkAppend(b *testing.B, opts partition.Options, n int) {
	p, batch := open(b, b.TempDir(), opts), records(n)
	b.ReportAllocs()
	for b.Loop() {
		_, err := p.Append(batch...)
		check(b, err)
	}
	reportRate(b, b.N*n)
}

// BenchmarkAppendSynced measures appends that survive power loss, beside a write
// and an fsync for each.
func BenchmarkAppendSynced(b *testing.B) {
	b.Run("floor-write-fsync", func(b *testing.B) {
		f, data := rawFile(b), noise(batchSize)
		for b.Loop() {
			_, err := f.Write(data)
			check(b, err)
			check(b, f.Sync())
		}
		reportRate(b, b.N)
	})
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprintf("writers=%d", writers), func(b *testing.B) {
			p, record := open(b, b.TempDir(), partition.Options{SegmentBytes: segmentBytes}), records(1)[0]
			var taken atomic.Int64
			var group sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range writers {
				group.Go(func() {
					for taken.Add(1) <= int64(b.N) {
						if _, err := p.Append(record); err != nil {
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

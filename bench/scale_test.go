package bench

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// Each benchmark here runs at one size and at ten times that.
func atTwoSizes(b *testing.B, unit string, large int, run func(b *testing.B, size int)) {
	for _, size := range []int{large / 10, large} {
		b.Run(fmt.Sprintf("%s=%d", unit, size), func(b *testing.B) { run(b, size) })
	}
}

// BenchmarkScaleSegments opens a log of many segments, and then reads it through.
func BenchmarkScaleSegments(b *testing.B) {
	atTwoSizes(b, "segments", 10_000, func(b *testing.B, segments int) {
		dir, opts := b.TempDir(), partition.Options{SegmentBytes: 8 * batchSize, SyncInterval: time.Second}
		opts.Properties = map[string]string{"index.interval.bytes": "1000"}
		p := open(b, dir, opts)
		fill(b, p, 8*segments, 1)
		for b.Loop() {
			b.StopTimer()
			require.NoError(b, p.Close())
			b.StartTimer()
			p = open(b, dir, opts)
		}
		require.Len(b, p.Segments(), segments)

		descriptors, mappings := 0, 0
		for record, err := range p.Records(b.Context(), partition.Earliest) {
			check(b, err)
			if record.Offset%800 == 0 {
				entries, _ := os.ReadDir("/proc/self/fd") // on Linux
				maps, _ := os.ReadFile("/proc/self/maps")
				descriptors, mappings = max(descriptors, len(entries)), max(mappings, strings.Count(string(maps), dir))
			}
		}
		b.ReportMetric(float64(descriptors), "descriptors")
		b.ReportMetric(float64(mappings), "mappings")
	})
}

// BenchmarkScaleQuietPartitions opens many partitions and appends a little to each.
func BenchmarkScaleQuietPartitions(b *testing.B) {
	atTwoSizes(b, "partitions", 1000, func(b *testing.B, count int) {
		var used int64
		for b.Loop() {
			root, list := b.TempDir(), make([]*partition.Partition, count)
			for i := range list {
				list[i] = open(b, filepath.Join(root, fmt.Sprint(i)), partition.Options{SyncInterval: time.Duration(i%2) * time.Second})
				fill(b, list[i], 10, 1)
			}
			used = diskSpace(b, root)
			for _, p := range list {
				require.NoError(b, p.Close())
			}
		}
		b.ReportMetric(float64(used)/float64(count)/1024, "KiB/partition")
	})
}

// diskSpace rounds each file up to whole blocks. None is sparse.
func diskSpace(b *testing.B, root string) (space int64) {
	require.NoError(b, filepath.Walk(root, func(_ string, info os.FileInfo, err error) error {
		if err == nil {
			space += (info.Size() + 4095) / 4096 * 4096
		}
		return err
	}))
	return space
}

// BenchmarkScaleRecovery opens a log as a kill leaves it, with one large segment of
// which all but the last MiB was synced. The baseline is one read of that segment.
func BenchmarkScaleRecovery(b *testing.B) {
	atTwoSizes(b, "MiB", 1000, func(b *testing.B, mib int) {
		const segment = "00000000000000000000.log"
		live, opts := b.TempDir(), partition.Options{SyncInterval: time.Hour}
		p := open(b, live, opts)
		fill(b, p, (mib-1)<<20/batchSize, 1)
		for record := records(1); p.Stats().Bytes < int64(mib)<<20; {
			_, err := p.Append(record...)
			check(b, err)
		}

		var reading time.Duration
		for b.Loop() {
			b.StopTimer()
			killed := filepath.Join(b.TempDir(), "killed")
			require.NoError(b, os.CopyFS(killed, os.DirFS(live)))
			f, err := os.OpenFile(filepath.Join(killed, segment), os.O_RDWR, 0)
			require.NoError(b, errors.Join(err, f.Sync()))
			began := time.Now()
			_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, 256<<10))
			reading += time.Since(began)
			require.NoError(b, errors.Join(err, f.Close()))

			b.StartTimer()
			recovered := open(b, killed, opts)
			b.StopTimer()
			require.Equal(b, p.EndOffset(), recovered.EndOffset())
			require.NoError(b, errors.Join(recovered.Close(), os.RemoveAll(killed)))
			b.StartTimer()
		}
		b.ReportMetric(reading.Seconds()/b.Elapsed().Seconds(), "x-faster-than-reading")
	})
}

// BenchmarkScaleHeap reports the live heap after writing a log and reading it back.
func BenchmarkScaleHeap(b *testing.B) {
	atTwoSizes(b, "MiB", 2000, func(b *testing.B, mib int) {
		var grown int64
		for b.Loop() {
			dir, before := b.TempDir(), liveHeap()
			p := open(b, dir, unsynced)
			fill(b, p, mib<<20/batchSize, 1)
			require.EqualValues(b, p.EndOffset(), readReused(b, p))
			grown = liveHeap() - before
			require.NoError(b, errors.Join(p.Close(), os.RemoveAll(dir)))
		}
		b.ReportMetric(float64(grown)/1024, "KiB-heap")
	})
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second collection empties each sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

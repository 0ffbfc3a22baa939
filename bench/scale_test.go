package bench

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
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

// operation is one call whose cost should not depend on the size of the log.
type operation struct {
	name string
	call func() error
}

func runOperations(b *testing.B, operations []operation) {
	for _, op := range operations {
		b.Run(op.name, func(b *testing.B) {
			b.ReportAllocs()
			check(b, op.call())
			for b.Loop() {
				check(b, op.call())
			}
		})
	}
}

func second[T any](_ T, err error) error { return err }

// ofSegments returns a log with one record in each segment, which retention keeps at that size.
func ofSegments(b *testing.B, dir string, segments int, opts partition.Options) *partition.Partition {
	opts.SegmentBytes, opts.SyncInterval = batchSize, time.Second
	opts.Retention = retention.MaxBytes(int64(segments) * batchSize)
	p := open(b, dir, opts)
	fill(b, p, segments, 1)
	require.NoError(b, second(p.Retain(b.Context())))
	return p
}

func operationsOnSegments(b *testing.B, p *partition.Partition) []operation {
	ctx, record := b.Context(), records(1)
	return []operation{
		{"Stats", func() error { p.Stats(); return nil }},
		{"Get", func() error { return second(p.Get(ctx, p.EndOffset()-2)) }},
		{"OffsetAt", func() error { return second(p.OffsetAt(ctx, time.Now())) }},
		{"idle Retain", func() error { return second(p.Retain(ctx)) }},
		{"roll and Retain", func() error { return errors.Join(second(p.Append(record...)), second(p.Retain(ctx))) }},
	}
}

// BenchmarkScaleLocalSegments makes single calls on a long log that has a disk budget.
func BenchmarkScaleLocalSegments(b *testing.B) {
	atTwoSizes(b, "segments", 10_000, func(b *testing.B, segments int) {
		dir := b.TempDir()
		p := ofSegments(b, dir, segments, partition.Options{Properties: map[string]string{"disk.budget.bytes": "10000000000"}})
		operations := operationsOnSegments(b, p)
		runOperations(b, operations)

		readOnly, rollAndRetain := open(b, dir, partition.Options{ReadOnly: true}), operations[len(operations)-1].call
		runOperations(b, []operation{{"the same and a read-only Get", func() error {
			return errors.Join(rollAndRetain(), second(readOnly.Get(b.Context(), p.EndOffset()-1)))
		}}})
	})
}

// BenchmarkScaleColdSegments makes single calls on a log whose sealed segments are all evicted.
// Each "roll and Retain" uploads, publishes, evicts and deletes one segment.
func BenchmarkScaleColdSegments(b *testing.B) {
	atTwoSizes(b, "segments", 10_000, func(b *testing.B, segments int) {
		store, err := tier.Dir(b.TempDir())
		require.NoError(b, err)
		p := ofSegments(b, b.TempDir(), segments, partition.Options{Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
		require.Equal(b, segments-1, p.Stats().ColdSegments)
		runOperations(b, operationsOnSegments(b, p))
	})
}

// BenchmarkScaleCursors works on one cursor among many.
func BenchmarkScaleCursors(b *testing.B) {
	atTwoSizes(b, "cursors", 10_000, func(b *testing.B, cursors int) {
		dir := b.TempDir()
		p := open(b, dir, partition.Options{})
		fill(b, p, 1, 1)
		for i := range cursors {
			check(b, p.CommitCursor(fmt.Sprint(i), 0))
		}
		readOnly := open(b, dir, partition.Options{ReadOnly: true})
		var offset int64
		runOperations(b, []operation{
			{"Cursor", func() error { return second(p.Cursor("0")) }},
			{"read-only Cursor", func() error { return second(readOnly.Cursor("0")) }},
			{"commit", func() error { offset = 1 - offset; return p.CommitCursor("0", offset) }},
			{"create and delete", func() error { return errors.Join(p.CommitCursor("new", 0), p.DeleteCursor("new")) }},
			{"idle Retain", func() error { return second(p.Retain(b.Context())) }},
		})
	})
}

// BenchmarkScaleFollowers reports the time to hand one record to one of many followers.
func BenchmarkScaleFollowers(b *testing.B) {
	atTwoSizes(b, "followers", 1000, func(b *testing.B, followers int) {
		p, record := open(b, b.TempDir(), unsynced), records(1)
		var running, delivered sync.WaitGroup
		for range followers {
			running.Go(func() {
				for _, err := range p.Follow(b.Context(), 0) {
					if err == nil {
						delivered.Done()
					}
				}
			})
		}
		for b.Loop() {
			delivered.Add(followers)
			check(b, second(p.Append(record...)))
			delivered.Wait()
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*followers), "ns/delivery")
		require.NoError(b, p.Close())
		running.Wait()
	})
}

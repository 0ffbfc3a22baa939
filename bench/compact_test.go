package bench

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

var compactedKeys = flag.Int("compacted-keys", 100_000, "the larger `number` of keys in BenchmarkScaleCompaction")

// BenchmarkScaleCompaction compacts a log in which each key was written twice, so half of it goes.
// The time is for each record that the log had. The heap is the most that was added to it, with
// the garbage that was not yet collected.
func BenchmarkScaleCompaction(b *testing.B) {
	atTwoSizes(b, "keys", *compactedKeys, func(b *testing.B, keys int) {
		opts := unsynced
		opts.Properties = map[string]string{"cleanup.policy": "compact"}
		var grown int64
		for b.Loop() {
			b.StopTimer()
			dir := b.TempDir()
			p := open(b, dir, opts)
			writeEachKey(b, p, keys, 7919)
			writeEachKey(b, p, keys, 104_729)
			before, stop := liveHeap(), watchHeap()
			b.StartTimer()
			result, err := p.Compact(b.Context())
			b.StopTimer()
			grown = max(grown, stop()-before)
			require.NoError(b, errors.Join(err, p.Close(), os.RemoveAll(dir)))
			require.EqualValues(b, keys, result.RemovedRecords)
			b.StartTimer()
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*2*keys), "ns/record")
		b.ReportMetric(float64(grown)/(1<<20), "MiB-peak-heap")
	})
}

// writeEachKey writes 100 bytes to each of a number of 16-byte keys, in batches of 100. A prime
// stride decides their order.
func writeEachKey(b *testing.B, p *partition.Partition, keys int, stride int64) {
	batch, value := make([]partition.Record, 100), randomBytes(100)
	for first := 0; first < keys; first += len(batch) {
		batch = batch[:min(len(batch), keys-first)]
		for i := range batch {
			batch[i].Key, batch[i].Value = fmt.Appendf(batch[i].Key[:0], "%016d", int64(first+i)*stride%int64(keys)), value
		}
		check(b, second(p.Append(batch...)))
	}
	require.NoError(b, p.Sync())
}

// watchHeap samples the size of the heap's objects each millisecond, until stop returns the largest.
func watchHeap() (stop func() int64) {
	result, sample := make(chan int64), []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	go func() {
		for peak := int64(0); ; {
			metrics.Read(sample)
			peak = max(peak, int64(sample[0].Value.Uint64()))
			select {
			case result <- peak:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() int64 { return <-result }
}

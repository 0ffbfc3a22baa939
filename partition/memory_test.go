package partition_test

import (
	"context"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// The tests that measure the heap are not parallel, and use real files, which are not in it.

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second collection empties each sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// allocatedBy returns how many bytes are allocated while f runs.
func allocatedBy(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// appendBatches appends batches of count records, each a copy of record.
func appendBatches(t testing.TB, p *partition.Partition, batches, count int, record Record) {
	t.Helper()
	records := make([]Record, count)
	for i := range records {
		records[i] = record
	}
	for range batches {
		_, err := p.Append(records...)
		require.NoError(t, err)
	}
}

func unsyncedWith(codec string) Options {
	return Options{SyncInterval: time.Hour, Properties: map[string]string{"compression.type": codec}}
}

// consumers are the ways to read a log to its end. Each calls seen for every record.
var consumers = map[string]func(ctx context.Context, p *partition.Partition, seen func()){
	"Follow": func(ctx context.Context, p *partition.Partition, seen func()) {
		for _, err := range p.Follow(ctx, 0) {
			if err == nil {
				seen()
			}
		}
	},
	"Reader":       consumeWith(partition.ReaderOptions{Follow: true}),
	"ReuseBuffers": consumeWith(partition.ReaderOptions{Follow: true, ReuseBuffers: true}),
	"polling":      consumeWith(partition.ReaderOptions{ReuseBuffers: true}),
}

func consumeWith(opts partition.ReaderOptions) func(context.Context, *partition.Partition, func()) {
	return func(ctx context.Context, p *partition.Partition, seen func()) {
		r, err := p.NewReader(0, opts)
		for err == nil {
			var records []Record
			records, err = r.Read(ctx)
			for range records {
				seen()
			}
			if err == io.EOF { //nolint:errorlint // io.EOF must not be wrapped
				err = nil
				time.Sleep(time.Second)
			}
		}
	}
}

func TestIdleReadersGiveMemoryBack(t *testing.T) {
	const readers, records = 10, 400
	record := Record{Value: make([]byte, 1000), Headers: make([]partition.Header, 10)}
	for name, consume := range consumers {
		for codec, perBatch := range map[string]int{"uncompressed": 1, "lz4": records} {
			synctest.Test(t, func(t *testing.T) {
				p := open(t, t.TempDir(), unsyncedWith(codec))
				ctx, cancel := context.WithCancel(t.Context())
				var group sync.WaitGroup
				var seen atomic.Int64
				appendBatches(t, p, records/perBatch, perBatch, record)
				before := liveHeap()
				for range readers {
					group.Go(func() { consume(ctx, p, func() { seen.Add(1) }) })
				}
				synctest.Wait()
				assert.EqualValues(t, readers*records, seen.Load())
				assert.Less(t, liveHeap()-before, int64(readers*16<<10), "%s, %s", name, codec)
				cancel()
				group.Wait()
			})
		}
	}
}

func TestSmallCallsDoNotKeepLargeBuffers(t *testing.T) {
	for _, codec := range []string{"uncompressed", "snappy", "zstd"} {
		opts := unsyncedWith(codec)
		opts.Properties["max.message.bytes"] = "33554432"
		p := open(t, t.TempDir(), opts)
		r, err := p.NewReader(0, partition.ReaderOptions{ReuseBuffers: true})
		require.NoError(t, err)
		// A collection between the calls leaves the pools with only what the calls use.
		heapAfter := func(sizes ...int) int64 {
			for _, size := range sizes {
				appendBatches(t, p, 1, 1, Record{Value: make([]byte, size)})
				_, err := p.Get(t.Context(), p.EndOffset()-1)
				require.NoError(t, err)
				_, err = r.Read(t.Context())
				require.NoError(t, err)
				runtime.GC()
			}
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before := heapAfter(10)
		require.Less(t, heapAfter(24<<20, 10, 10, 10)-before, int64(16<<20), codec)
		runtime.KeepAlive(r)
	}
}

func TestWritersGiveMemoryBack(t *testing.T) {
	before := liveHeap()
	for range 4 {
		p := open(t, t.TempDir(), Options{})
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				_, err := p.Append(Record{Value: make([]byte, 200<<10)})
				assert.NoError(t, err)
			})
		}
		group.Wait()
	}
	require.Less(t, liveHeap()-before, int64(200<<10))
}

func TestIdleColdCacheIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := tier.Dir(t.TempDir())
		require.NoError(t, err)
		p := open(t, t.TempDir(), Options{Tier: store, SyncInterval: time.Hour, Properties: map[string]string{"local.retention.bytes": "0"}})
		appendBatches(t, p, 40, 1, Record{Value: make([]byte, 100<<10)})
		require.NoError(t, p.Roll())
		result, err := p.Retain(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, result.Evicted)

		before := liveHeap()
		for range 2 {
			require.Len(t, readAll(t, p), 40)
			require.Greater(t, liveHeap()-before, int64(3<<20))
			time.Sleep(30 * time.Second)
			synctest.Wait()
			require.Less(t, liveHeap()-before, int64(200<<10))
		}
	})
}

func TestMaxBytesCountsWhatIsAllocated(t *testing.T) {
	manyHeaders := Record{Headers: make([]partition.Header, 100_000)} // 4 MB when decoded
	for name, test := range map[string]struct {
		codec             string
		batches, perBatch int
		record            Record
		from, most        int64
	}{
		"empty headers":           {"uncompressed", 20, 1, manyHeaders, 0, 5 << 20},
		"compressed headers":      {"snappy", 1, 10, manyHeaders, 0, 14 << 20},
		"from inside a batch":     {"uncompressed", 1, 5, manyHeaders, 3, 6 << 20},
		"empty records":           {"uncompressed", 500, 100, Record{}, 0, 64 << 10},
		"highly compressed zeros": {"zstd", 50, 1, Record{Value: make([]byte, 1<<20)}, 0, 12 << 20},
	} {
		p := open(t, t.TempDir(), unsyncedWith(test.codec))
		appendBatches(t, p, test.batches, test.perBatch, test.record)
		_, err := p.Get(t.Context(), 0) // sets the codec up
		require.NoError(t, err)
		for _, reuse := range []bool{false, true} {
			r, err := p.NewReader(test.from, partition.ReaderOptions{MaxBytes: 1024, MaxRecords: 1 << 30, ReuseBuffers: reuse})
			require.NoError(t, err)
			allocated := allocatedBy(func() { _, err = r.Read(t.Context()) })
			require.NoError(t, err)
			assert.Less(t, allocated, test.most, name)
		}
	}
}

func TestReusedHeadersDoNotPileUpInALongBatch(t *testing.T) {
	p := open(t, t.TempDir(), unsyncedWith("lz4"))
	records := make([]Record, 1000)
	for i := range records {
		records[i].Headers = make([]partition.Header, 200)
		records[i].Headers[0].Value = value(int64(i))
	}
	require.NoError(t, p.AppendAt(0, records...))
	r, err := p.NewReader(0, partition.ReaderOptions{MaxBytes: 20 << 10, ReuseBuffers: true})
	require.NoError(t, err)
	before := liveHeap()
	for r.Offset() < 900 {
		got, err := r.Read(t.Context())
		require.NoError(t, err)
		for _, record := range got {
			require.Equal(t, value(record.Offset), record.Headers[0].Value)
		}
	}
	require.Less(t, liveHeap()-before, int64(1<<20))
	runtime.KeepAlive(r)
	runtime.KeepAlive(records)
}

func TestPreallocatedSpaceIsGivenBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		for _, trickle := range []int{0, 1} {
			synctest.Test(t, func(t *testing.T) {
				disk := sim.New().Use(t)
				p := open(t, disk.Path("log"), opts)
				appendBatches(t, p, 128, 1, Record{Value: make([]byte, 32<<10)})
				for range 5 {
					time.Sleep(time.Second)
					synctest.Wait() // for a timer that fires at the same instant
					fill(t, p, trickle)
				}
				require.Less(t, disk.Usage().Bytes-p.Stats().Bytes, int64(256<<10))

				require.NoError(t, p.Sync())
				_, dir := crash(t, disk)
				require.Len(t, readAll(t, p), 128+5*trickle)
				require.Len(t, readAll(t, open(t, dir, opts)), 128+5*trickle)
			})
		}
	})
}

func TestSteadyAppendsKeepTheirPreallocatedSpace(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			p := open(t, disk.Path("log"), opts)
			disk.SetHook(func(op sim.Op) error {
				assert.NotEqual(t, sim.Truncate, op.Kind)
				return nil
			})
			for range 200 {
				appendBatches(t, p, 1, 1, Record{Value: make([]byte, 20<<10)})
				time.Sleep(50 * time.Millisecond)
			}
			disk.SetHook(nil)
		})
	})
}

// Followers that wait share their buffers, so each must still get its own records, and a
// collection must not make every one of them allocate.
func TestWaitingFollowersShareBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const followers, rounds = 60, 5
		p := open(t, t.TempDir(), unsyncedWith("uncompressed"))
		kept := make([][]Record, followers)
		for i := range followers {
			reuse := i%2 == 0
			r, err := p.NewReader(0, partition.ReaderOptions{Follow: true, ReuseBuffers: reuse})
			require.NoError(t, err)
			go func() {
				for records, err := r.Read(t.Context()); err == nil; records, err = r.Read(t.Context()) {
					assert.Equal(t, value(records[0].Offset), records[0].Headers[0].Value)
					if !reuse {
						kept[i] = append(kept[i], records...)
					}
				}
			}()
		}
		var allocated []int64 // how many followers run at once is up to the scheduler
		for offset := range int64(rounds) {
			synctest.Wait()
			runtime.GC()
			allocated = append(allocated, allocatedBy(func() {
				appendBatches(t, p, 1, 1, Record{Value: value(offset), Headers: []partition.Header{{Value: value(offset)}}})
				synctest.Wait()
			}))
		}
		require.Less(t, slices.Min(allocated[1:]), int64(followers*8<<10))
		for i := 1; i < followers; i += 2 {
			requireValues(t, kept[i], 0, rounds)
			for _, r := range kept[i] {
				require.Equal(t, r.Value, r.Headers[0].Value)
			}
		}
	})
}

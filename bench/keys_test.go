package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

const keyedValueSize = 100

var indexedKeys = flag.Int("indexed-keys", 100_000, "the larger `number` of keys in BenchmarkLast and BenchmarkOpenWithKeyIndex")

func keyOf(buf []byte, i int) []byte {
	return strconv.AppendInt(append(buf[:0], "account-"...), int64(1e8+i), 10)
}

// keyedAppender returns a function that appends a batch of n records, each with a new key.
func keyedAppender(p *partition.Partition, n int) func() error {
	batch, value, next := make([]partition.Record, n), randomBytes(keyedValueSize), 0
	return func() error {
		for i := range batch {
			batch[i].Key, batch[i].Value = keyOf(batch[i].Key, next), value
			next++
		}
		_, err := p.Append(batch...)
		return err
	}
}

// keyedLog returns the directory of a log of 25 segments or so, with one record for each key.
func keyedLog(b *testing.B, keys, perBatch int) (string, partition.Options) {
	dir, opts := b.TempDir(), partition.Options{KeyIndex: true, SyncInterval: 50 * time.Millisecond, SegmentBytes: int64(keys) * 5}
	p := open(b, dir, opts)
	appendBatch := keyedAppender(p, perBatch)
	for range keys / perBatch {
		check(b, appendBatch())
	}
	awaitIndex(b, p, dir)
	require.NoError(b, p.Close())
	return dir, opts
}

// awaitIndex returns once the files of the index have stopped changing.
func awaitIndex(b *testing.B, p *partition.Partition, dir string) {
	require.NoError(b, p.Sync())
	for before := ""; ; time.Sleep(500 * time.Millisecond) {
		files, err := filepath.Glob(filepath.Join(dir, "*.keys*"))
		require.NoError(b, err)
		now := fmt.Sprint(files)
		if now == before && filepath.Ext(now) != ".tmp]" {
			return
		}
		before = now
	}
}

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkLast looks up random keys. The baseline is Get, which is told the offset.
func BenchmarkLast(b *testing.B) {
	for _, size := range []struct{ keys, perBatch int }{{*indexedKeys / 10, 1}, {*indexedKeys / 10, 100}, {*indexedKeys, 1}} {
		b.Run(fmt.Sprintf("keys=%d/batch=%d", size.keys, size.perBatch), func(b *testing.B) {
			dir, opts := keyedLog(b, size.keys, size.perBatch)
			p, ctx := open(b, dir, opts), context.Background()
			var key []byte
			b.Run("floor-get", func(b *testing.B) {
				for b.Loop() {
					_, err := p.Get(ctx, rand.Int64N(int64(size.keys)))
					check(b, err)
				}
			})
			b.Run("present", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					key = keyOf(key, rand.IntN(size.keys))
					_, err := p.Last(ctx, key)
					check(b, err)
				}
				b.ReportMetric(heapMiB(), "heap-MiB")
			})
			b.Run("absent", func(b *testing.B) {
				for b.Loop() {
					key = keyOf(key, size.keys+rand.IntN(size.keys))
					if _, err := p.Last(ctx, key); !errors.Is(err, partition.ErrNotFound) {
						b.Fatal(err)
					}
				}
			})
		})
	}
}

// BenchmarkOpenWithKeyIndex times Open and the first look-up, in a copy of a live log's directory:
// what a kill would leave. The last 60,000 records, nearly as many as there can be, are in no index file.
func BenchmarkOpenWithKeyIndex(b *testing.B) {
	atTwoSizes(b, "keys", *indexedKeys, func(b *testing.B, keys int) {
		dir, opts := keyedLog(b, keys, 100)
		live := open(b, dir, opts)
		require.NoError(b, live.Roll())
		active := fmt.Sprintf("%020d", live.EndOffset())
		require.NoError(b, errors.Join(keyedAppender(live, 60_000)(), live.Sync()))
		killed := filepath.Join(b.TempDir(), "killed")
		for b.Loop() {
			b.StopTimer()
			copyLog(b, dir, killed, active)
			b.StartTimer()
			p, err := partition.Open(killed, opts)
			check(b, err)
			_, err = p.Last(context.Background(), keyOf(nil, keys/2))
			b.StopTimer()
			require.NoError(b, errors.Join(err, p.Close(), os.RemoveAll(killed)))
			b.StartTimer()
		}
	})
}

// copyLog links the files that never change, and copies the others.
func copyLog(b *testing.B, from, to, activeBase string) {
	require.NoError(b, os.Mkdir(to, 0o700))
	entries, err := os.ReadDir(from)
	require.NoError(b, err)
	for _, entry := range entries {
		name := entry.Name()
		if name < activeBase || filepath.Ext(name) == ".keys" {
			require.NoError(b, os.Link(filepath.Join(from, name), filepath.Join(to, name)))
			continue
		}
		data, err := os.ReadFile(filepath.Join(from, name))
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(to, name), data, 0o600))
	}
}

// BenchmarkAppendWithKeyIndex measures unsynced appends of new keys. The log is synced often, so
// that the index is built while the appends are timed.
func BenchmarkAppendWithKeyIndex(b *testing.B) {
	for _, n := range []int{1, 100} {
		for _, indexed := range []bool{false, true} {
			b.Run(fmt.Sprintf("batch=%d/index=%t", n, indexed), func(b *testing.B) {
				p := open(b, b.TempDir(), partition.Options{SegmentBytes: segmentBytes, SyncInterval: 50 * time.Millisecond, KeyIndex: indexed})
				appendBatch := keyedAppender(p, n)
				for b.Loop() {
					check(b, appendBatch())
				}
				reportRate(b, b.N*n)
			})
		}
	}
}

// BenchmarkAppendIf measures durable appends from 64 writers, each of a new key with a token. The
// baseline is Append without the index.
func BenchmarkAppendIf(b *testing.B) {
	for _, name := range []string{"floor-append", "background-context", "context-that-can-end"} {
		b.Run(name, func(b *testing.B) {
			isPlain, ctx := name == "floor-append", context.Background()
			if name == "context-that-can-end" {
				ctx = b.Context()
			}
			p, value := open(b, b.TempDir(), partition.Options{SegmentBytes: segmentBytes, KeyIndex: !isPlain}), randomBytes(keyedValueSize)
			var taken atomic.Int64
			var group sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range 64 {
				group.Go(func() {
					var err error
					for i := taken.Add(1); i <= int64(b.N) && err == nil; i = taken.Add(1) {
						record := partition.Record{Key: keyOf(nil, int(i)), Value: value}
						if isPlain {
							_, err = p.Append(record)
						} else {
							_, _, err = p.AppendIf(ctx, partition.Condition{Keys: [][]byte{record.Key}, Token: string(record.Key)}, record)
						}
					}
					if err != nil {
						b.Error(err)
					}
				})
			}
			group.Wait()
			reportRate(b, b.N)
			b.ReportMetric(float64(b.N)/float64(p.Stats().Syncs), "appends/sync")
		})
	}
}

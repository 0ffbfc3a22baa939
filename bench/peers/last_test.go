package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	pebbledb "github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// lookup returns the newest value of a key, which belongs to the caller.
type lookup func(key []byte) ([]byte, error)

// BenchmarkLast looks up random keys from one goroutine, among a million that each have a value of
// 100 bytes. Each store is written, closed, opened again and warmed. Only seglog's speed depends
// on how the writes were batched, as it checks the CRC of the whole batch.
func BenchmarkLast(b *testing.B) {
	for _, store := range []struct {
		name string
		open func(*testing.B, history) lookup
	}{
		{"batch=1/log=seglog", func(b *testing.B, h history) lookup { return seglogLookup(b, h, 1) }},
		{"batch=100/log=seglog", func(b *testing.B, h history) lookup { return seglogLookup(b, h, 100) }},
		{"batch=1/log=pebble", func(b *testing.B, h history) lookup { return pebbleLookup(b, h, 512<<20) }},
		{"batch=1/log=pebble-default", func(b *testing.B, h history) lookup { return pebbleLookup(b, h, 0) }},
		{"batch=1/log=jetstream", natsLookup},
	} {
		b.Run(store.name, func(b *testing.B) {
			keys := scaled(1_000_000)
			h := newHistory(keys, 1, 100)
			last := store.open(b, h)
			var key []byte
			lookUpOne := func() {
				n := rand.IntN(keys)
				key = keyOf(key, n)
				if value, err := last(key); err != nil || !h.isNewest(n, value) {
					b.Fatalf("got %x and the error %v for %s", value, err, key)
				}
			}
			for range keys / 5 {
				lookUpOne()
			}
			for b.Loop() {
				lookUpOne()
			}
			reportRate(b, "records/s", b.N, b.Elapsed())
		})
	}
}

func seglogLookup(b *testing.B, h history, batch int) lookup {
	opts := partition.Options{KeyIndex: true, SegmentBytes: int64(5 * len(h.keys))}
	dir := storedDir(b, fmt.Sprintf("last-seglog-%d-%d", batch, len(h.keys)), func(dir string) { h.writeSeglog(b, dir, opts, batch) })
	p, err := partition.Open(dir, opts)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, p.Close()) })
	require.GreaterOrEqual(b, len(p.Segments()), 20)
	return func(key []byte) ([]byte, error) {
		record, err := p.Last(context.Background(), key)
		return record.Value, err
	}
}

// pebbleLookup reads a database that has Bloom filters and is fully compacted. A large block cache
// holds all of it, and a read from there checks no checksum. A size of 0 is the default, 8 MiB.
func pebbleLookup(b *testing.B, h history, cacheBytes int64) lookup {
	open := func(dir string) *pebbledb.DB {
		opts := &pebbledb.Options{CacheSize: cacheBytes, Logger: quietPebble{pebbledb.DefaultLogger}}
		opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // the other levels inherit it
		db, err := pebbledb.Open(dir, opts)
		require.NoError(b, err)
		return db
	}
	db := open(storedDir(b, fmt.Sprint("last-pebble-", len(h.keys)), func(dir string) {
		db := open(dir)
		for write := range h.keys {
			require.NoError(b, db.Set(h.key(write), h.value(write), pebbledb.NoSync))
		}
		require.NoError(b, errors.Join(db.Flush(), db.Compact(b.Context(), []byte{0}, []byte{0xff}, true), db.Close()))
	}))
	b.Cleanup(func() { require.NoError(b, db.Close()) })
	return func(key []byte) ([]byte, error) {
		value, closer, err := db.Get(key)
		if err != nil {
			return nil, err
		}
		defer closer.Close()
		return bytes.Clone(value), nil
	}
}

// quietPebble keeps Pebble's notices out of the results.
type quietPebble struct{ pebbledb.Logger }

func (quietPebble) Infof(string, ...any) {}

func natsLookup(b *testing.B, h history) lookup {
	s := openNATS(b, storedDir(b, fmt.Sprint("last-jetstream-", len(h.keys)), func(dir string) { h.writeNATS(b, dir) }), false)
	b.Cleanup(s.close)
	return func(key []byte) ([]byte, error) {
		message, err := s.GetLastMsgForSubject(b.Context(), string(key))
		if err != nil {
			return nil, err
		}
		return message.Data, nil
	}
}

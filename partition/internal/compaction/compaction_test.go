package compaction

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/segment"
)

func TestKeyMapAgreesWithAGoMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, maxBytes := range []int{0, 10 << 10, 100 << 10, 8 << 20} {
		const start = 1 << 40
		m, newest, keyAt := newKeyMap(start, maxBytes), map[string]int64{}, map[int64][]byte{}
		for offset := int64(start); len(keyAt) < 20_000; offset += 1 + random.Int64N(3) {
			key := fmt.Append(nil, random.IntN(5000))
			if random.IntN(10_000) == 0 {
				key = bytes.Repeat(key[:1], chunkSize+random.IntN(2))
			}
			if added := m.add(key, offset); !added {
				break
			}
			newest[string(key)], keyAt[offset] = offset, key
			require.Equal(t, offset+1, m.end)
		}
		m.flush()
		require.NotEmpty(t, keyAt, "an empty map is never full")
		require.LessOrEqual(t, m.bytes+slotSize*len(m.slots), maxBytes+2*chunkSize)
		for offset, key := range keyAt {
			require.Equal(t, newest[string(key)] > offset, m.supersedes(key, offset))
			require.True(t, m.supersedes(key, start-1))
			require.False(t, m.supersedes(append(key, '!'), start-1))
		}
	}
}

func TestKeysWithOneHashStayApart(t *testing.T) {
	m, byHash := newKeyMap(1, 1<<20), map[uint32][]byte{}
	for i := 0; ; i++ { // 31 bits collide within some 100,000 keys
		key := fmt.Append(nil, i)
		other, collides := byHash[m.hash(key)]
		byHash[m.hash(key)] = key
		if !collides {
			continue
		}
		require.True(t, m.add(other, 1))
		m.flush()
		require.False(t, m.supersedes(key, 0))
		require.True(t, m.add(key, 2))
		m.flush()
		require.False(t, m.supersedes(other, 1))
		return
	}
}

func TestKeyMapEndsBeforeItsOffsetsOverflow(t *testing.T) {
	m := newKeyMap(0, DefaultMaxMemory)
	require.True(t, m.add([]byte("a"), 1<<50))
	require.True(t, m.add([]byte("a"), 1<<50+maxSpan-1))
	require.False(t, m.add([]byte("a"), 1<<50+maxSpan))
}

func TestAnyAmountOfMemoryGivesTheSameLog(t *testing.T) {
	for _, maxMemory := range []int{1, 7 << 10, 12 << 10, DefaultMaxMemory} {
		opts := engine.Options{
			Dir: &segment.Dir{Path: sim.New().Use(t).Path()},
			Settings: &meta.Settings{Given: settings.Level{
				settings.CleanupPolicy: settings.Compact, settings.SegmentBytes: 4000, settings.DeleteRetentionMs: 0,
			}},
			Clock: func() time.Time { return time.UnixMilli(1) },
		}
		lock, err := engine.Lock(opts)
		require.NoError(t, err)
		e, err := engine.Open(lock, opts, (*scan.Result).RefuseDamage)
		require.NoError(t, err)
		reads := read.New(e, coldread.NewSource(cold.Store{}), opts.Dir)

		random, newest := rand.New(rand.NewPCG(2, 2)), map[string]int64{}
		for offset := int64(0); offset < 700; {
			batch := make([]log.Record, 1+random.IntN(9))
			for i := range batch {
				key := fmt.Sprintf("%030d", random.IntN(300))
				batch[i], newest[key] = log.Record{Key: []byte(key), Value: []byte("v")}, offset
				if random.IntN(5) == 0 {
					batch[i].Value = nil
					delete(newest, key)
				}
				offset++
			}
			_, err := e.Append(engine.Condition{}, batch)
			require.NoError(t, err)
		}
		result, err := New(Options{Engine: e, Reads: reads, Dir: opts.Dir, MaxMemory: maxMemory}).Compact(t.Context())
		require.NoError(t, err)

		var offsets []int64
		for r, err := range reads.Records(t.Context(), e.Current().Load(), read.Earliest, false, func(err error) error { return err }) {
			require.NoError(t, err)
			offsets = append(offsets, r.Offset)
		}
		require.Equal(t, slices.Sorted(maps.Values(newest)), offsets, "with %d bytes", maxMemory)
		require.Equal(t, e.Current().Load().End()-int64(len(offsets)), result.RemovedRecords)
		require.NoError(t, e.Close())
	}
}

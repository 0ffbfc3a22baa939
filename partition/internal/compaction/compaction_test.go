package compaction

import (
	"bytes"
	"fmt"
	"maps"
	"math"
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
	const start = 1 << 40
	random := rand.New(rand.NewPCG(1, 1))
	keys, newest := make([][]byte, 20_000), map[string]int{}
	for i := range keys {
		keys[i] = fmt.Append(nil, random.IntN(5000))
		if i%4000 == 0 {
			keys[i] = bytes.Repeat([]byte("k"), chunkSize+random.IntN(2))
		}
		newest[string(keys[i])] = i
	}
	m, ranges := newKeyMap(newSupersededSet(start, math.MaxInt64), DefaultMaxMemory), map[string]int{}
	for _, hashes := range []hashRange{{0, 1 << 30}, {1 << 30, 1 << 32}} {
		m.reset(hashes)
		for i, key := range keys {
			require.True(t, m.add(key, start+int64(i)))
		}
		m.flush()
		for key := range newest {
			if m.supersedes([]byte(key), start-1) {
				ranges[key]++
			}
			require.False(t, m.supersedes([]byte(key+"!"), start-1))
		}
	}
	for i, key := range keys {
		require.Equal(t, newest[string(key)] > i, m.supersedes(key, start+int64(i)))
		require.Equal(t, 1, ranges[string(key)])
	}
}

func TestSupersededSetCountsAnyRange(t *testing.T) {
	const start, span = 1003, 4 * pageBits
	random, s := rand.New(rand.NewPCG(1, 1)), newSupersededSet(start, start+span)
	for range pageBits {
		s.add(random.Uint32N(pageBits) + 2*pageBits*random.Uint32N(2)) // the second and the last page stay empty
	}
	for range 300 {
		from, want := random.Int64N(2*start+span), int64(0)
		to := from + random.Int64N(1<<random.IntN(16))
		for offset := max(from, s.start); offset < min(to, s.end); offset++ {
			if s.has(offset) {
				want++
			}
		}
		require.Equal(t, want, s.count(from, to), "from %d to %d", from, to)
	}
}

func TestKeyMapStaysWithinItsMemory(t *testing.T) {
	const maxBytes = 4 << 20
	m := newKeyMap(newSupersededSet(0, math.MaxInt64), maxBytes)
	for offset, fits := int64(0), true; fits; offset++ {
		fits = m.add(fmt.Append(nil, offset), offset)
	}
	require.Greater(t, m.used, 50_000)
	require.LessOrEqual(t, m.bytes+slotSize*len(m.slots), maxBytes+chunkSize)
}

func TestKeysWithOneHashStayApart(t *testing.T) {
	m, byHash := newKeyMap(newSupersededSet(1, 3), 1<<20), map[uint32][]byte{}
	for i := 0; ; i++ { // 31 bits collide within some 100,000 keys
		key := fmt.Append(nil, i)
		hash, _ := m.hash(key)
		other, collides := byHash[hash]
		byHash[hash] = key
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
		c, removed := New(Options{Engine: e, Reads: reads, Dir: opts.Dir, MaxMemory: maxMemory}), int64(0)
		compact := func() {
			result, err := c.Compact(t.Context())
			require.NoError(t, err)
			removed += result.RemovedRecords
		}
		for offset := int64(0); offset < 1500; {
			if random.IntN(100) == 0 {
				compact()
			}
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
		compact()

		var offsets []int64
		for r, err := range reads.Records(t.Context(), e.Current().Load(), read.Earliest, false, func(err error) error { return err }) {
			require.NoError(t, err)
			offsets = append(offsets, r.Offset)
		}
		require.Equal(t, slices.Sorted(maps.Values(newest)), offsets, "with %d bytes", maxMemory)
		require.Equal(t, e.Current().Load().End()-int64(len(offsets)), removed)
		require.NoError(t, e.Close())
	}
}

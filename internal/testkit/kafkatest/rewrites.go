package kafkatest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// Rewrites are the Scenarios that remove records. Each leaves gaps between batches, batches that
// lack some records, and a last batch that has none. They take the options of SmallSegments.
var Rewrites = map[string]func(t *testing.T, dir string, opts partition.Options){
	// This one also leaves merged segments, and tombstones with delete horizons.
	"compacted": func(t *testing.T, dir string, opts partition.Options) {
		opts.Properties["cleanup.policy"] = "compact"
		p := OpenLocal(t, dir, opts)
		fillWithKeys(t, p)
		segments := len(p.Segments())
		Compact(t, p)

		require.NoError(t, p.Alter(map[string]string{"delete.retention.ms": "0"}))
		_, err := p.Append(partition.Record{Key: []byte("often 0")})
		require.NoError(t, err)
		Compact(t, p)
		require.Less(t, len(p.Segments()), segments, "segments were merged")
		require.NoError(t, p.Close())
	},
	// This one also leaves a gap at the start.
	"erased": func(t *testing.T, dir string, opts partition.Options) { erase(t, dir, opts, false) },
	// This one also leaves a segment with no records, between others.
	"emptied": func(t *testing.T, dir string, opts partition.Options) { erase(t, dir, opts, true) },
}

func erase(t *testing.T, dir string, opts partition.Options, wholeSegment bool) {
	p := OpenLocal(t, dir, opts)
	fillWithKeys(t, p)
	third, end := p.Segments()[2], p.EndOffset()
	_, err := p.Erase(t.Context(), func(r partition.Record) bool {
		inThird := r.Offset >= third.BaseOffset && r.Offset < third.NextOffset
		return wholeSegment && inThird || r.Offset%3 == 0 || r.Offset%100 < 15 || r.Offset >= end-7
	})
	require.NoError(t, errors.Join(err, p.Close()))
}

// Compact compacts a local partition.
func Compact(t testing.TB, p *partition.Partition) {
	t.Helper()
	_, err := p.Compact(t.Context())
	require.NoError(t, err)
}

// fillWithKeys writes ten segments or more. Most records share a few keys, and the rest have their own.
func fillWithKeys(t *testing.T, p *partition.Partition) {
	t.Helper()
	random := rand.New(rand.NewPCG(5, 6))
	for batch := range 80 {
		records := Varied(random, Epoch.Add(time.Duration(p.EndOffset())*100*time.Millisecond), 2+random.IntN(6))
		for i := range records {
			records[i].Key = fmt.Append(nil, "often ", random.IntN(10))
			if random.IntN(4) == 0 {
				records[i].Key = fmt.Append(nil, "once ", batch, i)
			}
		}
		_, err := p.Append(records...)
		require.NoError(t, err)
		if batch%8 == 7 {
			require.NoError(t, p.Roll())
		}
	}
}

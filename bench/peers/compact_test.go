package peers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

// BenchmarkCompact has seglog and Kafka's cleaner compact copies of one log, in which each key was
// written twice. The rate counts the records before compaction, of which half go.
//
// Both have 128 MiB for keys, which is enough for one pass, and sync what they write. Only seglog
// is timed while it allocates that memory, deletes the old files and merges the segments that have
// shrunk. Kafka reuses its map, deletes a minute later and merges in its next pass.
func BenchmarkCompact(b *testing.B) {
	for _, size := range []struct{ valueBytes, keys int }{{100, scaled(1_000_000)}, {1024, scaled(200_000)}} {
		for _, batch := range []int{1, 100} {
			w := workload{size.valueBytes, batch, 2 * size.keys}
			b.Run(w.String()+"/log=seglog", func(b *testing.B) {
				compactCopies(b, w, 1, func(dir string) time.Duration { return seglogCompact(b, dir) })
			})
			b.Run(w.String()+"/log=kafka", func(b *testing.B) {
				jvm := kafkatest.StartStopwatch(b)
				compactCopies(b, w, 1+warmUps(), func(dir string) time.Duration {
					removeSideFiles(b, dir)
					return jvm.Compact(kafkatest.Load{Dir: dir, SegmentBytes: segmentBytes, Records: w.records})
				})
			})
		}
	}
}

func seglogCompact(b *testing.B, dir string) time.Duration {
	p, err := partition.Open(dir, partition.Options{SegmentBytes: segmentBytes, Properties: map[string]string{"cleanup.policy": "compact"}})
	require.NoError(b, err)
	began := time.Now()
	_, err = p.Compact(b.Context())
	elapsed := time.Since(began)
	require.NoError(b, errors.Join(err, p.Close()))
	return elapsed
}

// removeSideFiles leaves only Kafka's kinds of file. By seglog's own, the cleaner's work would be damage.
func removeSideFiles(b *testing.B, dir string) {
	entries, err := os.ReadDir(dir)
	require.NoError(b, err)
	for _, entry := range entries {
		if !slices.Contains([]string{".log", ".index", ".timeindex"}, filepath.Ext(entry.Name())) {
			require.NoError(b, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
}

// compactCopies gives compact a new copy for each pass, and checks what it leaves.
func compactCopies(b *testing.B, w workload, uncounted int, compact func(dir string) time.Duration) {
	h := newHistory(w.records/2, 2, w.valueBytes)
	original := storedDir(b, fmt.Sprintf("compact-%d-%d-%d", w.valueBytes, w.batch, w.records), func(dir string) {
		h.writeSeglog(b, dir, partition.Options{SegmentBytes: segmentBytes}, w.batch)
	})
	pass := func() (elapsed time.Duration) {
		inEmptyDir(b, func(dir string) {
			dir = filepath.Join(dir, "bench-0")
			copySynced(b, original, dir)
			touchMemory(b)
			elapsed = compact(dir)
			h.requireCompacted(b, dir)
		})
		return elapsed
	}
	for range uncounted {
		pass()
	}
	var elapsed time.Duration
	for b.Loop() {
		elapsed += pass()
	}
	reportRate(b, "records/s", b.N*w.records, elapsed)
}

// copySynced leaves the copy in the page cache, with nothing for the disk to write during a pass.
func copySynced(b *testing.B, from, to string) {
	require.NoError(b, os.CopyFS(to, os.DirFS(from)))
	paths, err := filepath.Glob(filepath.Join(to, "*"))
	require.NoError(b, err)
	for _, path := range paths {
		f, err := os.Open(path)
		require.NoError(b, err)
		require.NoError(b, errors.Join(f.Sync(), f.Close()))
	}
}

package kafkatest

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// Codecs is the values of compression.type that name a codec.
var Codecs = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

// WritePaths has the options that select each way of writing a .log file.
var WritePaths = map[string]partition.Options{
	"synced": {},
	"mapped": {SyncInterval: time.Hour},
	"pwrite": {SyncInterval: time.Hour, NoMappedWrites: true},
}

// SmallSegments returns opts with 8 KiB segments, a dense index, a fake clock, and the
// given compression.type and message.timestamp.type.
func SmallSegments(opts partition.Options, codec, timestamps string) partition.Options {
	now := Epoch
	opts.Clock = func() time.Time { now = now.Add(70 * time.Millisecond); return now }
	opts.Properties = map[string]string{"segment.bytes": "8192", "index.interval.bytes": "512", "compression.type": codec, "message.timestamp.type": timestamps}
	return opts
}

// Scenarios are the ways in which seglog can produce a log. Each leaves a closed log in dir.
var Scenarios = map[string]func(t *testing.T, dir string, opts partition.Options){
	"appended": func(t *testing.T, dir string, opts partition.Options) {
		p := OpenLocal(t, dir, opts)
		fill(t, p, 40)
		_, err := p.Append(partition.Record{Value: []byte(strings.Repeat("several blocks of any codec ", 10_000))})
		require.NoError(t, err)
		fill(t, p, 10)
		require.NoError(t, p.Close())
	},
	"recovered": func(t *testing.T, dir string, opts partition.Options) {
		// A copy of an open log is what a kill leaves: reserved space, and no indexes to trust.
		live := t.TempDir()
		p := OpenLocal(t, live, opts)
		fill(t, p, 50)
		require.NoError(t, p.Sync())
		require.NoError(t, os.CopyFS(dir, os.DirFS(live)))
		logs, segments := Glob(t, dir, "*.log"), p.Segments()
		edit(t, logs[len(logs)-1], func(data []byte) []byte {
			return slices.Insert(data, int(segments[len(segments)-1].Bytes), data[:70]...)
		})
		require.NoError(t, os.Remove(Glob(t, dir, "*.timeindex")[0]))

		p = OpenLocal(t, dir, opts)
		require.Len(t, p.TornTails(), 1)
		fill(t, p, 5)
		require.NoError(t, p.Close())
	},
	"truncated": func(t *testing.T, dir string, opts partition.Options) {
		p := OpenLocal(t, dir, opts)
		fill(t, p, 50)
		require.NoError(t, p.Roll())
		truncateAt := p.EndOffset() - 1 // inside a sealed segment's last batch
		fill(t, p, 30)
		require.NoError(t, p.TruncateFrom(truncateAt))
		fill(t, p, 20)
		require.NoError(t, p.TruncateFrom(p.EndOffset()-1))
		require.NoError(t, p.Close())
	},
	"repaired": func(t *testing.T, dir string, opts partition.Options) {
		p := OpenLocal(t, dir, opts)
		fill(t, p, 50)
		require.NoError(t, p.Close())
		FlipBit(t, Glob(t, dir, "*.log")[0], 4000)
		report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Len(t, report.Lost(), 1)
	},
}

// OpenLocal opens a seglog partition, which is closed when the test ends.
func OpenLocal(t *testing.T, dir string, opts partition.Options) *partition.Partition {
	t.Helper()
	p, err := partition.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// fill appends batches of varied records, whose times rise on the whole.
func fill(t *testing.T, p *partition.Partition, batches int) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, uint64(p.EndOffset())))
	for range batches {
		from := Epoch.Add(time.Duration(p.EndOffset()) * 100 * time.Millisecond)
		_, err := p.Append(Varied(random, from, 2+random.IntN(6))...)
		require.NoError(t, err)
	}
}

package kafkatest_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

// rewrittenLogs returns each of kafkatest.Rewrites in every codec and with both kinds of time. The
// directories are in a map by a name that suits a topic.
func rewrittenLogs(t *testing.T) map[string]string {
	dirs := map[string]string{}
	for rewrite, write := range kafkatest.Rewrites {
		for _, codec := range kafkatest.Codecs {
			for _, timestamps := range []string{"CreateTime", "LogAppendTime"} {
				dir := t.TempDir()
				write(t, dir, kafkatest.SmallSegments(kafkatest.WritePaths["mapped"], codec, timestamps))
				require.Subset(t, traits(t, dir), []string{"a gap in a batch", "a gap between batches"})
				batches := batchesIn(t, dir)
				require.Len(t, batches[len(batches)-1], log.HeaderSize, "the last batch is empty")
				require.Equal(t, rewrite == "compacted", len(horizonsIn(t, dir)) > 0, "delete horizons")
				dirs[fmt.Sprint(rewrite, "-", codec, "-", timestamps)] = dir
			}
		}
	}
	return dirs
}

func batchesIn(t *testing.T, dir string) (batches []log.Batch) {
	for _, path := range kafkatest.Glob(t, dir, "*.log") {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		for len(data) > 0 {
			var b log.Batch
			b, data = log.First(data)
			batches = append(batches, b)
		}
	}
	return batches
}

// horizonsIn returns the delete horizons of a log that has no reserved space, by their batch's base offset.
func horizonsIn(t *testing.T, dir string) map[int64]int64 {
	horizons := map[int64]int64{}
	for _, b := range batchesIn(t, dir) {
		if ms, ok := b.DeleteHorizon(); ok {
			horizons[b.BaseOffset()] = ms
		}
	}
	return horizons
}

// keepModTimes gives the copies of a log's .log files the times of the originals, as cp -p would.
func keepModTimes(t *testing.T, from, to string) {
	for _, path := range kafkatest.Glob(t, from, "*.log") {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.NoError(t, os.Chtimes(filepath.Join(to, info.Name()), time.Time{}, info.ModTime()))
	}
}

// newest returns the last record of each key.
func newest(records []partition.Record) []partition.Record {
	last := map[string]int64{}
	for _, r := range records {
		last[string(r.Key)] = r.Offset
	}
	return slices.DeleteFunc(slices.Clone(records), func(r partition.Record) bool { return r.Offset < last[string(r.Key)] })
}

// withoutTombstones leaves out the tombstones below an offset, of which there must be some.
func withoutTombstones(t *testing.T, records []partition.Record, below int64) []partition.Record {
	left := slices.DeleteFunc(slices.Clone(records), func(r partition.Record) bool { return r.Value == nil && r.Offset < below })
	require.Less(t, len(left), len(records))
	return left
}

// compactAt opens a log at a time, compacts and closes it, and returns its records.
func compactAt(t *testing.T, dir string, now time.Time, deleteRetention time.Duration) []partition.Record {
	t.Helper()
	p := kafkatest.OpenLocal(t, dir, partition.Options{
		Clock:      func() time.Time { return now },
		Properties: settings{"cleanup.policy": "compact", "delete.retention.ms": fmt.Sprint(deleteRetention.Milliseconds())},
	})
	kafkatest.Compact(t, p)
	records := kafkatest.ReadAll(t, p)
	require.NoError(t, p.Close())
	return records
}

func TestKafkaAcceptsWhatSeglogRewrites(t *testing.T) {
	storage, dirs := kafkatest.StartStorage(t), rewrittenLogs(t)
	dumped, complaints := kafkatest.Dump(t, slices.Sorted(maps.Values(dirs))...)
	require.Empty(t, complaints)
	for name, dir := range dirs {
		t.Run(name, func(t *testing.T) { requireAccepted(t, storage, dir, dumped[dir]) })
	}
}

// Each side stamps the horizons in turn. The other would have chosen the present moment.
func TestDeleteHorizonsAreShared(t *testing.T) {
	storage := kafkatest.StartStorage(t)
	type compactor func(t *testing.T, dir string, now time.Time, deleteRetention time.Duration) []partition.Record
	kafka := func(t *testing.T, dir string, now time.Time, deleteRetention time.Duration) []partition.Record {
		storage.Now = now
		l := storage.Open(t, dir, settings{"cleanup.policy": "compact", "delete.retention.ms": fmt.Sprint(deleteRetention.Milliseconds())})
		defer l.Close()
		l.Compact()
		awaitDeletions(t, dir)
		return l.Records()
	}
	for name, turns := range map[string][2]compactor{"Kafka first": {kafka, compactAt}, "seglog first": {compactAt, kafka}} {
		for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
			t.Run(name+"/"+codec, func(t *testing.T) {
				storage.Now = kafkatest.Epoch
				dir, random := filepath.Join(t.TempDir(), "shared-0"), rand.New(rand.NewPCG(9, 10))
				l := storage.Open(t, dir, nil)
				for range 20 {
					records := kafkatest.Varied(random, storage.Now, 10)
					for i := range records {
						records[i].Key = fmt.Append(nil, random.IntN(80))
					}
					require.NoError(t, l.Append(kafkatest.Batch{Codec: codec}, records...))
				}
				l.Roll()
				want, end := newest(l.Records()), l.EndOffset()
				l.Close()

				first, second, horizon := turns[0], turns[1], kafkatest.Epoch.Add(time.Hour)
				kafkatest.RequireSame(t, want, first(t, dir, kafkatest.Epoch, time.Hour))
				stamped := horizonsIn(t, dir)
				kafkatest.RequireSame(t, want, second(t, dir, horizon.Add(-time.Millisecond), 0))
				require.Equal(t, stamped, horizonsIn(t, dir))
				kafkatest.RequireSame(t, withoutTombstones(t, want, end), second(t, dir, horizon, time.Hour))
			})
		}
	}
}

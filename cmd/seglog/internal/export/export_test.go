package export_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/cmd/seglog/internal/export"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// These tests need no Java. In broker_test.go, a real broker serves an export.

const firstLog = "00000000000000000000.log"

func write(t *testing.T, path, text string) {
	t.Helper()
	dir := filepath.Dir(path)
	require.NoError(t, errors.Join(vfs.At(dir).MakeDir(), vfs.At(path).WriteFile(strings.NewReader(text)), vfs.At(dir).SyncDir()))
}

// newLogDir lays out what a stopped broker has for a new topic "orders".
func newLogDir(t *testing.T, dir string, partitions int) string {
	write(t, filepath.Join(dir, "meta.properties"), "version=1\n")
	for i := range partitions {
		write(t, filepath.Join(dir, fmt.Sprint("orders-", i), "partition.metadata"), "version: 0\n")
		write(t, filepath.Join(dir, fmt.Sprint("orders-", i), firstLog), "")
	}
	return dir
}

// source is a partition and its directory.
type source struct {
	*partition.Partition
	Dir string
}

func partitionsOf(sources []source) (list []*partition.Partition) {
	for _, s := range sources {
		list = append(list, s.Partition)
	}
	return list
}

func open(t *testing.T, dir string, opts partition.Options) source {
	t.Helper()
	return source{Partition: kafkatest.OpenLocal(t, dir, opts), Dir: dir}
}

// newSources have three segments of two batches of five records.
func newSources(t *testing.T, n int) (sources []source) {
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		s := open(t, t.TempDir(), partition.Options{Properties: map[string]string{"compression.type": "lz4"}})
		for i := range 6 {
			_, err := s.Append(kafkatest.Varied(random, kafkatest.Epoch, 5)...)
			if i == 1 || i == 3 {
				err = errors.Join(err, s.Roll())
			}
			require.NoError(t, err)
		}
		sources = append(sources, s)
	}
	return sources
}

func run(t *testing.T, logDir string, sources []source) error {
	return export.Topic(t.Context(), logDir, "orders", partitionsOf(sources), func(int64) {})
}

func requireExported(t *testing.T, logDir string, sources []source) {
	t.Helper()
	for i, s := range sources {
		copied := open(t, filepath.Join(logDir, fmt.Sprint("orders-", i)), partition.Options{ReadOnly: true})
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, s.Partition), kafkatest.ReadAll(t, copied.Partition))
		require.Equal(t, [2]int64{s.StartOffset(), s.EndOffset()}, [2]int64{copied.StartOffset(), copied.EndOffset()})
		require.NoError(t, copied.Close())
	}
}

func TestWholeSegmentsAreCopiedAndDeletedRecordsAreNot(t *testing.T) {
	sources, logDir := newSources(t, 2), newLogDir(t, t.TempDir(), 2)
	require.NoError(t, sources[1].DeleteBefore(13))
	require.NoError(t, run(t, logDir, sources))
	requireExported(t, logDir, sources)

	original, err := os.ReadFile(filepath.Join(sources[0].Dir, firstLog))
	require.NoError(t, err)
	copied, err := os.ReadFile(filepath.Join(logDir, "orders-0", firstLog))
	require.NoError(t, err)
	require.Equal(t, original, copied)
}

func TestASegmentThatOutgrowsKafkasLimitIsSplit(t *testing.T) {
	const limit = 500_000
	export.SplitAt(t, limit)
	s, logDir := open(t, t.TempDir(), partition.Options{Properties: map[string]string{"compression.type": "lz4"}}), newLogDir(t, t.TempDir(), 1)
	_, err := s.Append(slices.Repeat([]partition.Record{{Value: make([]byte, 100_000)}}, 30)...)
	require.NoError(t, errors.Join(err, s.DeleteBefore(1), s.Alter(map[string]string{"compression.type": "uncompressed"})))
	require.NoError(t, run(t, logDir, []source{s}))
	requireExported(t, logDir, []source{s})

	paths, err := filepath.Glob(filepath.Join(logDir, "*", "*.log"))
	require.NoError(t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Less(t, info.Size(), int64(2*limit))
	}
}

func TestColdSegmentsAreExported(t *testing.T) {
	store, err := tier.Dir(t.TempDir())
	require.NoError(t, err)
	s := newSources(t, 1)[0]
	require.NoError(t, s.Close())
	s = open(t, s.Dir, partition.Options{Tier: store, Properties: map[string]string{"retention.ms": "-1", "local.retention.bytes": "0"}})
	result, err := s.Retain(t.Context())
	require.NoError(t, err)
	require.Equal(t, 2, result.Evicted)
	logDir := newLogDir(t, t.TempDir(), 1)
	require.NoError(t, run(t, logDir, []source{s}))
	requireExported(t, logDir, []source{s})

	require.NoError(t, s.Close())
	withoutStore := open(t, s.Dir, partition.Options{Guest: true})
	require.ErrorIs(t, run(t, newLogDir(t, t.TempDir(), 1), []source{withoutStore}), partition.ErrUnavailable)
}

// compacted returns a partition with gaps between and within its batches, tombstones that have a
// delete horizon, and an erased record at its end.
func compacted(t *testing.T, codec string, store tier.Store) source {
	s := open(t, t.TempDir(), partition.Options{Tier: store, Properties: map[string]string{"cleanup.policy": "compact", "compression.type": codec}})
	for batch := range 8 {
		var records []partition.Record
		for i := range 50 {
			r := partition.Record{Time: kafkatest.Epoch.Add(time.Duration(batch*50+i) * time.Second), Key: []byte("superseded")}
			if batch%2 == 1 && i%2 == 1 {
				r.Key = fmt.Append(nil, batch, ":", i)
			}
			if i != 7 {
				r.Value = []byte(strings.Repeat("value ", 5))
			}
			records = append(records, r)
		}
		_, err := s.Append(records...)
		require.NoError(t, err)
	}
	_, err := s.Append(partition.Record{Key: []byte("erased"), Value: []byte("secret")})
	require.NoError(t, err)
	_, err = s.Compact(t.Context())
	require.NoError(t, err)
	_, err = s.Erase(t.Context(), func(r partition.Record) bool { return string(r.Key) == "erased" })
	require.NoError(t, err)
	return s
}

// evicted is compacted, with the segment only in a store.
func evicted(t *testing.T, codec string) source {
	store, err := tier.Dir(t.TempDir())
	require.NoError(t, err)
	s := compacted(t, codec, store)
	require.NoError(t, s.Alter(map[string]string{"local.retention.bytes": "0"}))
	_, err = s.Retain(t.Context())
	require.NoError(t, err)
	require.Equal(t, partition.TierCold, s.Segments()[0].Tier)
	return s
}

func TestACompactedSegmentIsCopied(t *testing.T) {
	s, logDir := compacted(t, "lz4", nil), newLogDir(t, t.TempDir(), 1)
	require.NoError(t, run(t, logDir, []source{s}))
	requireExported(t, logDir, []source{s})
	original, err := os.ReadFile(filepath.Join(s.Dir, firstLog))
	require.NoError(t, err)
	copied, err := os.ReadFile(filepath.Join(logDir, "orders-0", firstLog))
	require.NoError(t, err)
	require.Equal(t, original, copied)
}

func TestAnEvictedCompactedSegmentDoesNotExpand(t *testing.T) {
	for _, codec := range kafkatest.Codecs {
		s, logDir := evicted(t, codec), newLogDir(t, t.TempDir(), 1)
		require.NoError(t, run(t, logDir, []source{s}))
		requireExported(t, logDir, []source{s})
		info, err := os.Stat(filepath.Join(logDir, "orders-0", firstLog))
		require.NoError(t, err)
		require.LessOrEqual(t, info.Size(), s.Stats().Bytes, codec)
	}
}

func TestADamagedBaseOffsetIsNotTakenForAGap(t *testing.T) {
	s := compacted(t, "lz4", nil)
	path := filepath.Join(s.Dir, firstLog)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	first, _ := log.First(data)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte{data[first.Size()+7] ^ 1}, first.Size()+7)
	require.NoError(t, errors.Join(err, file.Close()))
	require.ErrorIs(t, run(t, newLogDir(t, t.TempDir(), 1), []source{s}), partition.ErrCorrupt)
}

func TestRefusals(t *testing.T) {
	sources := newSources(t, 2)
	require.ErrorContains(t, run(t, t.TempDir(), sources), "not a broker's log directory")
	for _, partitions := range []int{0, 1, 3} {
		require.ErrorIs(t, run(t, newLogDir(t, t.TempDir(), partitions), sources), export.ErrNoTopic)
	}

	for partitions, elsewhere := range map[int]string{3: "orders-1", 4: "orders-2"} {
		logDir := newLogDir(t, t.TempDir(), partitions)
		require.NoError(t, os.RemoveAll(filepath.Join(logDir, elsewhere)))
		require.ErrorIs(t, run(t, logDir, sources), export.ErrNoTopic)
	}

	logDir := newLogDir(t, t.TempDir(), 2)
	write(t, filepath.Join(logDir, "orders-2-0", firstLog), "") // another topic's
	lock, err := vfs.At(filepath.Join(logDir, ".lock")).LockSilently()
	require.NoError(t, err)
	require.ErrorIs(t, run(t, logDir, sources), partition.ErrLocked)
	require.NoError(t, lock.Close())

	require.NoError(t, run(t, logDir, sources))
	require.ErrorIs(t, run(t, logDir, newSources(t, 2)), fs.ErrExist)
	requireExported(t, logDir, sources)

	logDir = newLogDir(t, t.TempDir(), 2)
	require.NoError(t, os.Remove(filepath.Join(logDir, "orders-1", "partition.metadata")))
	require.ErrorContains(t, run(t, logDir, sources), "stray")
}

func TestAFailedExportLeavesNothing(t *testing.T) {
	sources, logDir := newSources(t, 2), newLogDir(t, t.TempDir(), 2)
	requireNothing := func() {
		for _, pattern := range []string{"*/*.log", "*unfinished"} {
			left, err := filepath.Glob(filepath.Join(logDir, pattern))
			require.NoError(t, err)
			require.Empty(t, left)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, export.Topic(ctx, logDir, "orders", partitionsOf(sources), func(int64) { cancel() }), context.Canceled)
	requireNothing()

	path := filepath.Join(sources[1].Dir, firstLog)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[100] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	require.ErrorIs(t, run(t, logDir, sources), partition.ErrCorrupt)
	requireNothing()
}

func TestACrashLeavesAllOrNothingOrABrokerThatWillNotStart(t *testing.T) {
	sources, disk := newSources(t, 2), sim.New().Use(t)
	newLogDir(t, disk.Path("logs"), 2)
	var images []*sim.Disk
	chance := rand.New(rand.NewPCG(3, 4))
	disk.SetHook(func(op sim.Op) error {
		if op.Changes() {
			images = append(images, disk.Crash(chance), disk.Crash(chance))
		}
		return nil
	})
	require.NoError(t, run(t, disk.Path("logs"), sources))
	requireExported(t, disk.Crash(chance).Use(t).Path("logs"), sources)

	require.Greater(t, len(images), 40)
	for _, image := range images {
		logDir := image.Use(t).Path("logs")
		// A second export refuses only a topic that has records and no marker. The first
		// export must then have finished.
		if err := run(t, logDir, sources); err != nil {
			require.ErrorIs(t, err, fs.ErrExist)
		}
		requireExported(t, logDir, sources)
		names, err := vfs.At(logDir).List()
		require.NoError(t, err)
		require.NotContains(t, strings.Join(names, " "), "unfinished")
	}
}

func TestASegmentWithNoRecordsIsDated1970(t *testing.T) {
	sources, logDir := newSources(t, 2), newLogDir(t, t.TempDir(), 2)
	for _, s := range sources {
		_, err := s.Erase(t.Context(), func(r partition.Record) bool { return r.Offset < 10 })
		require.NoError(t, err)
	}
	require.NoError(t, sources[1].DeleteBefore(3)) // so that the segment is not copied as it is
	require.NoError(t, run(t, logDir, sources))
	for _, name := range []string{"orders-0/" + firstLog, "orders-1/00000000000000000003.log"} {
		info, err := os.Stat(filepath.Join(logDir, name))
		require.NoError(t, err)
		require.Zero(t, info.ModTime().Unix())
	}
	requireExported(t, logDir, sources)
}

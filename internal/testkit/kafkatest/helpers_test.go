package kafkatest_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

type settings = map[string]string

var codecs = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

func open(t *testing.T, dir string, opts partition.Options) *partition.Partition {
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
		from := kafkatest.Epoch.Add(time.Duration(p.EndOffset()) * 100 * time.Millisecond)
		_, err := p.Append(kafkatest.Varied(random, from, 2+random.IntN(6))...)
		require.NoError(t, err)
	}
}

func glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	return paths
}

func edit(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

func flip(t *testing.T, path string, at int) {
	t.Helper()
	edit(t, path, func(data []byte) []byte { data[at] ^= 1; return data })
}

// probes returns times in milliseconds at, between and beyond those of the records.
func probes(records []partition.Record) []int64 {
	times := []int64{0, 1 << 50}
	for i := 0; i < len(records); i += 1 + len(records)/40 {
		ms := records[i].Time.UnixMilli()
		times = append(times, ms-1, ms, ms+1)
	}
	return times
}

// offsetAt is seglog's look-up with Kafka's answer for "none".
func offsetAt(t *testing.T, p *partition.Partition, ms int64) int64 {
	t.Helper()
	offset, err := p.OffsetAt(t.Context(), time.UnixMilli(ms))
	require.NoError(t, err)
	if offset == p.EndOffset() {
		return -1
	}
	return offset
}

func requireSameLookups(t *testing.T, p *partition.Partition, kafka func(ms int64) int64) {
	t.Helper()
	for _, ms := range probes(kafkatest.ReadAll(t, p)) {
		require.Equal(t, offsetAt(t, p, ms), kafka(ms), "the offset at time %d", ms)
	}
}

package bench

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

const (
	valueSize    = 512
	batchSize    = 582 // bytes in a batch that holds one value of valueSize
	segmentBytes = 64 << 20
)

var unsynced = partition.Options{SegmentBytes: segmentBytes, SyncInterval: time.Second}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func records(n int) []partition.Record {
	list, data := make([]partition.Record, n), randomBytes(n*valueSize)
	for i := range list {
		list[i].Value = data[i*valueSize:][:valueSize]
	}
	return list
}

func open(b *testing.B, dir string, opts partition.Options) *partition.Partition {
	b.Helper()
	p, err := partition.Open(dir, opts)
	require.NoError(b, err)
	b.Cleanup(func() { _ = p.Close() }) // some benchmarks close it themselves
	return p
}

// fill appends count records, perBatch to a batch, and syncs them.
func fill(b *testing.B, p *partition.Partition, count, perBatch int) {
	b.Helper()
	batch := records(perBatch)
	for range count / perBatch {
		_, err := p.Append(batch...)
		check(b, err)
	}
	require.NoError(b, p.Sync())
}

func rawFile(b *testing.B) *os.File {
	b.Helper()
	f, err := os.Create(filepath.Join(b.TempDir(), "floor"))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, f.Close()) })
	return f
}

// check is like require.NoError, but cheap enough for a timed loop.
func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func reportRate(b *testing.B, records int) {
	b.ReportMetric(float64(records)/b.Elapsed().Seconds(), "records/s")
}

package bench

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/weed"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// BenchmarkColdReplay reads a log from S3, checking and decoding every record. As a
// baseline, each iteration also downloads and discards the same objects, one request each.
func BenchmarkColdReplay(b *testing.B) {
	const count, perBatch = 1 << 20, 32 // 512 MiB, which is eight times the cache
	store := weed.Start(b).NewStore(b)
	opts := unsynced
	opts.Tier, opts.Properties = store, map[string]string{"local.retention.bytes": "0"}
	p := open(b, filepath.Join(b.TempDir(), "log"), opts)
	fill(b, p, count, perBatch)
	require.NoError(b, p.Roll())
	_, err := p.Retain(b.Context())
	require.NoError(b, err)
	require.Zero(b, p.Stats().LocalBytes)
	var objects []tier.Object
	for o, err := range store.List(b.Context(), "") {
		check(b, err)
		if strings.HasSuffix(o.Name, ".segment") {
			objects = append(objects, o)
		}
	}

	for _, reuse := range []bool{true, false} {
		b.Run(map[bool]string{true: "reused", false: "owned"}[reuse], func(b *testing.B) {
			var plain, replay time.Duration
			for b.Loop() {
				began := time.Now()
				download(b, store, objects)
				between := time.Now()
				require.Equal(b, count, replayAll(b, p, reuse))
				plain, replay = plain+between.Sub(began), replay+time.Since(between)
			}
			megabytes := float64(b.N) * float64(p.Stats().Bytes) / 1e6
			b.ReportMetric(megabytes/plain.Seconds(), "download-MB/s")
			b.ReportMetric(megabytes/replay.Seconds(), "replay-MB/s")
			b.ReportMetric(100*plain.Seconds()/replay.Seconds(), "%-of-download")
		})
	}
}

func download(b *testing.B, store tier.Store, objects []tier.Object) {
	buf := make([]byte, 1<<20)
	for _, o := range objects {
		body, err := store.Get(b.Context(), o.Name, 0, o.Size)
		check(b, err)
		n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, buf) // by itself, Discard reads 8 KiB at a time
		check(b, errors.Join(err, body.Close()))
		require.Equal(b, o.Size, n)
	}
}

func replayAll(b *testing.B, p *partition.Partition, reuse bool) (count int) {
	r, err := p.NewReader(partition.Earliest, partition.ReaderOptions{ReuseBuffers: reuse})
	for err == nil {
		var records []partition.Record
		records, err = r.Read(b.Context())
		count += len(records)
	}
	require.ErrorIs(b, err, io.EOF)
	return count
}

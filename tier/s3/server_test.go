package s3_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/weed"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/tier/s3"
	"github.com/seglog/seglog/tier/tiertest"
)

func TestServerConforms(t *testing.T) {
	server := weed.Start(t)
	tiertest.Run(t, func(t *testing.T) tier.Store { return server.NewStore(t) })

	t.Run("Signatures", func(t *testing.T) {
		const name = "a b+c/%41?&=#<日本>"
		store := server.NewStore(t)
		require.NoError(t, store.Put(t.Context(), name, strings.NewReader("x"), 1))
		objects, err := list(t, store, name)
		require.NoError(t, err)
		require.Equal(t, []tier.Object{{Name: name, Size: 1}}, objects)

		// This shows that the server checks them.
		opts := server.Options
		opts.Credentials = s3.Static("unknown", "wrong", "")
		stranger, err := s3.New(fmt.Sprint(store), opts)
		require.NoError(t, err)
		_, err = get(t, stranger, name, 0, 1)
		require.ErrorContains(t, err, "InvalidAccessKeyId")
	})
}

// watchHeap samples the heap's size, garbage included. stop ends that and returns the peak.
func watchHeap() (stop func() uint64) {
	var peak uint64
	var watcher sync.WaitGroup
	done := make(chan struct{})
	watcher.Go(func() {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		for tick := time.Tick(2 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
				metrics.Read(sample)
				peak = max(peak, sample[0].Value.Uint64())
			}
		}
	})
	return sync.OnceValue(func() uint64 {
		close(done)
		watcher.Wait()
		return peak
	})
}

// TestServerEndToEnd writes 2 GiB with 128 MiB kept locally, and reads it back. The
// server is killed once in the middle of each.
func TestServerEndToEnd(t *testing.T) {
	const size, perBatch, records, perSegment, local = 1 << 10, 64, 2 << 20, 32 << 10, 128 << 20
	server, ctx := weed.Start(t), t.Context()
	peakHeap := watchHeap()
	defer peakHeap()
	dir, opts := filepath.Join(t.TempDir(), "log-0"), partition.Options{
		Tier: server.NewStore(t), SegmentBytes: 32 << 20, SyncInterval: time.Second,
		Properties: map[string]string{"local.retention.bytes": "128MiB"},
	}
	p, err := partition.Open(dir, opts)
	require.NoError(t, err)
	defer func() { require.NoError(t, p.Close()) }()

	random := make([]byte, 1<<20+size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	value := func(offset int64) []byte { return random[offset*7919%(1<<20):][:size] }
	batch := make([]partition.Record, perBatch)
	for offset := int64(0); offset < records; {
		for i := range batch {
			batch[i].Key, batch[i].Value = binary.AppendVarint(batch[i].Key[:0], offset), value(offset)
			offset++
		}
		_, err := p.Append(batch...)
		require.NoError(t, err)
		if offset%perSegment != 0 {
			continue
		}
		switch round := offset / perSegment; {
		case round == 30:
			server.Stop()
			fallthrough
		case round > 30 && round < 36:
			_, err = p.Retain(ctx)
			require.ErrorIs(t, err, partition.ErrUnavailable)
		case round == 36:
			require.GreaterOrEqual(t, p.Stats().BacklogSegments, 6)
			server.Restart()
			fallthrough
		default:
			_, err = p.Retain(ctx)
			require.NoError(t, err)
			require.LessOrEqual(t, p.Stats().LocalBytes, int64(local))
		}
	}
	require.Greater(t, p.Stats().Bytes, int64(2<<30))

	next, outages := int64(0), 0
	for next < records {
		for r, err := range p.Records(ctx, next) {
			if err != nil {
				require.ErrorIs(t, err, partition.ErrUnavailable)
				outages++
				require.Equal(t, 1, outages, err)
				server.Restart()
				break
			}
			if key, _ := binary.Varint(r.Key); r.Offset != next || key != next || !bytes.Equal(r.Value, value(next)) {
				t.Fatalf("want the record at offset %d, got offset %d with key %d", next, r.Offset, key)
			}
			next++
			if next == records/2 {
				server.Stop()
			}
		}
	}
	require.Equal(t, 1, outages)
	t.Logf("the heap peaked at %d MiB", peakHeap()>>20)
	require.Less(t, peakHeap(), uint64(256<<20))

	restored, err := partition.Restore(ctx, opts.Tier, "log-0", dir+".restored")
	require.NoError(t, err)
	require.Equal(t, p.Stats().ColdBytes, restored.Bytes)
	require.NoError(t, p.DeleteBefore(records))
	_, err = p.Retain(ctx)
	require.NoError(t, err)
	for o, err := range opts.Tier.List(ctx, "") {
		require.NoError(t, err)
		require.Equal(t, ".manifest", filepath.Ext(o.Name))
	}
}

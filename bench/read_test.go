package bench

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

const stored = 400_000 // records, which is four segments

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func storedFile(b *testing.B) *os.File {
	b.Helper()
	f := rawFile(b)
	_, err := f.Write(randomBytes(stored * batchSize))
	require.NoError(b, errors.Join(err, f.Sync()))
	return f
}

// BenchmarkReplay reads the whole log in each iteration. The baseline reads as many
// bytes from a file and computes their CRC.
func BenchmarkReplay(b *testing.B) {
	b.Run("floor-read-crc", func(b *testing.B) {
		f, buf := storedFile(b), make([]byte, 256<<10)
		for b.Loop() {
			_, err := io.CopyBuffer(crc32.New(castagnoli), io.NewSectionReader(f, 0, stored*batchSize), buf)
			check(b, err)
		}
		reportRate(b, b.N*stored)
	})
	for _, n := range []int{1, 100} {
		p := open(b, b.TempDir(), unsynced)
		fill(b, p, stored, n)
		b.Run(fmt.Sprintf("batch=%d/reused", n), func(b *testing.B) { replay(b, p, readReused) })
		b.Run(fmt.Sprintf("batch=%d/owned", n), func(b *testing.B) { replay(b, p, readOwned) })
	}
}

func replay(b *testing.B, p *partition.Partition, read func(*testing.B, *partition.Partition) int) {
	b.ReportAllocs()
	for b.Loop() {
		require.Equal(b, stored, read(b, p))
	}
	reportRate(b, b.N*stored)
}

func readReused(b *testing.B, p *partition.Partition) (count int) {
	r, err := p.NewReader(partition.Earliest, partition.ReaderOptions{ReuseBuffers: true})
	check(b, err)
	for {
		batch, err := r.Read(b.Context())
		if errors.Is(err, io.EOF) {
			return count
		}
		check(b, err)
		count += len(batch)
	}
}

func readOwned(b *testing.B, p *partition.Partition) (count int) {
	for _, err := range p.Records(b.Context(), partition.Earliest) {
		check(b, err)
		count++
	}
	return count
}

// BenchmarkGet reads the same records at random: from few segments and from many, and from a
// read-only partition whose writer is idle or busy.
func BenchmarkGet(b *testing.B) {
	getAtRandom := func(b *testing.B, p *partition.Partition) {
		for offset := int64(0); offset < stored; offset += 7 { // which opens the segments, and maps their pages
			_, err := p.Get(b.Context(), offset)
			check(b, err)
		}
		for ctx := b.Context(); b.Loop(); {
			_, err := p.Get(ctx, rand.Int64N(stored))
			check(b, err)
		}
		reportRate(b, b.N)
	}
	for _, segments := range []int64{40, 640} {
		b.Run(fmt.Sprintf("segments=%d", segments), func(b *testing.B) {
			dir := b.TempDir()
			writer := open(b, dir, partition.Options{SegmentBytes: stored * batchSize / segments, SyncInterval: time.Second})
			fill(b, writer, stored, 1)
			b.Run("writer", func(b *testing.B) { getAtRandom(b, writer) })
			require.NoError(b, writer.Close())
			writer = open(b, dir, partition.Options{})
			reader := open(b, dir, partition.Options{ReadOnly: true})
			b.Run("read-only", func(b *testing.B) { getAtRandom(b, reader) })
			b.Run("read-only-beside-appends", func(b *testing.B) {
				var appending sync.WaitGroup
				b.Cleanup(appending.Wait)
				appending.Go(func() {
					for ctx, record := b.Context(), records(1); ctx.Err() == nil; time.Sleep(time.Millisecond) {
						if _, err := writer.Append(record...); err != nil {
							b.Error(err)
						}
					}
				})
				getAtRandom(b, reader)
			})
		})
	}
}

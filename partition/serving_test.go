package partition_test

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

func checked(records ...Record) (log.Checked, error) {
	b, err := (&log.Encoding{Codec: log.Snappy, MaxSize: log.MaxBatchSize, Latest: math.MaxInt64}).Encode(nil, records)
	if err != nil {
		return log.Checked{}, err
	}
	return log.Check(b, log.MaxBatchSize)
}

// collectBatches is collect by way of ReadBatches.
func collectBatches(p *partition.Partition, from int64, room int) (records []Record, err error) {
	for from < p.EndOffset() {
		batches, err := serving.Partition(p).ReadBatches(context.Background(), make([]byte, room), from)
		if err != nil {
			return records, err
		} else if len(batches) == 0 {
			return records, fmt.Errorf("no batch at offset %d, which is before the end", from)
		}
		for len(batches) > 0 {
			var b log.Batch
			var d log.Decoder
			b, batches = log.First(batches)
			for err = d.Reset(b); err == nil && d.More(); {
				var r Record
				if err = d.Next(&r); r.Offset >= from {
					records = append(records, r)
				}
			}
			if err != nil || b.NextOffset() <= from {
				return records, fmt.Errorf("the batch that ends at %d, read from %d: %w", b.NextOffset(), from, err)
			}
			from = b.NextOffset()
		}
	}
	return records, nil
}

func TestABatchIsWrittenOnlyIfTheOneBeforeIs(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		opts.DiskBudget = 256 << 10
		p, other := open(t, t.TempDir(), opts), open(t, t.TempDir(), opts)
		start := func(p *partition.Partition, after serving.Pending, size int) serving.Pending {
			noise := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
			batch, err := checked(Record{Value: noise, Time: time.Now()}) // so that retention cannot make room
			require.NoError(t, err)
			return serving.Partition(p).AppendBatch(t.Context(), batch, after)
		}
		first := start(p, nil, 150<<10)
		second := start(p, first, 150<<10)
		third := start(p, second, 1)
		fourth := start(p, third, 1)
		for pending, want := range map[serving.Pending]error{
			first: nil, second: partition.ErrFull, third: partition.ErrConflict, fourth: partition.ErrConflict,
			start(p, first, 1): nil, start(other, first, 1): fs.ErrInvalid, serving.Partition(p).AppendBatch(t.Context(), log.Checked{}, nil): fs.ErrInvalid,
		} {
			_, err := pending.Wait(t.Context())
			require.ErrorIs(t, err, want)
		}
		require.Equal(t, int64(2), p.EndOffset())
	})
}

func TestReadBatchesAtTheEdges(t *testing.T) {
	p := open(t, filled(t, t.TempDir(), 5), Options{})
	require.NoError(t, p.DeleteBefore(2))
	for from, want := range map[int64]error{1: partition.ErrOutOfRange, 6: partition.ErrOutOfRange, 5: nil, partition.Latest: nil} {
		batches, err := serving.Partition(p).ReadBatches(t.Context(), nil, from)
		require.ErrorIs(t, err, want)
		require.Empty(t, batches)
	}
	batches, err := serving.Partition(p).ReadBatches(t.Context(), nil, partition.Earliest)
	require.NoError(t, err)
	require.Equal(t, int64(2), log.Batch(batches).BaseOffset())
	require.Len(t, batches, int(log.Batch(batches).Size()))
}

func TestWaitPast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, sim.New().Use(t).Path("log"), Options{})
		fill(t, p, 2)
		require.NoError(t, serving.Partition(p).WaitPast(t.Context(), 1))
		for _, step := range []struct {
			wake func() error
			want error
		}{
			{func() error { fill(t, p, 1); return nil }, nil},
			{func() error { return p.TruncateFrom(1) }, nil},
			{p.Close, partition.ErrClosed},
		} {
			end := p.EndOffset()
			waited := background(func() error { return serving.Partition(p).WaitPast(t.Context(), end) })
			require.NoError(t, p.Roll())
			synctest.Wait()
			require.Empty(t, waited)
			require.NoError(t, step.wake())
			require.ErrorIs(t, <-waited, step.want)
		}
	})
}

func TestAnOpenTransactionHoldsBackNoEarlierBatch(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "orders-0")
	require.NoError(t, os.Mkdir(dir, 0o700))
	first := encode(t, 0, Record{Value: value(0)})
	replace(t, file(dir, 0, ".log"), slices.Concat(first, transactional(t, 1, 1)))
	broker, err := vfs.At(filepath.Join(dir, "..", ".lock")).LockSilently()
	require.NoError(t, err)
	defer func() { require.NoError(t, broker.Close()) }()

	p := open(t, dir, Options{ReadOnly: true})
	batches, err := serving.Partition(p).ReadBatches(t.Context(), make([]byte, 1<<10), 0)
	require.NoError(t, err)
	require.Equal(t, first, log.Batch(batches))
	_, err = serving.Partition(p).ReadBatches(t.Context(), nil, 1)
	require.ErrorIs(t, err, partition.ErrUnavailable)
}

package partition_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestBackwardFromEachKindOfOffset(t *testing.T) {
	p := open(t, filled(t, sim.New().Use(t).Path("log"), 95), Options{})
	require.NoError(t, p.DeleteBefore(13))
	for from, end := range map[int64]int64{partition.Latest: 95, 200: 95, 95: 95, 94: 95, 50: 51, 13: 14, partition.Earliest: 14, 12: 13} {
		records, err := collectBackward(p, from)
		require.NoError(t, err)
		requireValues(t, records, 13, end)
	}
	for _, from := range []int64{11, -1} {
		_, err := collectBackward(p, from)
		require.ErrorIs(t, err, partition.ErrOutOfRange)
	}
	records, err := collectBackward(open(t, t.TempDir(), Options{}), partition.Latest)
	require.NoError(t, err)
	require.Empty(t, records)
}

func TestBackwardCostsWhatItYields(t *testing.T) {
	disk := sim.New().Use(t)
	p := open(t, disk.Path("log"), modes["pwrite"])
	fill(t, p, 20_000)
	readOnly := open(t, disk.Path("log"), Options{ReadOnly: true}) // which maps nothing, so its reads are counted
	for _, count := range []int64{50, 5000} {
		before := disk.Usage().BytesRead
		for r, err := range readOnly.Backward(t.Context(), partition.Latest) {
			require.NoError(t, err)
			if r.Offset == 20_000-count {
				break
			}
		}
		require.Less(t, disk.Usage().BytesRead-before, 4*count*batchSize+128<<10, count)
	}
}

func TestBackwardOverRecordsOfVeryDifferentSizes(t *testing.T) {
	p := open(t, sim.New().Use(t).Path("log"), modes["pwrite"])
	for range 12 {
		_, err := p.Append(Record{Value: make([]byte, 700<<10)})
		require.NoError(t, err)
	}
	fill(t, p, 500)
	records, err := collectBackward(p, partition.Latest)
	require.NoError(t, err)
	require.Len(t, records, 512)
	for i, r := range records {
		require.EqualValues(t, i, r.Offset)
	}
}

func TestBackwardReadsOnlyTheColdSegmentsThatItReaches(t *testing.T) {
	l := mostlyCold(t)
	before := l.store.bytesRequested.Load()
	for r, err := range l.Backward(t.Context(), 35) {
		require.NoError(t, err)
		if r.Offset == 30 {
			break
		}
	}
	require.Less(t, l.store.bytesRequested.Load()-before, int64(25*batchSize))
	records, err := collectBackward(l.Partition, partition.Latest)
	require.NoError(t, err)
	requireValues(t, records, 0, 100)
}

func TestBackwardStopsAtDamage(t *testing.T) {
	dir := filled(t, sim.New().Use(t).Path("log"), 45)
	flip(t, file(dir, 20, ".log"), 280)
	records, err := collectBackward(open(t, dir, Options{}), partition.Latest)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	requireValues(t, records, 23, 45)
}

func TestBackwardWhileTheLogChanges(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*partition.Partition, context.CancelFunc) error
		lowest int64
		want   error
	}{
		"an append":          {func(p *partition.Partition, _ context.CancelFunc) error { return p.AppendAt(45, Record{}) }, 0, nil},
		"a deletion":         {func(p *partition.Partition, _ context.CancelFunc) error { return p.DeleteBefore(32) }, 32, nil},
		"a truncation above": {func(p *partition.Partition, _ context.CancelFunc) error { return p.TruncateFrom(39) }, 0, nil},
		"a truncation":       {func(p *partition.Partition, _ context.CancelFunc) error { return p.TruncateFrom(38) }, 36, partition.ErrTruncated},
		"a reset":            {func(p *partition.Partition, _ context.CancelFunc) error { return p.ResetTo(99) }, 36, partition.ErrTruncated},
		"Close":              {func(p *partition.Partition, _ context.CancelFunc) error { return p.Close() }, 36, partition.ErrClosed},
		"the context":        {func(_ *partition.Partition, cancel context.CancelFunc) error { cancel(); return nil }, 36, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			p := open(t, filled(t, sim.New().Use(t).Path("log"), 45), Options{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			lowest, last := int64(39), error(nil)
			for r, err := range p.Backward(ctx, 38) {
				if last = err; err != nil {
					continue
				}
				require.Equal(t, lowest-1, r.Offset)
				if lowest = r.Offset; lowest == 36 {
					require.NoError(t, test.change(p, cancel))
				}
			}
			require.ErrorIs(t, last, test.want)
			require.Equal(t, test.lowest, lowest)
		})
	}
}

func TestBackwardInsideABatchLargerThanItsWindow(t *testing.T) {
	for _, codec := range []string{"uncompressed", "zstd"} {
		p := open(t, sim.New().Use(t).Path("log"), Options{Properties: map[string]string{"compression.type": codec, "max.message.bytes": "10000000"}})
		_, err := p.Append(slices.Repeat([]Record{{Value: make([]byte, 200_000)}}, 40)...)
		require.NoError(t, err)
		for _, from := range []int64{39, 20, 0} {
			records, err := collectBackward(p, from)
			require.NoError(t, err)
			require.Len(t, records, int(from)+1)
			for i, r := range records {
				require.EqualValues(t, i, r.Offset)
			}
		}
	}
}

package log_test

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/log"
)

func decodeAll(t *testing.T, b log.Batch) (records []log.Record) {
	t.Helper()
	_, next, err := log.Remote("batch", bytes.NewReader(b), int64(len(b))).Read(nil, log.Position{Offset: b.BaseOffset()}, int64(len(b)))
	require.NoError(t, err, "the length and the CRC")
	require.Equal(t, b.NextOffset(), next)
	var d log.Decoder
	require.NoError(t, d.Reset(b))
	for d.More() {
		var r log.Record
		require.NoError(t, d.Next(&r))
		records = append(records, r)
	}
	return records
}

func TestFilterAndHorizonChangeNoRecordThatStays(t *testing.T) {
	var f log.Filter
	for codec := range log.Zstd + 1 {
		for _, appendTime := range []bool{false, true} {
			encoding := log.Encoding{Codec: codec, MaxSize: log.MaxBatchSize, Now: 50, Latest: math.MaxInt64, AppendTime: appendTime}
			b, err := encoding.Encode(nil, []log.Record{
				{Time: time.UnixMilli(7), Key: []byte("a")}, {Time: time.UnixMilli(9000), Value: []byte("v")},
				{Time: time.UnixMilli(2), Headers: []log.Header{{Key: "h"}}}, {Time: time.UnixMilli(300), Key: []byte{}},
			})
			require.NoError(t, err)
			b.SetBaseOffset(100)
			all := decodeAll(t, b)
			for subset := range 1 << len(all) {
				keep := func(r *log.Record) bool { return subset>>(r.Offset-100)&1 == 1 }
				want := slices.DeleteFunc(slices.Clone(all), func(r log.Record) bool { return !keep(&r) })
				kept, err := f.Apply(b, keep)
				require.NoError(t, err)
				if len(want) == 0 {
					require.Nil(t, kept)
					continue
				}
				_, hasHorizon := kept.DeleteHorizon()
				require.False(t, hasHorizon)
				stamped, err := kept.WithDeleteHorizon(math.MaxInt64)
				require.NoError(t, err)
				horizon, hasHorizon := stamped.DeleteHorizon()
				require.True(t, hasHorizon)
				require.Equal(t, int64(math.MaxInt64), horizon)
				newest := slices.MaxFunc(want, func(a, b log.Record) int { return a.Time.Compare(b.Time) })
				for _, got := range []log.Batch{kept, stamped} {
					require.Equal(t, want, decodeAll(t, got))
					require.Equal(t, []int64{100, 104, newest.Time.UnixMilli()}, []int64{got.BaseOffset(), got.NextOffset(), got.MaxTime()})
				}
			}
		}
	}
}

func TestEmptyBatchCoversOneOffset(t *testing.T) {
	b := log.EmptyBatch(7)
	require.Empty(t, decodeAll(t, b))
	require.Equal(t, []int64{7, 8, log.NoTime}, []int64{b.BaseOffset(), b.NextOffset(), b.MaxTime()})
}

package log

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func encodeForCheck(t testing.TB, codec Codec, records ...Record) Batch {
	b, err := (&Encoding{Codec: codec, MaxSize: MaxBatchSize, Now: 1000, Latest: math.MaxInt64}).Encode(nil, records)
	require.NoError(t, err)
	return b
}

func TestCheckBoundsDecompression(t *testing.T) {
	record := Record{Value: make([]byte, 1<<20)}
	size := len(encodeForCheck(t, Uncompressed, record)) - HeaderSize
	for codec := Gzip; codec <= Zstd; codec++ {
		b := encodeForCheck(t, codec, record)
		_, err := Check(b, size-1)
		require.ErrorIs(t, err, ErrTooLarge, codec)
		_, err = Check(b, size)
		require.NoError(t, err, codec)
	}
}

// A streaming encoder states no size, and text fills its blocks with matches that end anywhere.
func TestStreamedTextDecompressesAtEveryRatio(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, words := range []int{2, 30, 5000} {
		var text []byte
		for len(text) < 3<<20 {
			text = fmt.Appendf(text, "the word number %d, ", random.IntN(words))
		}
		for codec := Gzip; codec <= Zstd; codec++ {
			b := encodeForCheck(t, codec, Record{Value: text})
			records, err := decode(b)
			require.NoError(t, err, codec)
			require.True(t, bytes.Equal(text, records[0].Value), codec)
			_, err = Check(b, len(text)+100)
			require.NoError(t, err, codec)
			_, err = Check(b, len(text)/2)
			require.ErrorIs(t, err, ErrTooLarge, codec)
		}
	}
}

func TestAcceptAppliesTheLimits(t *testing.T) {
	b := encodeForCheck(t, LZ4, Record{Key: []byte{}, Time: time.UnixMilli(500)}, Record{Time: time.UnixMilli(100)}, Record{Time: time.UnixMilli(900)})
	checked, err := Check(b, MaxBatchSize)
	require.NoError(t, err)
	keyless, found := checked.FirstKeyless()
	require.True(t, checked.HasKeys() && found)
	require.Equal(t, 1, keyless)

	refusedAt := func(earliest, latest int64) int {
		_, err := (&Encoding{MaxSize: MaxBatchSize, Earliest: earliest, Latest: latest}).Accept(checked)
		if refused, ok := errors.AsType[*TimestampError](err); ok {
			return refused.Index
		}
		require.NoError(t, err)
		return -1
	}
	require.Equal(t, []int{-1, 1, 2}, []int{refusedAt(100, 900), refusedAt(101, 900), refusedAt(100, 899)})
	_, err = (&Encoding{MaxSize: b.Size() - 1}).Accept(checked)
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = (&Encoding{MaxSize: MaxBatchSize}).Accept(Checked{})
	require.ErrorIs(t, err, fs.ErrInvalid)

	stamped, err := (&Encoding{MaxSize: MaxBatchSize, AppendTime: true, Now: 5000}).Accept(checked)
	require.NoError(t, err)
	require.Equal(t, int64(5000), stamped.MaxTime())
	require.Equal(t, stamped.checksum(), stamped.crc())
}

// FuzzCheck makes sure that whatever Check accepts can be read back, as its header describes it.
func FuzzCheck(f *testing.F) {
	for codec := range Zstd + 1 {
		b := encodeForCheck(f, codec, Record{Key: []byte("k"), Headers: []Header{{Key: "h"}, {Value: []byte("v")}}}, Record{Value: []byte("value"), Time: time.UnixMilli(7)})
		f.Add([]byte(b))
		for at := attributesAt; at < len(b) && codec == Uncompressed; at++ {
			changed := slices.Clone(b)
			changed[at] ^= 3
			f.Add([]byte(changed))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(slices.Clone(data))
		if len(b) >= HeaderSize {
			b.finish()
		}
		if _, err := Check(b, 1<<20); err != nil {
			return
		}
		require.True(t, b.plausible() && b.crc() == b.checksum())
		var d Decoder
		require.NoError(t, d.Reset(b))
		latest := NoTime
		for offset := range b.NextOffset() {
			var r Record
			require.NoError(t, d.Next(&r))
			require.Equal(t, offset, r.Offset)
			if !r.Time.IsZero() {
				latest = max(latest, r.Time.UnixMilli())
			}
		}
		require.False(t, d.More())
		require.Equal(t, latest, b.MaxTime())
	})
}

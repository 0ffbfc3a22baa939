package log

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSinglesAgreesWithNextAfterAnyChangeOfAByte(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_000)
	for _, r := range []Record{{Time: at}, {Time: at, Key: []byte{}, Value: []byte{}}, {Time: at, Key: []byte("k"), Value: make([]byte, 70)}} {
		original, got := encode(t, Uncompressed, r), make([]Record, 1)
		n, rest := new(Decoder).Singles(got, original, math.MaxInt64)
		require.Equal(t, []Record{r}, got[:n])
		require.Empty(t, rest)

		for i := range original {
			for value := range 256 {
				b := slices.Clone(original)
				b[i] = byte(value)
				if n, rest = new(Decoder).Singles(got, b, math.MaxInt64); n == 0 {
					require.Len(t, rest, len(b))
					continue
				}
				want, err := decode(b[:len(b)-len(rest)])
				require.NoError(t, err, "byte %d is %d", i, value)
				require.Equal(t, want, got, "byte %d is %d", i, value)
				_, transactional := b.Transaction()
				require.False(t, transactional)
			}
		}
	}
}

func TestSinglesStops(t *testing.T) {
	r := Record{Value: []byte("value")}
	first, second := batchAt(t, 0, r), batchAt(t, 1, r)
	for name, c := range map[string]struct {
		next      Batch
		room, end int
	}{
		"at the end of the records": {second, 1, 9},
		"at the end offset":         {second, 9, 1},
		"at an incomplete batch":    {second[:len(second)-1], 9, 9},
		"at two records":            {batchAt(t, 1, r, r), 9, 9},
		"at headers":                {batchAt(t, 1, Record{Headers: []Header{{Key: "h"}}}), 9, 9},
		"at a codec":                {encode(t, Gzip, r), 9, 9},
	} {
		n, rest := new(Decoder).Singles(make([]Record, c.room), slices.Concat(first, c.next), int64(c.end))
		require.Equal(t, 1, n, name)
		require.Equal(t, []byte(c.next), rest, name)
	}
}

package partition_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// If a log stores another log's batches as values, those values look like batches. A batch's
// length is not covered by its CRC, so a damaged length can point into such a value.
func TestADamagedLengthLeadsNoLookUpIntoAValue(t *testing.T) {
	for name, before := range map[string]int{"alone in its batch": 0, "after another record": 1} {
		t.Run(name, func(t *testing.T) {
			const holder = 4
			dir, wanted := t.TempDir(), int64(holder+before+1)
			opts := Options{Properties: map[string]string{"index.interval.bytes": "250"}}
			p := open(t, dir, opts)
			fill(t, p, holder)
			decoy := encode(t, wanted, Record{Value: []byte("decoy")})
			_, err := p.Append(append(make([]Record, before), Record{Value: decoy})...)
			require.NoError(t, err)
			fill(t, p, 8)
			require.NoError(t, p.Roll())
			require.NoError(t, p.Close())

			path, start := file(dir, 0, ".log"), holder*batchSize
			inside := bytes.Index(contents(t, path), decoy)
			overwrite(t, path, int64(start)+8, binary.BigEndian.AppendUint32(nil, uint32(inside-start-12)))

			p = open(t, dir, opts)
			record, err := p.Get(t.Context(), wanted)
			require.NoError(t, err)
			require.Equal(t, string(value(wanted)), string(record.Value))
			records, err := collect(p, wanted)
			require.NoError(t, err)
			requireValues(t, records, wanted, p.EndOffset())
			_, err = p.Get(t.Context(), holder)
			require.ErrorIs(t, err, partition.ErrCorrupt)
		})
	}
}

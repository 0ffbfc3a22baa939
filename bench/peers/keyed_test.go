package peers

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// keyOf returns key number n in buf. It has 16 bytes, and is also a subject of NATS.
func keyOf(buf []byte, n int) []byte {
	return strconv.AppendInt(append(buf[:0], "account."...), int64(10_000_000+n), 10)
}

// history is a sequence of writes, in which each key is written equally often, in random order.
type history struct {
	keys   []int // the key of each write
	newest []int // the last write of each key
	filler []byte
}

func newHistory(keys, writesPerKey, valueBytes int) history {
	h := history{rand.New(rand.NewPCG(1, 2)).Perm(keys * writesPerKey), make([]int, keys), values(1, 1<<20+valueBytes)[0]}
	for write := range h.keys {
		h.keys[write] %= keys
		h.newest[h.keys[write]] = write
	}
	return h
}

func (h history) key(write int) []byte { return keyOf(nil, h.keys[write]) }

// value is the number of the write, and then bytes that do not compress.
func (h history) value(write int) []byte {
	value := slices.Clone(h.filler[write*4099%(1<<20):][:len(h.filler)-1<<20])
	binary.BigEndian.PutUint64(value, uint64(write))
	return value
}

// isNewest is a check that costs little beside a look-up.
func (h history) isNewest(key int, value []byte) bool {
	return len(value) == len(h.filler)-1<<20 && binary.BigEndian.Uint64(value) == uint64(h.newest[key])
}

// writeSeglog makes a closed log in which every record is in a sealed segment, at the offset of its write.
func (h history) writeSeglog(b *testing.B, dir string, opts partition.Options, batch int) {
	opts.SyncInterval = time.Second
	p, err := partition.Open(dir, opts)
	require.NoError(b, err)
	records := make([]partition.Record, batch)
	for first := 0; first < len(h.keys) && err == nil; first += batch {
		for i := range records {
			records[i] = partition.Record{Key: h.key(first + i), Value: h.value(first + i)}
		}
		_, err = p.Append(records...)
	}
	require.NoError(b, errors.Join(err, p.Roll(), p.Close()))
}

// requireCompacted fails unless the log in dir holds the newest write of each key, and nothing else.
func (h history) requireCompacted(b *testing.B, dir string) {
	p, err := partition.Open(dir, partition.Options{ReadOnly: true})
	require.NoError(b, err)
	count := 0
	for r, err := range p.Records(b.Context(), partition.Earliest) {
		write := int(r.Offset)
		if err != nil || h.newest[h.keys[write]] != write || !bytes.Equal(r.Key, h.key(write)) || !bytes.Equal(r.Value, h.value(write)) {
			b.Fatalf("got a wrong record at offset %d, or the error %v", r.Offset, err)
		}
		count++
	}
	require.NoError(b, p.Close())
	require.Equal(b, len(h.newest), count)
}

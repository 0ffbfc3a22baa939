package index

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
)

const base = 1 << 40

func TestFilesAreKafkas(t *testing.T) {
	disk := sim.New().Use(t)
	offsets, times := NewOffsets(disk.Path("index"), base), NewTimes(disk.Path("timeindex"), base)
	offsets.Add(Entry{LastOffset: base + 5, Position: 0x1000})
	times.Add(Peak{Time: 1700000000000, LastOffset: base + 5})
	for table, want := range map[*table]string{&offsets.table: "0000000500001000", &times.table: "0000018bcfe5680000000005"} {
		digest, err := table.Flush(math.MaxInt64)
		require.NoError(t, errors.Join(err, table.Close()))
		data, err := table.path.ReadFile()
		require.NoError(t, err)
		require.Equal(t, want, hex.EncodeToString(data))
		require.Equal(t, Digest{1, xxhash.Sum64(data)}, digest)
	}
}

func TestSearchSpansFileAndMemory(t *testing.T) {
	entry := func(i int64) Entry {
		if i < 0 || i >= 20 {
			return None
		}
		return Entry{LastOffset: base + 10*i, Position: 100 * i}
	}
	check := func(x *Offsets) {
		for target := int64(-5); target < 205; target++ {
			i := min((target+9)/10, 20)
			before, next, err := x.AroundOffset(base + target)
			require.NoError(t, err)
			require.Equal(t, []Entry{entry(i - 1), entry(i)}, []Entry{before, next})
		}
	}
	for stored := range int64(21) {
		path := sim.New().Use(t).Path("index")
		x := NewOffsets(path, base)
		for i := range int64(20) {
			x.Add(entry(i))
		}
		prefix, err := x.Prefix(base + 10*stored)
		require.NoError(t, err)
		digest, err := x.Flush(base + 10*stored)
		require.NoError(t, err)
		require.Equal(t, prefix, digest)
		require.Equal(t, stored, digest.Entries)
		check(x)
		require.NoError(t, x.Detach())
		check(x)
		require.NoError(t, x.Close())

		for _, mapped := range []bool{false, true} {
			x = NewOffsets(path, base)
			require.NoError(t, x.Load(digest, mapped))
			for i := stored; i < 20; i++ {
				x.Add(entry(i))
			}
			check(x)
			require.NoError(t, x.Close())
		}
	}
}

// FuzzLoad checks that a file is loaded only against its own digest, and that no
// contents can then make a search misbehave.
func FuzzLoad(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x09\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x0a\x00\x00\x00\x07"), int64(2), int64(10))
	f.Add([]byte{}, int64(math.MaxInt64), int64(0))
	f.Fuzz(func(t *testing.T, data []byte, entries, target int64) {
		path := sim.New().Use(t).Path("timeindex")
		require.NoError(t, vfs.At(path).WriteFile(bytes.NewReader(data)))
		x := NewTimes(path, 0)
		if entries == 0 {
			return
		} else if entries < 0 || entries > int64(len(data)/TimeEntrySize) {
			require.ErrorIs(t, x.Load(Digest{entries, xxhash.Sum64(data)}, true), ErrMismatch)
			return
		}
		sum := xxhash.Sum64(data[:entries*TimeEntrySize])
		require.ErrorIs(t, x.Load(Digest{entries, sum + 1}, true), ErrMismatch)
		require.NoError(t, x.Load(Digest{entries, sum}, target%2 == 0))
		peak, err := x.Below(target)
		require.NoError(t, errors.Join(err, x.Close()))
		require.True(t, peak == NoPeak || peak.Time < target)
	})
}

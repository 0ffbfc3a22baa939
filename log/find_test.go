package log

import (
	"bytes"
	"math/bits"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
)

func mappedFile(t *testing.T, data []byte) *File {
	t.Helper()
	if bits.UintSize < 64 {
		t.Skip("logs are mapped only with 64 bits")
	}
	path := sim.New().Use(t).Path("log")
	require.NoError(t, vfs.At(path).WriteFile(bytes.NewReader(data)))
	file, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	file.Map(int64(len(data)))
	return file
}

func batchAt(t *testing.T, offset int64, records ...Record) Batch {
	t.Helper()
	b := encode(t, Uncompressed, records...)
	b.SetBaseOffset(offset)
	return b
}

func TestFindDoesNotMistakeAValueForABatch(t *testing.T) {
	decoy := batchAt(t, 12, Record{Value: []byte("decoy")})
	first, second := batchAt(t, 10, Record{}), batchAt(t, 11, Record{Value: slices.Concat(decoy, decoy)})
	third := batchAt(t, 12, Record{Value: []byte("real")}, Record{})
	data := slices.Concat(first, second, third)
	file, end := mappedFile(t, data), int64(len(data))
	for stride := range end + 2 {
		for _, offset := range []int64{12, 13} {
			at, size := file.Find(offset, Position{Offset: 10}, end, stride)
			require.Equal(t, []int64{first.Size() + second.Size(), 12, third.Size()}, []int64{at.Byte, at.Offset, size})
		}
		at, size := file.Find(11, Position{Offset: 10}, end, stride)
		require.Equal(t, []int64{first.Size(), 11, second.Size()}, []int64{at.Byte, at.Offset, size})
		_, size = file.Find(14, Position{Offset: 10}, end, stride)
		require.Zero(t, size)
		_, size = file.Find(12, Position{Offset: 10}, end-1, stride)
		require.Zero(t, size)
	}
}

func TestFindFollowsNoDamagedLength(t *testing.T) {
	decoy := Record{Value: batchAt(t, 12, Record{Value: []byte("decoy")})}
	for _, holder := range []Batch{batchAt(t, 11, decoy), batchAt(t, 10, decoy, decoy)} {
		data := slices.Concat(holder, batchAt(t, 12, Record{Value: []byte("real")}))
		for length := range data {
			be.PutUint32(data[lengthAt:], uint32(length))
			if at, size := mappedFile(t, data).Find(12, Position{Offset: 11}, int64(len(data)), 0); size > 0 {
				require.Equal(t, holder.Size(), at.Byte)
			}
		}
	}
}

func TestFindFailsWhereOffsetsAreNotConsecutive(t *testing.T) {
	for name, offsets := range map[string][]int64{
		"the first is not the one named": {9, 10, 11, 12},
		"a gap":                          {10, 12},
		"a step back":                    {10, 11, 11, 12},
	} {
		var data []byte
		for _, offset := range offsets {
			data = append(data, batchAt(t, offset, Record{})...)
		}
		file := mappedFile(t, data)
		_, size := file.Find(12, Position{Offset: 10}, int64(len(data)), 0)
		require.Zero(t, size, name)
		_, next, err := file.Read(make([]byte, len(data)), Position{Offset: 10}, int64(len(data)))
		require.NoError(t, err)
		require.EqualValues(t, -1, next, name)
	}
}

package segment

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/log"
)

// states builds the standard segment in each state in which it can be read.
var states = map[string]func(d testDir) *Segment{
	"active": func(d testDir) *Segment { return d.active(base, next) },
	"finished": func(d testDir) *Segment {
		s := d.active(base, next)
		require.NoError(d.t, s.Finish())
		return s
	},
	"sealed": func(d testDir) *Segment { return d.sealed(base, next) },
	"read-only": func(d testDir) *Segment {
		d.sealed(base, next)
		d.ReadOnly = true
		d.forbidWrites()
		return d.must(d.Sealed(base))
	},
	"scanned": func(d testDir) *Segment {
		d.write(Log, batches(d.t, base, next))
		return d.must(d.Scan(base, Known{Synced: position(batchCount)}))
	},
	"remote": func(d testDir) *Segment {
		image, err := d.sealed(base, next).Image(d.t.Context())
		require.NoError(d.t, err)
		object, err := io.ReadAll(io.NewSectionReader(image, 0, image.Bytes()))
		require.NoError(d.t, err)
		require.Equal(d.t, slices.Concat(d.read(Log), d.read(OffsetIndex), d.read(TimeIndex)), object)
		return Remote("object", &image.Layout, bytes.NewReader(object), object[image.Size:])
	},
}

func TestReadStartsAtTheBatchThatHoldsTheOffset(t *testing.T) {
	for name, build := range states {
		t.Run(name, func(t *testing.T) {
			s := build(newDir(t))
			requireOffsets(t, s, span(base, next))
			for _, bufferSize := range []int{0, batchSize + 1, logSize} {
				for _, offset := range span(base, next+1) {
					got, err := readFrom(t, s, offset, bufferSize)
					require.NoError(t, err)
					require.Equal(t, span(offset-offset%2, next), got, "offset %d, buffer of %d bytes", offset, bufferSize)
				}
			}
		})
	}
}

func TestSearchUsesTheLastTimeEntryBelowTheTimestamp(t *testing.T) {
	for name, build := range states {
		t.Run(name, func(t *testing.T) {
			s := build(newDir(t))
			// The time index has entries for offsets 107, 113 and 119.
			for ms, want := range map[int64]int64{
				0: base, timeOf(107): base, timeOf(107) + 1: 108, timeOf(113): 108, timeOf(114): 114, timeOf(119): 114, timeOf(next): next,
			} {
				got, err := s.Search(ms)
				require.NoError(t, err)
				require.Equal(t, want, got, "timestamp %d", ms)
			}
		})
	}
}

// fields has the position, within a batch, of a byte of each field whose damage a read must detect.
var fields = map[string]int64{"base offset": 7, "length": 11, "magic": 16, "CRC": 17, "record count": 60, "value": batchSize - 2}

func TestDamageAffectsOnlyItsOwnBatch(t *testing.T) {
	for name, at := range fields {
		t.Run(name, func(t *testing.T) {
			for i := range int64(batchCount) {
				d := newDir(t)
				s := d.sealed(base, next)
				d.flip(Log, position(i).Byte+at)
				requireDamage(t, s, position(i).Offset, position(i+1).Offset)

				got, err := readFrom(t, s, base, logSize)
				require.Equal(t, span(base, position(i).Offset), got)
				require.Equal(t, position(i), damagePosition(t, err))
				_, err = s.Image(t.Context())
				require.ErrorIs(t, err, log.ErrCorrupt)
			}
		})
	}
}

func TestReadAfterCloseFails(t *testing.T) {
	for name, build := range states {
		t.Run(name, func(t *testing.T) {
			s := build(newDir(t))
			require.NoError(t, s.Close())
			_, _, err := s.Get(nil, base)
			require.ErrorIs(t, err, ErrClosed)
		})
	}
}

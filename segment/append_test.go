package segment

import (
	"io/fs"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
)

func TestAppendIsReadableAtOnceAndDurableAfterSync(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.Mode = mode
			s := d.active(base, 110)
			require.NoError(t, s.Sync())
			require.NoError(t, s.Append(batches(t, 110, next), limits, math.MaxInt64))
			require.Equal(t, Info{Base: base, Next: next, Size: logSize, MaxTime: timeOf(next - 1)}, s.Info())
			requireOffsets(t, s, span(base, next))

			durableEnd := func() log.Position {
				end, err := d.afterPowerCut().LastBatch(base)
				require.NoError(t, err)
				return end
			}
			require.Equal(t, position(5), durableEnd())
			require.NoError(t, s.Sync())
			require.Equal(t, position(batchCount), durableEnd())
		})
	}
}

func TestFailedAppendWritesNothing(t *testing.T) {
	for name, cause := range map[string]error{"I/O error": syscall.EIO, "disk full after two whole batches": sim.ErrShort} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			s := d.active(base, 110)
			before := s.Info()
			d.failOn(sim.Write, cause)
			err := s.Append(batches(t, 110, next), limits, math.MaxInt64)
			require.Error(t, err)
			require.NotErrorIs(t, err, log.ErrUnknownOutcome)
			require.Equal(t, before, s.Info())
			require.Equal(t, batches(t, base, 110), d.read(Log))

			d.disk.SetHook(nil)
			require.NoError(t, s.Append(batches(t, 110, next), limits, math.MaxInt64))
			requireOffsets(t, s, span(base, next))
		})
	}
}

func TestAppendThatCannotBeUndoneHasAnUnknownOutcome(t *testing.T) {
	d := newDir(t)
	s := d.active(base, 110)
	d.disk.SetHook(func(op sim.Op) error {
		return map[sim.Kind]error{sim.Write: sim.ErrShort, sim.Truncate: syscall.EIO}[op.Kind]
	})
	require.ErrorIs(t, s.Append(batches(t, 110, next), limits, math.MaxInt64), log.ErrUnknownOutcome)
	requireOffsets(t, s, span(base, 110))
}

func TestFailedCreateLeavesNoFiles(t *testing.T) {
	d := newDir(t)
	d.disk.SetHook(func(op sim.Op) error {
		if _, kind, _ := ParseName(op.Path); kind == Log {
			return fs.ErrPermission
		}
		return nil
	})
	_, err := d.Create(base, 0)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.Empty(t, d.kinds())
}

func TestFits(t *testing.T) {
	d := newDir(t)
	empty, filled := d.must(d.Create(0, 0)), d.active(base, next) // filled has three entries in each index
	const plenty = 1 << 20
	for _, c := range []struct {
		name        string
		segment     *Segment
		batches     int
		bytes, next int64
		limits      Limits
		want        bool
	}{
		{"one oversized batch in an empty segment", empty, 1, 500, 1, Limits{Bytes: 100}, true},
		{"two oversized batches in an empty segment", empty, 2, 500, 2, Limits{Bytes: 100, IndexBytes: plenty}, false},
		{"exactly segment.bytes", filled, 1, 70, next + 1, Limits{Bytes: logSize + 70, IndexBytes: plenty}, true},
		{"one byte more", filled, 1, 71, next + 1, Limits{Bytes: logSize + 70, IndexBytes: plenty}, false},
		{"room for the batch's time entry and the final one", filled, 1, 70, next + 1, Limits{Bytes: plenty, IndexBytes: 5 * index.TimeEntrySize}, true},
		{"no room for the final time entry", filled, 1, 70, next + 1, Limits{Bytes: plenty, IndexBytes: 5*index.TimeEntrySize - 1}, false},
		{"the largest relative offset", empty, 1, 70, math.MaxInt32 + 1, *limits, true},
		{"a relative offset of 32 bits", empty, 1, 70, math.MaxInt32 + 2, *limits, false},
	} {
		require.Equal(t, c.want, c.segment.Fits(c.batches, c.bytes, c.next, &c.limits), c.name)
	}
}

func TestPreallocationStaysWithinRoomAndIsTrimmed(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			const room = 4096
			d := newDir(t)
			d.Mode = mode
			s := d.must(d.Create(base, 0))
			require.NoError(t, s.Append(batches(t, base, next), limits, room))
			logBytes, _, _ := s.Space()
			require.Len(t, d.read(Log), int(logBytes))
			require.LessOrEqual(t, logBytes, int64(room))

			require.NoError(t, s.Trim())
			_, err := s.FlushIndexes(next)
			require.NoError(t, err)
			require.Equal(t, batches(t, base, next), d.read(Log))
			logBytes, offsetBytes, timeBytes := s.Space()
			require.EqualValues(t, logSize, logBytes)
			require.Len(t, d.read(OffsetIndex), int(offsetBytes))
			require.Len(t, d.read(TimeIndex), int(timeBytes))
		})
	}
}

package budget_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

const limit = 256 << 10

// newSegment creates an active segment in the root of a disk.
func newSegment(t *testing.T, disk *sim.Disk, base int64) *segment.Segment {
	seg, err := (&segment.Dir{Path: disk.Path(), Mode: log.Mapped}).Create(base, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, seg.Close()) })
	return seg
}

// emptyLog returns the usage of a log that has one empty segment.
func emptyLog(t *testing.T, disk *sim.Disk, given settings.Level) budget.Usage {
	s := &meta.Settings{Given: given}
	s.Apply(meta.StoredSettings{})
	return budget.Usage{Config: s.Current(), Segments: []*segment.Segment{newSegment(t, disk, 0)}}
}

func TestALogWithinRoomStaysWithinItsBudget(t *testing.T) {
	for name, test := range map[string]struct {
		valueBytes, indexInterval, others int64
	}{
		"large batches":                  {5000, 4096, 0},
		"an index entry for every batch": {1, 0, 0},
		"other files":                    {500, 4096, 32 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			disk := sim.New().Use(t)
			u := emptyLog(t, disk, settings.Level{settings.DiskBudgetBytes: limit, settings.IndexIntervalBytes: test.indexInterval})
			u.Manifest, u.Quarantined, u.Dropped, u.Cursors = test.others, test.others, test.others, int(test.others/sidefile.SlotsSize)
			active, room := u.Segments[0], u.Room()
			require.LessOrEqual(t, u.Shortfall(room), int64(0))
			require.Positive(t, u.Shortfall(room+1))
			for offset := int64(0); ; offset++ {
				encoding := log.Encoding{MaxSize: limit, Now: offset, Latest: math.MaxInt64}
				batch, err := encoding.Encode(nil, []log.Record{{Value: make([]byte, test.valueBytes)}})
				require.NoError(t, err)
				batch.SetBaseOffset(offset)
				if active.End().Byte+batch.Size() > room {
					break
				}
				require.NoError(t, active.Append(batch, &u.Config.Limits, room))
			}

			u.Segments = append(u.Segments, newSegment(t, disk, active.End().Offset))
			require.NoError(t, active.Finish())
			require.NoError(t, active.Save())
			const checkpointAndSettings = 2 * sidefile.SlotsSize
			used := disk.Usage().Bytes + checkpointAndSettings + 4*test.others
			require.LessOrEqual(t, used, int64(limit))
			require.Greater(t, used, int64(limit*3/4), "most of the budget can be used")
			require.True(t, u.HasRoom(sidefile.SlotsSize), "a full log can still create a cursor")
			require.False(t, u.HasRoom(limit-used+1))
		})
	}
}

func TestCheckBatchRefusesWhatAnEmptyLogCannotHold(t *testing.T) {
	u := emptyLog(t, sim.New().Use(t), settings.Level{settings.DiskBudgetBytes: limit})
	room := u.Room()
	require.NoError(t, u.CheckBatch(room))
	require.ErrorIs(t, u.CheckBatch(room+1), errs.ErrFull)
	require.ErrorIs(t, u.CheckBatch(room+1), log.ErrTooLarge)

	u.Dropped = limit
	require.NoError(t, u.CheckBatch(room), "retention can free that space")
}

func TestWithoutABudgetEverythingFits(t *testing.T) {
	const huge = 1 << 50
	u := emptyLog(t, sim.New().Use(t), nil)
	require.Greater(t, u.Room(), int64(huge))
	require.True(t, u.HasRoom(huge))
	require.NoError(t, u.CheckBatch(huge))
	require.Zero(t, u.Shortfall(huge))
}

func TestATallyGivesTheSameSpaceAsTheSegments(t *testing.T) {
	disk := sim.New().Use(t)
	plain := emptyLog(t, disk, settings.Level{settings.DiskBudgetBytes: limit})
	var tally budget.Tally
	requireSame := func(rebuilds uint32, uncounted int) {
		t.Helper()
		tallied := plain
		tallied.Segments = tally.Update(plain.Segments, rebuilds)
		tallied.Finished = tally
		require.Len(t, tallied.Segments, uncounted)
		require.Equal(t, plain.Room(), tallied.Room())
	}
	for base := range int64(4) {
		rolled := plain.Segments[base]
		plain.Segments = append(plain.Segments, newSegment(t, disk, base+1))
		requireSame(0, 2)
		require.NoError(t, rolled.Finish())
		requireSame(0, 1)
	}
	tally.Forget(plain.Segments[0])
	plain.Segments = plain.Segments[1:]
	requireSame(0, 1)
	plain.Segments = plain.Segments[1:] // a change that only counting again can find
	requireSame(1, 1)
}

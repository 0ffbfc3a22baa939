package snapshot_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// The snapshots of one log share a summary, so each step also asks one of the older snapshots.
func TestASummaryAgreesWithTheSegments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var end int64
		times := rapid.Int64Range(-1, 20)
		entry := func(base int64) cold.Entry {
			var e cold.Entry
			e.Info = segment.Info{
				Base: base, Next: base + 1, Size: rapid.Int64Range(1, 100).Draw(t, "size"),
				MaxTime: times.Draw(t, "time"), WrittenAt: times.Draw(t, "written"), ClockBehind: rapid.Bool().Draw(t, "behind"),
			}
			return e
		}
		c := snapshot.NewCurrent()
		c.Update(func(s *snapshot.Snapshot) { s.Segments = []*segment.Segment{new(segment.Dir).Missing(1000, 1000)} })
		history := []*snapshot.Snapshot{c.Load()}
		for range 30 {
			c.Update(func(s *snapshot.Snapshot) {
				switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
				case step < 6 || len(s.Uploaded) == 0:
					s.Uploaded = append(s.Uploaded, entry(end))
					end++
				case step < 9:
					s.Uploaded = s.Uploaded[1:]
				default:
					s.Uploaded = slices.Concat(s.Uploaded[:len(s.Uploaded)-1], cold.Entries{entry(end - 1)})
				}
			})
			history = append(history, c.Load())
			checkSummary(t, c.Load(), times.Draw(t, "ms"))
			checkSummary(t, history[rapid.IntRange(max(0, len(history)-4), len(history)-1).Draw(t, "older")], times.Draw(t, "ms"))
		}
	})
}

func checkSummary(t *rapid.T, s *snapshot.Snapshot, ms int64) {
	summary, before := s.Summary(), len(s.Uploaded)
	var bytes int64
	for i, e := range slices.Backward(s.Uploaded) {
		bytes += e.Size
		require.Equal(t, bytes, summary.BytesFrom(i))
		require.Equal(t, i, summary.Below(e.Base))
		if e.MaxTime >= ms {
			before = i
		}
	}
	require.Equal(t, before, summary.Before(ms))

	infos := slices.Collect(s.Infos)
	steppedBack := slices.ContainsFunc(infos, func(info segment.Info) bool { return info.ClockBehind })
	require.Equal(t, steppedBack, s.ClockSteppedBack())
	if steppedBack {
		snapshot.CorrectTimes(infos, 20, ms)
	}
	described, _ := s.ForPolicy(20, ms)
	require.True(t, slices.EqualFunc(infos[:len(s.Uploaded)], described, func(info segment.Info, got retention.Segment) bool {
		return snapshot.Describe(info) == got
	}))
}

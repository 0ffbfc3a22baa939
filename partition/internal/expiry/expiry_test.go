package expiry_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// newState returns a log at the time of 1000 ms, with one record in each segment. The
// records have the given times, in milliseconds. The last segment is active.
func newState(t *testing.T, given settings.Level, times ...int64) expiry.State {
	dir := &segment.Dir{Path: sim.New().Use(t).Path()}
	config := &meta.Settings{Given: given}
	config.Apply(meta.StoredSettings{})
	s := new(snapshot.Snapshot)
	for base, ms := range times {
		seg, err := dir.Create(int64(base), 0)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, seg.Close()) })
		encoding := log.Encoding{MaxSize: 1000, Now: ms, Latest: math.MaxInt64}
		batch, err := encoding.Encode(nil, []log.Record{{}})
		require.NoError(t, err)
		batch.SetBaseOffset(int64(base))
		require.NoError(t, seg.Append(batch, &config.Current().Limits, math.MaxInt64))
		seg.Touch(ms, false)
		s.Segments = append(s.Segments, seg)
	}
	return expiry.State{Snapshot: s, Config: config.Current(), Now: time.UnixMilli(1000), FirstAppend: times[len(times)-1]}
}

func noCursors() (map[string]int64, error) { return nil, nil }

func TestDecideDropsOnlyTheOldestSegments(t *testing.T) {
	everything := retention.Func(func(retention.Log) int { return 99 })
	for name, test := range map[string]struct {
		rules                  expiry.Rules
		withActive             bool
		start, need, shortfall int64
		want                   int
	}{
		"an old segment after a new one stays": {want: 1},
		"the active segment stays":             {rules: expiry.Rules{Policy: everything}, want: 3},
		"a dry run counts the roll":            {rules: expiry.Rules{Policy: everything}, withActive: true, want: 4},
		"deleted segments always go":           {rules: expiry.Rules{Policy: retention.Forever()}, start: 2, want: 2},
		"room for an append":                   {rules: expiry.Rules{Policy: retention.MakeRoom()}, need: 1, shortfall: 1, want: 1},
		"an append that can never fit":         {rules: expiry.Rules{Policy: retention.MakeRoom()}, need: 1, shortfall: 1 << 40},
		"far over a lowered budget":            {rules: expiry.Rules{Policy: retention.MakeRoom()}, shortfall: 1 << 40, want: 3},
		"a tiered log evicts to make room":     {rules: expiry.Rules{Policy: retention.MakeRoom(), HasStore: true}, shortfall: 1},
	} {
		t.Run(name, func(t *testing.T) {
			state := newState(t, settings.Level{settings.RetentionMs: 500}, 100, 900, 100, 100)
			state.Snapshot.Start, state.Need, state.Shortfall = test.start, test.need, test.shortfall
			result, err := test.rules.Decide(state, noCursors, test.withActive)
			require.NoError(t, err)
			require.Len(t, result.Dropped, test.want)
			for i, drop := range result.Dropped {
				require.EqualValues(t, i, drop.BaseOffset)
			}
		})
	}
}

func TestDecideDropsEvictedSegmentsFirst(t *testing.T) {
	state := newState(t, settings.Level{settings.RetentionMs: 500}, 100, 100, 900, 900)
	s := state.Snapshot
	s.Uploaded, s.Segments = cold.Entries{{Layout: segment.Layout{Info: s.Segments[0].Info()}}}, s.Segments[1:]
	result, err := expiry.Rules{HasStore: true}.Decide(state, noCursors, false)
	require.NoError(t, err)
	require.Len(t, result.Dropped, 2)
	require.Zero(t, result.Dropped[0].BaseOffset)
}

func TestAGuestDoesNotReplaceTheOwnersPolicyWithTheSettings(t *testing.T) {
	state := newState(t, nil, 100)
	state.Config.Stored.OwnerHasPolicy = true
	_, err := expiry.Rules{Guest: true}.Decide(state, noCursors, false)
	require.ErrorIs(t, err, errs.ErrOwnerPolicy)
	_, err = expiry.Rules{Guest: true, Policy: retention.Forever()}.Decide(state, noCursors, false)
	require.NoError(t, err)
}

func TestOnlyPublishedSegmentsAreEvictable(t *testing.T) {
	state := newState(t, settings.Level{settings.LocalRetentionMs: 500}, 100, 100, 900, 100, 100)
	for published, want := range []int{0, 1, 2, 2, 2} {
		require.Equal(t, want, state.Evictable(int64(published)), "published below %d", published)
	}
}

func TestRollIsDue(t *testing.T) {
	for name, test := range map[string]struct {
		firstAppend, start int64
		want               bool
	}{
		"as old as segment.ms":  {firstAppend: 500},
		"older than segment.ms": {firstAppend: 499, want: true},
		"all records deleted":   {firstAppend: 500, start: 1, want: true},
	} {
		state := newState(t, settings.Level{settings.SegmentMs: 500}, test.firstAppend)
		state.Snapshot.Start = test.start
		require.Equal(t, test.want, state.RollIsDue(), name)
	}
}

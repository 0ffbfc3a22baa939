package snapshot_test

import (
	"math"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// newCurrent publishes the offsets 0 to 29, in three segments that have no files.
func newCurrent() *snapshot.Current {
	dir, c := new(segment.Dir), snapshot.NewCurrent()
	c.Update(func(s *snapshot.Snapshot) {
		s.Segments = []*segment.Segment{dir.Missing(0, 10), dir.Missing(10, 20), dir.Missing(20, 30)}
		s.Epoch = s.Epoch.Next(0, 0, 30)
	})
	return c
}

func advance(c *snapshot.Current, end int64) {
	c.Advance(func(p *snapshot.Progress) { p.Last.Next = end })
}

// These are changes to pass to Current.Update.
func republish(*snapshot.Snapshot)   {}
func moveStart(s *snapshot.Snapshot) { s.Start = 5 }
func evict(s *snapshot.Snapshot)     { s.Segments = s.Segments[1:] }
func truncate(s *snapshot.Snapshot)  { s.Epoch = s.Epoch.Next(s.Epoch.Number+1, 25, 25) }
func closeLog(s *snapshot.Snapshot)  { s.Closed = true }

func TestAPublishedSnapshotSharesOnlyTheEndOfItsEpoch(t *testing.T) {
	c := newCurrent()
	old := c.Load()
	c.Update(moveStart)
	advance(c, 31)
	c.Update(truncate)
	advance(c, 40)
	require.Equal(t, []int64{0, 31}, []int64{old.Start, old.End()})
	require.Equal(t, []int64{5, 40}, []int64{c.Load().Start, c.Load().End()})
}

func TestUnchangedBelowIsTheLowestTruncationBetweenTwoEpochs(t *testing.T) {
	epochs := []*snapshot.Epoch{new(snapshot.Epoch)}
	for i, point := range []int64{20, 10, 30} {
		epochs = append(epochs, epochs[i].Next(uint64(i+1), point, point))
	}
	for between, want := range map[[2]int]int64{{0, 1}: 20, {0, 3}: 10, {2, 3}: 30, {2, 2}: math.MaxInt64} {
		require.Equal(t, want, epochs[between[0]].UnchangedBelow(epochs[between[1]]), between)
	}
}

// source learns of a change only when it is refreshed, as a watcher does.
type source struct {
	snapshot.Source
	current *snapshot.Current
	change  func(*snapshot.Snapshot)
}

func (s source) Current() *snapshot.Current { return s.current }

func (s source) Refresh(bool) error {
	if s.change != nil {
		s.current.Update(s.change)
	}
	return nil
}

func TestShouldRetryTellsAChangeFromDamage(t *testing.T) {
	for name, test := range map[string]struct {
		change    func(*snapshot.Snapshot)
		readErr   error
		wantRetry bool
	}{
		"success":                     {nil, nil, false},
		"success during a drop":       {moveStart, nil, false},
		"success during a truncation": {truncate, nil, true},
		"damage":                      {nil, log.ErrCorrupt, false},
		"damage during a roll":        {republish, log.ErrCorrupt, false},
		"failure during a drop":       {moveStart, log.ErrCorrupt, true},
		"failure during an eviction":  {evict, log.ErrCorrupt, true},
		"failure during Close":        {closeLog, log.ErrCorrupt, true},
		"a segment that was replaced": {republish, segment.ErrClosed, true},
		"a segment that stays closed": {nil, segment.ErrClosed, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCurrent()
			retry, err := snapshot.ShouldRetry(source{current: c, change: test.change}, c.Load(), test.readErr)
			require.Equal(t, test.wantRetry, retry)
			if !retry {
				require.ErrorIs(t, err, test.readErr)
			}
		})
	}
}

func TestWaitMissesNoChange(t *testing.T) {
	for name, change := range map[string]func(*snapshot.Current){
		"an append":      func(c *snapshot.Current) { advance(c, 31) },
		"a new snapshot": func(c *snapshot.Current) { c.Update(closeLog) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, woken := newCurrent(), make(chan bool, 3)
				s := c.Load()
				wait := func() {
					c.Wait(t.Context(), s, 30)
					woken <- true
				}
				go wait()
				go wait()
				synctest.Wait()
				require.Empty(t, woken)
				change(c)
				go wait() // this reader starts to wait after the change
				synctest.Wait()
				require.Len(t, woken, 3)
			})
		})
	}
}

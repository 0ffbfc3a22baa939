package partition_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// longLogSegments is enough for only every fifth run to list the store.
const longLogSegments = 300

// longLog returns a log with one record in each segment. Each run keeps longLogSegments, and
// one sealed segment on the disk.
func longLog(t *testing.T) *twoTiers {
	l := newTwoTiers(t, 0)
	l.opts.SegmentBytes, l.opts.Retention = batchSize, retention.MaxBytes(longLogSegments*batchSize)
	l.opts.Properties = map[string]string{"local.retention.bytes": "200"}
	l.reopen(t, l.opts)
	fill(t, l.Partition, longLogSegments)
	runRetention(t, l.Partition)
	return l
}

// listsInNextRun adds a segment, makes a run, and counts its listings.
func (l *twoTiers) listsInNextRun(t *testing.T) (lists int, err error) {
	fill(t, l.Partition, 1)
	l.store.on(func(_ context.Context, op, _ string) error {
		if op == "list" {
			lists++
		}
		return nil
	})
	defer l.store.on(nil)
	_, err = l.Retain(t.Context())
	return lists, err
}

func (l *twoTiers) objects(t *testing.T) []string {
	return names(t, l.store.path(l.ArchiveName()), "")
}

func (l *twoTiers) requireNoGarbage(t *testing.T) {
	t.Helper()
	require.Len(t, l.objects(t), l.Stats().ColdSegments+1, "the segments and one remote manifest")
}

func TestALongLogIsListedOnlyNowAndThen(t *testing.T) {
	t.Parallel()
	l := longLog(t)
	nextRun := func() int {
		lists, err := l.listsInNextRun(t)
		require.NoError(t, err)
		l.requireNoGarbage(t)
		return lists
	}
	var lists []int
	for range 7 {
		lists = append(lists, nextRun())
	}
	require.Equal(t, []int{0, 0, 0, 0, 2, 0, 0}, lists)

	l.clock.Add(day)
	require.Positive(t, nextRun(), "after a day")

	require.NoError(t, l.TruncateFrom(l.EndOffset()-3))
	require.Positive(t, nextRun(), "after a truncation")

	l.store.on(func(_ context.Context, op, _ string) error {
		if op == "put done" {
			return errOutage
		}
		return nil
	})
	fill(t, l.Partition, 1)
	_, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.Positive(t, nextRun(), "after a put that left an object behind")

	require.NoError(t, l.DeleteBefore(l.StartOffset()+5))
	require.Zero(t, nextRun())
	requireFilled(t, l.restore(t, l.ArchiveName()), l.StartOffset(), l.EndOffset()-1)
}

func TestLossesAreFoundBetweenListings(t *testing.T) {
	t.Parallel()
	l := longLog(t)
	for name, lose := range map[string]func(path string){
		"deleted":   func(path string) { remove(t, path) },
		"shortened": func(path string) { replace(t, path, contents(t, path)[1:]) },
		"longer":    func(path string) { replace(t, path, append(contents(t, path), 0)) },
	} {
		objects := l.store.segments(t)
		lose(objects[len(objects)-1]) // the next to be evicted
		for range 2 {
			_, err := l.listsInNextRun(t)
			require.NoError(t, err, name)
		}
		requireFilled(t, l.Partition, l.StartOffset(), l.EndOffset())
		l.requireNoGarbage(t)
	}

	remove(t, l.store.segments(t)[100])
	var err error
	for runs := 0; err == nil && runs < 5; runs++ {
		_, err = l.listsInNextRun(t)
	}
	require.ErrorIs(t, err, partition.ErrCorrupt, "an evicted object")
}

func TestACopyThatWentAheadIsFoundBetweenListings(t *testing.T) {
	t.Parallel()
	l := longLog(t)
	ahead := open(t, l.disk.Kill().Use(t).Path(filepath.Base(l.dir)), l.opts)
	for range 3 {
		fill(t, ahead, 1)
		runRetention(t, ahead)
	}
	before, local := l.objects(t), l.Stats().LocalSegments
	_, err := l.listsInNextRun(t)
	require.ErrorContains(t, err, "the store has a later state")
	require.Subset(t, l.objects(t), before)
	require.Equal(t, local+1, l.Stats().LocalSegments)
}

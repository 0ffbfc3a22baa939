package partition_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// checkFacts returns the facts about a log of single-record batches that contradict each other.
// appendOnly means that the log was opened empty, and has not been truncated.
func checkFacts(p *partition.Partition, appendOnly bool) (err error) {
	s := p.Stats()
	check := func(holds bool, fact string) {
		if !holds {
			err = errors.Join(err, fmt.Errorf("it is not so that %s: %+v", fact, s))
		}
	}
	var timedSyncs int64
	for _, n := range s.SyncMicros.Counts {
		timedSyncs += n
	}
	check(s.StartOffset <= s.SyncedOffset && s.SyncedOffset <= s.EndOffset, "start <= synced <= end")
	check(s.Appends == s.AppendedRecords && s.AppendedBytes == batchSize*s.Appends, "the counts of appends agree")
	check(s.Syncs == timedSyncs && s.GroupSizes.Sum <= s.Appends, "the histograms agree with the counts")
	if appendOnly {
		check(s.AppendedRecords == s.EndOffset, "the appended records reach the end")
		check(s.Bytes+s.DroppedBytes == s.AppendedBytes, "each appended byte is kept or dropped")
		check(int64(s.Segments)+s.DroppedSegments == s.Rolls+1, "each segment is kept or dropped")
	}

	segments := p.Segments()
	for i, seg := range segments {
		check(seg.Bytes == batchSize*(seg.NextOffset-seg.BaseOffset), "a segment's size agrees with its offsets")
		check(i == 0 || seg.BaseOffset == segments[i-1].NextOffset, "the segments are consecutive")
		check(seg.Active == (i == len(segments)-1), "the last segment is active")
		check(seg.Bytes == 0 || !seg.WrittenAt.Before(seg.MaxTime), "a segment was written no earlier than the clock dated its records")
	}
	cursors, _ := p.Cursors()
	for _, c := range cursors {
		check(c.Lag >= 0, "no lag is negative")
	}
	if appendOnly {
		synced := p.SyncedOffset()
		check(max(synced, segments[len(segments)-1].NextOffset) <= p.EndOffset(), "nothing lies beyond the end")
	}
	return err
}

// The hook looks at the log before every operation on the disk, and so between any two steps
// of each change.
func TestFactsAgreeAtEveryStep(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			opts.SegmentBytes, opts.Clock = 3*batchSize, new(clock).Now
			p := open(t, disk.Path("log"), opts)
			watch := func(appendOnly bool) {
				synctest.Wait()
				disk.SetHook(func(op sim.Op) error {
					assert.NoError(t, checkFacts(p, appendOnly), "before %v", op)
					return nil
				})
			}
			watch(true)
			appendTogether(t, p, 8, 3)
			require.NoError(t, errors.Join(p.DeleteBefore(7), p.Roll(), p.CommitCursor("c", 24)))
			synctest.Wait()
			disk.SetHook(func(op sim.Op) error {
				end := p.EndOffset()
				offset, _ := p.Cursor("c")
				assert.LessOrEqual(t, offset, end, "the cursor, before %v", op)
				assert.NoError(t, checkFacts(p, false), "before %v", op)
				return nil
			})
			require.NoError(t, errors.Join(p.TruncateFrom(20), p.TruncateFrom(19)))
			watch(false)
			appendTogether(t, p, 4, 1)
		})
	})
}

// appendTogether makes each of some goroutines append a number of batches of batchSize.
func appendTogether(t *testing.T, p *partition.Partition, writers, each int) {
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for range each {
				_, err := p.Append(Record{Value: value(0)})
				assert.NoError(t, err)
			}
		})
	}
	group.Wait()
}

func TestFactsAgreeWhilePolled(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		dir := sim.New().Use(t).Path("log")
		opts.SegmentBytes, opts.Clock = 5*batchSize, new(clock).Now
		p := open(t, dir, opts)
		follower := open(t, dir, Options{ReadOnly: true})
		poll := func(appendOnly bool, change func()) {
			ctx, stop := context.WithCancel(t.Context())
			var poller sync.WaitGroup
			defer poller.Wait()
			defer stop()
			poller.Go(func() {
				for ctx.Err() == nil && !t.Failed() {
					assert.NoError(t, checkFacts(p, appendOnly), "the writer")
					assert.NoError(t, checkFacts(follower, false), "the read-only partition")
				}
			})
			change()
		}
		poll(true, func() {
			for range 10 {
				appendTogether(t, p, 4, 10)
				require.NoError(t, p.DeleteBefore(p.EndOffset()-12))
			}
		})
		poll(false, func() {
			for range 20 {
				fill(t, p, 7)
				require.NoError(t, errors.Join(p.CommitCursor("c", p.EndOffset()), p.TruncateFrom(p.EndOffset()-6)))
			}
		})
	})
}

func TestLocalOnlyIsWhatARestoreLacks(t *testing.T) {
	l := newTwoTiers(t, 5)
	requireLocalOnly := func(records int64) {
		t.Helper()
		for _, p := range []*partition.Partition{l.Partition, open(t, l.dir, Options{ReadOnly: true})} {
			s := p.Stats()
			require.Equal(t, []int64{records, records * batchSize}, []int64{s.LocalOnlyRecords, s.LocalOnlyBytes})
		}
	}
	runRetention(t, l.Partition)
	requireLocalOnly(5)
	require.Zero(t, l.Stats().BacklogBytes)

	fill(t, l.Partition, 30)
	requireLocalOnly(35)
	l.store.on(func(_ context.Context, op, name string) error {
		if op == "put" && !strings.HasSuffix(name, ".segment") {
			return errOutage
		}
		return nil
	})
	_, err := l.Retain(t.Context())
	require.ErrorIs(t, err, partition.ErrUnavailable)
	require.Zero(t, l.Stats().BacklogBytes)
	requireLocalOnly(35) // the segments are uploaded, but no remote manifest lists them
	require.Zero(t, l.restore(t, l.ArchiveName()).EndOffset())

	l.store.on(nil)
	runRetention(t, l.Partition)
	requireLocalOnly(5)
	require.EqualValues(t, 30, l.restore(t, l.ArchiveName()).EndOffset())

	require.NoError(t, l.TruncateFrom(23))
	requireLocalOnly(3)
	require.NoError(t, l.DeleteBefore(23))
	requireLocalOnly(0)
}

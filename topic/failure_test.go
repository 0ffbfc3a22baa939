package topic_test

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var partial = topic.Options{Defaults: readOnly.Defaults, Partial: true}

// failIn makes every operation of a kind fail in one directory.
func failIn(disk *sim.Disk, kind sim.Kind, dir string) {
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, "data/"+dir+"/") {
			return syscall.EIO
		}
		return nil
	})
}

func requireOnlyFailure(t *testing.T, tp *topic.Topic, n int) {
	t.Helper()
	about := tp.Describe()
	require.Len(t, about.Errors, 1)
	require.ErrorIs(t, about.Errors[n], partition.ErrFailed)
	require.ErrorContains(t, about.Errors[n], syscall.EIO.Error())
	for i, stats := range about.Partitions {
		require.Equal(t, i == n, stats.Failed)
	}
}

func TestAFailedPartitionIsShownAndReopenedAlone(t *testing.T) {
	for name, fail := range map[string]func(*topic.Topic) error{
		"through the topic": func(tp *topic.Topic) error { return errorOf(tp.AppendTo(1, value("x"))) },
		"directly":          func(tp *topic.Topic) error { return errorOf(tp.Partitions()[1].Append(value("x"))) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, d, tp := orders(t, 2)
				seen := must(open(t, disk, readOnly).Topic("orders"))(t)
				m := join(t, tp, topic.MemberOptions{})
				must(tp.AppendTo(1, value("before")))(t)
				held, sound := poll(t, m), tp.Partitions()[0]
				failIn(disk, sim.Sync, "orders-1")
				require.ErrorIs(t, fail(tp), partition.ErrUnknownOutcome)
				synctest.Wait()
				requireOnlyFailure(t, tp, 1)
				requireOnlyFailure(t, seen, 1)

				require.ErrorIs(t, tp.Reopen(1), syscall.EIO)
				require.ErrorIs(t, errorOf(tp.Partition(1)), syscall.EIO)
				require.ErrorIs(t, held.Commit(), topic.ErrNotOwner)
				require.ErrorIs(t, errorOf(m.Poll(t.Context())), syscall.EIO)
				require.Len(t, seen.Describe().Errors, 1)
				must(tp.AppendTo(0, value("meanwhile")))(t)

				disk.SetHook(nil)
				require.NoError(t, tp.Reopen(1))
				require.Nil(t, tp.Describe().Errors)
				require.Nil(t, seen.Describe().Errors)
				require.Same(t, sound, tp.Partitions()[0])
				must(tp.AppendTo(1, value("after")))(t)
				var values []string
				for !slices.Contains(values, "after") || !slices.Contains(values, "meanwhile") {
					b, err := m.Poll(t.Context())
					if errors.Is(err, syscall.EIO) { // read ahead, before the Reopen
						continue
					}
					for _, r := range must(b, err)(t).Records {
						values = append(values, string(r.Value))
					}
				}
				require.Subset(t, values, []string{"before", "meanwhile", "after"})
				require.ErrorIs(t, tp.Reopen(2), topic.ErrNotFound)
				require.NoError(t, d.Close())
			})
		})
	}
}

func TestAMemberThatWaitsGoesOnAfterReopen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, tp := orders(t, 1)
		m := join(t, tp, topic.MemberOptions{})
		require.Nil(t, poll(t, m))
		require.NoError(t, tp.Reopen(0))
		fill(t, tp, 1)
		require.NoError(t, poll(t, m).Commit())
	})
}

func TestAFailureEndsWithItsWriter(t *testing.T) {
	disk, d, tp := orders(t, 1)
	seen := must(open(t, disk, readOnly).Topic("orders"))(t)
	failIn(disk, sim.Sync, "orders-0")
	require.Error(t, errorOf(tp.Append(value("x"))))
	requireOnlyFailure(t, seen, 0)
	require.NotContains(t, errorOf(topic.Open(disk.Path("data"), topic.Options{})).Error(), "orders-0")
	require.ErrorIs(t, d.Close(), partition.ErrUnknownOutcome)
	disk.SetHook(nil)
	require.Nil(t, seen.Describe().Errors)
	open(t, disk, topic.Options{})
	require.Nil(t, seen.Describe().Errors)
}

func TestAPartialTopicShowsThePartitionThatCannotBeRead(t *testing.T) {
	disk, _, tp := orders(t, 2)
	fill(t, tp, 1)
	failIn(disk, sim.Read, "orders-0")
	require.ErrorIs(t, errorOf(open(t, disk, readOnly).Topic("orders")), syscall.EIO)
	d := open(t, disk, partial)
	seen := must(d.Topic("orders"))(t)
	require.ErrorIs(t, seen.Describe().Errors[0], syscall.EIO)
	require.EqualValues(t, 1, seen.Describe().Partitions[1].EndOffset)
	require.ErrorIs(t, seen.Backup(t.Context(), disk.Path("copy")), syscall.EIO)
	disk.SetHook(nil)
	require.Equal(t, []int64{1, 1}, ends(must(d.Topic("orders"))(t)))
	require.Nil(t, seen.Describe().Errors)
}

func TestABrokersDirectoryWithSomePartitions(t *testing.T) {
	disk := sim.New().Use(t)
	for _, name := range []string{"orders-1", "orders-3"} {
		p := must(partition.Open(disk.Path("broker", name), partition.Options{}))(t)
		require.NoError(t, errors.Join(errorOf(p.Append(value(name))), p.CommitCursor("billing", 1), p.Close()))
	}
	require.ErrorContains(t, errorOf(topic.Open(disk.Path("broker"), topic.Options{Partial: true})), "ReadOnly")
	for _, paths := range [][2]string{{"broker", "copy"}, {"copy", "again"}} {
		d := must(topic.Open(disk.Path(paths[0]), partial))(t)
		tp := must(d.Topic("orders"))(t)
		require.Equal(t, "orders-3", string(must(must(tp.Partition(3))(t).Get(t.Context(), 0))(t).Value))
		require.ErrorIs(t, errorOf(tp.Partition(2)), topic.ErrNotFound)
		require.Len(t, tp.Describe().Errors, 2)
		require.Equal(t, []int64{1, 1}, offsets(t, tp))
		require.Equal(t, []string{"billing"}, must(tp.Groups())(t))
		require.ErrorIs(t, errorOf(tp.Append(value("x"))), partition.ErrReadOnly)
		require.ErrorIs(t, errorOf(d.Retain(t.Context())), partition.ErrReadOnly)
		require.Positive(t, d.RetentionInterval())
		require.NoError(t, errors.Join(tp.Backup(t.Context(), disk.Path(paths[1])), d.Close()))
		require.Equal(t, []string{"orders-1", "orders-3"}, subdirectories(t, disk.Path(paths[1])))
		require.ErrorIs(t, errorOf(vfs.At(disk.Path(paths[1], "orders.topic")).Stat()), fs.ErrNotExist)
	}
}

// readerCalls are what a reader of another process's topic may do.
var readerCalls = map[string]func(*testing.T, *sim.Disk, *topic.Dir, *topic.Topic) error{
	"Topic": func(_ *testing.T, _ *sim.Disk, d *topic.Dir, _ *topic.Topic) error { return errorOf(d.Topic("orders")) },
	"Open": func(t *testing.T, disk *sim.Disk, _ *topic.Dir, _ *topic.Topic) error {
		d := must(topic.Open(disk.Path("data"), readOnly))(t)
		return errors.Join(errorOf(d.Topics()), errorOf(d.Topic("orders")), d.Close())
	},
	"Get": func(t *testing.T, _ *sim.Disk, _ *topic.Dir, tp *topic.Topic) error {
		return errorOf(tp.Partitions()[1].Get(t.Context(), 0))
	},
	"OffsetAt": func(t *testing.T, _ *sim.Disk, _ *topic.Dir, tp *topic.Topic) error {
		return errorOf(tp.Partitions()[1].OffsetAt(t.Context(), time.Unix(1, 0)))
	},
	"Positions": func(_ *testing.T, _ *sim.Disk, _ *topic.Dir, tp *topic.Topic) error {
		return errors.Join(errorOf(tp.Groups()), errorOf(tp.Group("billing").Positions()))
	},
	"Backup": func(t *testing.T, _ *sim.Disk, _ *topic.Dir, tp *topic.Topic) error {
		return tp.Backup(t.Context(), sim.New().Use(t).Path("copy"))
	},
}

// TestDeletingATopicBesideAReaderIsNoDamage stops the writer at each of its steps, and then the reader.
func TestDeletingATopicBesideAReaderIsNoDamage(t *testing.T) {
	start := sim.New().Use(t)
	d := open(t, start, topic.Options{Defaults: partition.Options{SegmentBytes: 14}})
	tp := must(d.Create("orders", topic.Config{Partitions: 2}))(t)
	fill(t, tp, 2)
	require.NoError(t, errors.Join(tp.Group("billing").Reset(0), d.Close()))
	for name, call := range readerCalls {
		for _, stopWriter := range []bool{true, false} {
			t.Run(fmt.Sprint(name, stopWriter), func(t *testing.T) {
				t.Parallel()
				for step, left := 0, -1; left < 0; step += stride() {
					disk := start.Kill().Use(t)
					writer, reader := open(t, disk, topic.Options{}), open(t, disk, readOnly)
					seen := must(reader.Topic("orders"))(t)
					outer, inner := func() { assert.NoError(t, writer.Delete("orders")) }, func() {
						if err := call(t, disk, reader, seen); err != nil {
							assert.NotErrorIs(t, err, partition.ErrCorrupt, "step %d", step)
							assert.True(t, errors.Is(err, topic.ErrNotFound) || errors.Is(err, partition.ErrClosed), "step %d: %v", step, err)
						}
					}
					if !stopWriter {
						outer, inner = inner, outer
					}
					var mu sync.Mutex
					left = step
					disk.SetHook(func(op sim.Op) error {
						mu.Lock()
						defer mu.Unlock()
						if left >= 0 && (op.Changes() || !stopWriter) {
							if left--; left < 0 {
								disk.SetHook(nil)
								inner()
							}
						}
						return nil
					})
					outer()
					disk.SetHook(nil)
					require.NoError(t, errors.Join(writer.Close(), reader.Close()))
				}
			})
		}
	}
}

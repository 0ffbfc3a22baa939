package topic_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// describeAll returns all that a user can see of a directory, as text.
func describeAll(t *testing.T, d *topic.Dir) string {
	t.Helper()
	var text strings.Builder
	for _, name := range must(d.Topics())(t) {
		tp := must(d.Topic(name))(t)
		about := tp.Describe()
		fmt.Fprintln(&text, name, about.Partitioner, about.Keyed, about.Overrides)
		for _, p := range tp.Partitions() {
			fmt.Fprint(&text, "  ", p.EndOffset(), must(p.Cursors())(t))
			for _, s := range p.Settings() {
				if s.Source == partition.SourceOverride {
					fmt.Fprint(&text, " ", s.Name, "=", s.Value)
				}
			}
			fmt.Fprintln(&text)
		}
	}
	return text.String()
}

func describeDisk(t *testing.T, disk *sim.Disk) string {
	t.Helper()
	defer disk.Mount()()
	d := must(topic.Open(disk.Path("data"), topic.Options{}))(t)
	defer func() { require.NoError(t, d.Close()) }()
	return describeAll(t, d)
}

func onGroup(name string, run func(*topic.Group) error) func(*topic.Dir) error {
	return onOrders(func(tp *topic.Topic) error { return run(tp.Group(name)) })
}

var undoneChanges = map[string]func(*topic.Dir) error{
	"create": func(d *topic.Dir) error {
		return errorOf(d.Create("new", topic.Config{Partitions: 2, Overrides: map[string]string{"retention.ms": "5"}}))
	},
	"ensure":       func(d *topic.Dir) error { return errorOf(d.Ensure("new", topic.Config{})) },
	"partitioner":  func(d *topic.Dir) error { return errorOf(d.Ensure("adopted", topic.Config{Partitioner: topic.Jump()})) },
	"delete":       func(d *topic.Dir) error { return d.Delete("orders") },
	"grow":         onOrders(func(tp *topic.Topic) error { return errorOf(tp.Grow(3, topic.GrowOptions{})) }),
	"alter":        onOrders(func(tp *topic.Topic) error { return tp.Alter(map[string]string{"retention.ms": "5"}, "segment.ms") }),
	"join":         onGroup("audit", func(g *topic.Group) error { return errorOf(g.Join(topic.MemberOptions{})) }),
	"reset":        onGroup("billing", func(g *topic.Group) error { return g.Reset(partition.Latest) }),
	"reset new":    onGroup("audit", func(g *topic.Group) error { return g.Reset(partition.Latest) }),
	"delete group": onGroup("billing", (*topic.Group).Delete),
}

// undoFixture has a partition with an override of its own, which a failed Alter must not remove.
func undoFixture(t *testing.T) *sim.Disk {
	disk, d, tp := orders(t, 2)
	fill(t, tp, 1)
	require.NoError(t, tp.Group("billing").Reset(0))
	require.NoError(t, tp.Alter(map[string]string{"segment.ms": "1h"}))
	require.NoError(t, tp.Partitions()[0].Alter(map[string]string{"retention.ms": "-1"}))
	require.NoError(t, must(partition.Open(disk.Path("data", "adopted-0"), partition.Options{}))(t).Close())
	must(d.Topic("adopted"))(t)
	require.NoError(t, d.Close())
	return disk
}

func TestAChangeThatFailsIsNotKept(t *testing.T) {
	t.Parallel()
	for name, run := range undoneChanges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start := undoFixture(t)
			d := open(t, start.Kill().Use(t), topic.Options{})
			before := describeAll(t, d)
			require.NoError(t, run(d))
			after := describeAll(t, d)
			require.NotEqual(t, before, after)

			// One operation fails, or all that come from it on.
			for _, lasting := range []bool{false, true} {
				for nth, reached := int64(1), true; reached; nth += int64(sweep.Size(13, 1)) {
					disk := start.Kill().Use(t)
					d := open(t, disk, topic.Options{})
					handle := must(d.Topic("orders"))(t)
					var ops atomic.Int64
					disk.SetHook(func(sim.Op) error {
						if n := ops.Add(1); n == nth || lasting && n > nth {
							return syscall.EIO
						}
						return nil
					})
					err := run(d)
					disk.SetHook(nil)
					reached = ops.Load() >= nth
					where := fmt.Sprintf("operation %d, lasting %v: %v", nth, lasting, err)

					if errors.Is(err, partition.ErrUnknownOutcome) {
						describeDisk(t, disk.Crash(nil))
						_ = d.Close() // a partition may have failed
						continue
					}
					want := after
					if err != nil {
						want = before
						require.Same(t, handle, must(d.Topic("orders"))(t), where)
					}
					require.Equal(t, want, describeAll(t, d), where)
					require.Equal(t, want, describeDisk(t, disk.Crash(nil)), where)
					require.Equal(t, want, describeDisk(t, disk.Kill()), where)
					_ = d.Close()
				}
			}
		})
	}
}

func TestOneFailedSyncOfTheTopicFileIsUndone(t *testing.T) {
	for nth := range int64(2) {
		disk, d, tp := orders(t, 1)
		before := describeAll(t, d)
		var syncs atomic.Int64
		disk.SetHook(func(op sim.Op) error {
			if op.String() == "sync data/orders.topic" && syncs.Add(1) == nth+1 {
				return syscall.EIO
			}
			return nil
		})
		_, err := tp.Append(keyed("k"))
		require.ErrorIs(t, err, syscall.EIO)
		require.NotErrorIs(t, err, partition.ErrUnknownOutcome)
		require.Equal(t, before, describeDisk(t, disk.Kill()))
	}
}

func TestRunningOutOfDescriptorsLeavesTheTopicsAsTheyWere(t *testing.T) {
	disk, d, tp := orders(t, 3)
	fill(t, tp, 1)
	before, limit := describeAll(t, d), disk.Usage().Files+100 // enough to create the partitions, and not to keep them open
	disk.SetHook(func(op sim.Op) error {
		if (op.Kind == sim.Open || op.Kind == sim.Create) && disk.Usage().Files >= limit {
			return syscall.EMFILE
		}
		return nil
	})
	require.ErrorIs(t, errorOf(tp.Grow(40, topic.GrowOptions{})), syscall.EMFILE)
	require.ErrorIs(t, errorOf(d.Ensure("new", topic.Config{Partitions: 40})), syscall.EMFILE)
	require.Equal(t, before, describeAll(t, d))
	require.Equal(t, []string{"orders-0", "orders-1", "orders-2"}, subdirectories(t, disk.Path("data")))
	require.NoError(t, d.Close())
	require.Equal(t, before, describeAll(t, open(t, disk, topic.Options{})))
}

func TestFilesThatDeleteCannotRemoveAreReportedAndRemovedLater(t *testing.T) {
	disk, messages := sim.New().Use(t), new(logBuffer)
	d := open(t, disk, topic.Options{Defaults: partition.Options{Logger: messages.logger()}})
	must(d.Create("orders", topic.Config{}))(t)
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Remove && strings.HasSuffix(op.Path, ".log") {
			return syscall.EIO
		}
		return nil
	})
	require.NoError(t, d.Delete("orders"))
	require.Empty(t, must(d.Topics())(t))
	require.ErrorIs(t, d.Purge(t.Context()), syscall.EIO)
	disk.SetHook(nil)
	must(d.Retain(t.Context()))(t)
	require.Empty(t, subdirectories(t, disk.Path("data")))
	require.NoError(t, d.Close())
	require.Contains(t, messages.String(), "some files of removed partitions stay")
}

package topic_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/topic"
)

// change is an operation on a directory that holds "orders", with 2 partitions of
// 1 record. before and after are how inspect sees it.
type change struct {
	name, topic, before, after string
	run                        func(*topic.Dir) error
}

func onOrders(run func(*topic.Topic) error) func(*topic.Dir) error {
	return func(d *topic.Dir) error {
		tp, err := d.Topic("orders")
		if err != nil {
			return err
		}
		return run(tp)
	}
}

const untouched = "[1 1] 604800000 default [0 0]"

var changes = []change{
	{"create", "new", "absent", "[0 0] 5 override []", func(d *topic.Dir) error {
		_, err := d.Create("new", topic.Config{Partitions: 2, Overrides: map[string]string{"retention.ms": "5"}})
		return err
	}},
	{"delete", "orders", untouched, "absent", func(d *topic.Dir) error { return d.Delete("orders") }},
	{"grow", "orders", untouched, "[1 1 0 0] 604800000 default [0 0 0 0]", onOrders(func(tp *topic.Topic) error {
		_, err := tp.Grow(4, topic.GrowOptions{})
		return err
	})},
	{"alter", "orders", untouched, "[1 1] 5 override [0 0]", onOrders(func(tp *topic.Topic) error {
		return tp.Alter(map[string]string{"retention.ms": "5"})
	})},
}

func (c change) start(t *testing.T) (*sim.Disk, *topic.Dir) {
	disk, d, tp := orders(t, 2)
	fill(t, tp, 1)
	require.NoError(t, tp.Group("billing").Reset(0))
	return disk, d
}

// inspect recovers a disk, checks that every directory on it belongs to a topic, and
// returns the topic's end offsets, retention.ms and committed offsets as text.
func (c change) inspect(t *testing.T, disk *sim.Disk) string {
	defer disk.Mount()()
	d := must(topic.Open(disk.Path("data"), topic.Options{}))(t)
	defer func() { require.NoError(t, d.Close()) }()
	var dirs []string
	for _, name := range must(d.Topics())(t) {
		for n := range must(d.Topic(name))(t).Partitions() {
			dirs = append(dirs, fmt.Sprint(name, "-", n))
		}
	}
	require.Equal(t, dirs, subdirectories(t, disk.Path("data")))
	tp, err := d.Topic(c.topic)
	if errors.Is(err, topic.ErrNotFound) {
		return "absent"
	}
	cursors := []int64{}
	for _, p := range tp.Partitions() {
		if offset, err := p.Cursor("billing"); err == nil {
			cursors = append(cursors, offset)
		}
	}
	return fmt.Sprint(ends(tp), " ", setting(t, tp, "retention.ms"), " ", cursors)
}

// stride is the distance between the cases that a test checks. A full sweep checks all.
func stride() int { return sweep.Size(4, 1) }

// sampled returns the images whose index is a multiple of stride, and the last.
func sampled(images []*sim.Disk) (some []*sim.Disk) {
	for i, image := range images {
		if i%stride() == 0 || i == len(images)-1 {
			some = append(some, image)
		}
	}
	return some
}

func TestACrashLeavesAllOfAChangeOrNone(t *testing.T) {
	t.Parallel()
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			disk, d := c.start(t)
			var mu sync.Mutex
			var crashed, killed []*sim.Disk
			rng := rand.New(rand.NewPCG(1, 2))
			disk.SetHook(func(op sim.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Changes() {
					crashed = append(crashed, disk.Crash(nil), disk.Crash(rng), disk.Crash(rng))
					killed = append(killed, disk.Kill())
				}
				return nil
			})
			require.NoError(t, c.run(d))
			disk.SetHook(nil)
			returned := disk.Crash(nil)
			require.NoError(t, d.Close()) // so that no background sync is still in the hook
			mu.Lock()
			defer mu.Unlock()
			require.Equal(t, c.after, c.inspect(t, returned), "it must be durable when it returns")

			seen := map[string]bool{}
			for _, image := range sampled(crashed) {
				seen[c.inspect(t, image)] = true
			}
			for _, image := range sampled(killed) {
				found := c.inspect(t, image)
				require.Equal(t, found, c.inspect(t, image.Crash(nil)), "what a writer has seen must not be undone")
				seen[found] = true
			}
			require.ElementsMatch(t, []string{c.before, c.after}, slices.Collect(maps.Keys(seen)))
		})
	}
}

func TestAFailureLeavesAllOfAChangeOrNone(t *testing.T) {
	t.Parallel()
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for nth, reached := int64(1), true; reached; nth += int64(stride()) {
				disk, d := c.start(t)
				var ops atomic.Int64
				disk.SetHook(func(op sim.Op) error {
					if op.Changes() && ops.Add(1) == nth {
						return syscall.EIO
					}
					return nil
				})
				allowed := []string{c.after}
				if c.run(d) != nil {
					allowed = append(allowed, c.before)
				}
				disk.SetHook(nil)
				require.Contains(t, allowed, c.inspect(t, disk.Crash(nil)), "operation %d", nth)
				_ = d.Close() // a partition may have failed
				require.Contains(t, allowed, c.inspect(t, disk.Kill()), "operation %d", nth)
				reached = ops.Load() >= nth
			}
		})
	}
}

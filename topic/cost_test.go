package topic_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/topic"
)

// countOps returns how many operations work makes on a disk, and how many of them list the data directory.
func countOps(disk *sim.Disk, work func()) (ops, listings int64) {
	var all, lists atomic.Int64
	disk.SetHook(func(op sim.Op) error {
		all.Add(1)
		if op.String() == "list data" {
			lists.Add(1)
		}
		return nil
	})
	defer disk.SetHook(nil)
	work()
	return all.Load(), lists.Load()
}

func TestOneTopicCostsTheSameAmongMany(t *testing.T) {
	costs := map[string][]int64{}
	for _, count := range []int{4, 40} {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.NewIn(sim.Linux).Use(t) // where case is ignored, a reader needs a listing
			d, reader := open(t, disk, topic.Options{}), open(t, disk, readOnly)
			for i := range count {
				must(d.Create(fmt.Sprint("topic.", i), topic.Config{}))(t)
			}
			measure := func(name string, work func()) {
				time.Sleep(time.Second)
				synctest.Wait()
				ops, listings := countOps(disk, func() { work(); synctest.Wait() })
				require.Zero(t, listings, name)
				costs[name] = append(costs[name], ops)
			}
			measure("not found", func() { require.ErrorIs(t, errorOf(d.Topic("new.one")), topic.ErrNotFound) })
			measure("create", func() { must(d.Ensure("new.one", topic.Config{}))(t) })
			measure("read", func() { must(reader.Topic("new.one"))(t) })
			measure("alter", func() {
				require.NoError(t, topic.Alter(disk.Path("data"), "new.one", map[string]string{"segment.ms": "7"}))
				time.Sleep(time.Second)
				require.Equal(t, "7 override", setting(t, must(d.Topic("new.one"))(t), "segment.ms"))
			})
			require.NoError(t, reader.Close())
			measure("delete", func() { require.NoError(t, d.Delete("new.one")) })
			measure("idle", func() { time.Sleep(10 * time.Second) })
		})
	}
	for name, cost := range costs {
		require.InEpsilon(t, cost[0], cost[1], 0.2, name)
	}
}

func TestAFakeWeekTakesFewPollsAndMissesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const week = 7 * 24 * time.Hour
		disk, _, tp := orders(t, 1)
		ops, _ := countOps(disk, func() { time.Sleep(week) })
		require.Less(t, ops, int64(week/time.Second)/4)

		reader := open(t, disk, readOnly)
		seen := must(reader.Topic("orders"))(t)
		time.Sleep(time.Hour)
		require.NoError(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"segment.ms": "7"}))
		time.Sleep(time.Second)
		require.Equal(t, "7 override", setting(t, tp, "segment.ms"))
		must(tp.Grow(2, topic.GrowOptions{}))(t)
		time.Sleep(time.Second)
		require.Len(t, seen.Partitions(), 2)
	})
}

// An earlier release changes a .topic file under the same lock, and leaves no stamp.
func TestAChangeWithoutAStampIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, d, tp := orders(t, 1)
		for i := range 5 {
			must(d.Create(fmt.Sprint("other", i), topic.Config{}))(t)
		}
		time.Sleep(time.Second)
		disk.SetHook(func(op sim.Op) error {
			return map[string]error{"write data/seglog.edit.lock": fmt.Errorf("no stamp")}[op.String()]
		})
		require.NoError(t, topic.Alter(disk.Path("data"), "orders", map[string]string{"segment.ms": "7"}))
		time.Sleep(6 * time.Second)
		require.Equal(t, "7 override", setting(t, tp, "segment.ms"))
	})
}

func TestMembersStayBalancedAndFewPartitionsMove(t *testing.T) {
	_, _, tp := orders(t, 10)
	rng, owners := rand.New(rand.NewPCG(1, 2)), map[int]*topic.Member{}
	members := []*topic.Member{join(t, tp, topic.MemberOptions{})}
	for step := range 300 {
		var changed *topic.Member
		if i := rng.IntN(16); i < len(members) && len(members) > 1 {
			changed = members[i]
			changed.Leave()
			members = slices.Delete(members, i, i+1)
		} else {
			changed = join(t, tp, topic.MemberOptions{})
			members = append(members, changed)
		}
		var loads, all []int
		for _, m := range members {
			loads, all = append(loads, len(m.Partitions())), append(all, m.Partitions()...)
			for _, n := range m.Partitions() {
				require.True(t, step == 0 || owners[n] == m || owners[n] == changed || m == changed, "partition %d moved needlessly", n)
				owners[n] = m
			}
		}
		require.ElementsMatch(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, all)
		require.LessOrEqual(t, slices.Max(loads)-slices.Min(loads), 1)
	}
}

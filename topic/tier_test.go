package topic_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"regexp"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

// tiered returns options with a store in a directory of disk, and one record to a
// segment.
func tiered(t *testing.T, disk *sim.Disk) topic.Options {
	return topic.Options{Defaults: partition.Options{
		Tier: must(tier.Dir(disk.Path("cold")))(t), SegmentBytes: 14, Properties: map[string]string{"local.retention.bytes": "0"},
	}}
}

// coldTopic has two partitions of three records, of which the first two are cold.
func coldTopic(t *testing.T, d *topic.Dir, name string) *topic.Topic {
	tp := must(d.Create(name, topic.Config{Partitions: 2, Partitioner: topic.Jump(), Overrides: map[string]string{"retention.ms": "-1"}}))(t)
	fill(t, tp, 3)
	result := must(d.Retain(t.Context()))(t)
	require.Equal(t, [2]int{4, 4}, [2]int{result.Uploaded, result.Evicted})
	return tp
}

func objects(t *testing.T, store tier.Store, prefix string) (names []string) {
	for o, err := range store.List(t.Context(), prefix) {
		require.NoError(t, err)
		names = append(names, o.Name)
	}
	return names
}

func TestRestore(t *testing.T) {
	opts := tiered(t, sim.New().Use(t))
	d := open(t, sim.New().Use(t), opts)
	coldTopic(t, d, "orders-1") // its object names also start with "orders-"
	tp := coldTopic(t, d, "orders")
	must(tp.Grow(3, topic.GrowOptions{}))(t)
	require.NoError(t, tp.Partitions()[0].CommitCursor("billing", 1))
	must(tp.Partitions()[0].Retain(t.Context()))(t)

	again := open(t, sim.New().Use(t), opts)
	restored := must(again.Restore(t.Context(), "orders"))(t)
	require.Equal(t, []int64{2, 2, 0}, ends(restored))
	require.Equal(t, topic.Jump().Name, restored.Describe().Partitioner)
	require.Equal(t, "-1 override", setting(t, restored, "retention.ms"))
	require.Equal(t, int64(1), must(restored.Partitions()[0].Cursor("billing"))(t))
	require.Equal(t, "1:1", string(must(restored.Partitions()[1].Get(t.Context(), 1))(t).Value))
	_, err := again.Restore(t.Context(), "orders")
	require.ErrorIs(t, err, topic.ErrExists)
	_, err = again.Restore(t.Context(), "order")
	require.ErrorIs(t, err, topic.ErrNotFound)

	// Once the copy has run retention, the store has two topics of the name.
	before := objects(t, opts.Defaults.Tier, "")
	fill(t, restored, 2)
	must(again.Retain(t.Context()))(t)
	var found [][]int64
	for _, choice := range choices(t, opts) {
		found = append(found, ends(must(open(t, sim.New().Use(t), opts).Restore(t.Context(), choice))(t)))
	}
	require.ElementsMatch(t, [][]int64{{2, 2, 0}, {3, 3, 1}}, found)
	require.NoError(t, again.Delete("orders"))
	require.Equal(t, before, objects(t, opts.Defaults.Tier, ""), "the copy deletes its own objects, and no others")
}

// choices returns the names under which a store has several topics called orders.
func choices(t *testing.T, opts topic.Options) []string {
	_, err := open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders")
	require.ErrorContains(t, err, "give one of these")
	return regexp.MustCompile(`orders/\w+`).FindAllString(err.Error(), -1)
}

func TestGroupReadsAcrossTiers(t *testing.T) {
	disk := sim.New().Use(t)
	tp := coldTopic(t, open(t, disk, tiered(t, disk)), "orders")
	member := must(tp.Group("billing").Join(topic.MemberOptions{AutoOffsetReset: partition.ResetEarliest}))(t)
	for next := []int{0, 0}; next[0]+next[1] < 6; {
		batch := must(member.Poll(t.Context()))(t)
		for _, r := range batch.Records {
			require.Equal(t, fmt.Sprint(batch.Partition, ":", next[batch.Partition]), string(r.Value))
			next[batch.Partition]++
		}
	}
}

func TestDeleteWithoutTheStoreIsFinishedLater(t *testing.T) {
	disk := sim.New().Use(t)
	opts := tiered(t, sim.New().Use(t))
	d := open(t, disk, opts)
	coldTopic(t, d, "orders")
	old := objects(t, opts.Defaults.Tier, "")
	require.NoError(t, d.Close())

	d = open(t, disk, topic.Options{})
	disk.SetCapacity(0)
	require.ErrorIs(t, d.Delete("orders"), partition.ErrUnavailable)
	disk.SetCapacity(-1)
	require.Empty(t, must(d.Topics())(t))
	require.Equal(t, old, objects(t, opts.Defaults.Tier, ""))
	require.NoError(t, d.Close())

	tp := coldTopic(t, open(t, disk, opts), "orders")
	now := objects(t, opts.Defaults.Tier, "")
	require.Len(t, now, len(old))
	require.NotContains(t, now, old[0])
	require.Equal(t, "0:0", string(must(tp.Partitions()[0].Get(t.Context(), 0))(t).Value))
}

func TestDeleteLeavesNoObjectAfterACrash(t *testing.T) {
	disk := sim.New().Use(t)
	d := open(t, disk, tiered(t, disk))
	coldTopic(t, d, "orders")
	var images []*sim.Disk
	var mu sync.Mutex // partitions close in parallel
	disk.SetHook(func(op sim.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Changes() {
			images = append(images, disk.Crash(nil), disk.Kill(), disk.Crash(rand.New(rand.NewPCG(uint64(len(images)), 0))))
		}
		return nil
	})
	require.NoError(t, d.Delete("orders"))
	disk.SetHook(nil)
	require.Greater(t, len(images), 60)
	for _, image := range append(images, disk.Crash(nil)) {
		opts := tiered(t, image.Use(t))
		d := open(t, image, opts)
		must(d.Retain(t.Context()))(t)
		if tp, err := d.Topic("orders"); err == nil {
			require.Equal(t, "1:0", string(must(tp.Partitions()[1].Get(t.Context(), 0))(t).Value))
		} else {
			require.Empty(t, objects(t, opts.Defaults.Tier, ""))
		}
		require.NoError(t, d.Close())
	}
}

func TestGuestTiersOnlyWhatTheOwnerDoes(t *testing.T) {
	disk := sim.New().Use(t)
	opts := tiered(t, disk)
	opts.Configure = func(name string, _ int, opts *partition.Options) {
		if name == "plain" {
			opts.Tier = nil
		}
	}
	d := open(t, disk, opts)
	for _, name := range []string{"plain", "tiered"} {
		fill(t, must(d.Create(name, topic.Config{}))(t), 3)
	}
	require.NoError(t, d.Close())
	opts.Configure, opts.Defaults.Guest = nil, true
	require.Equal(t, 2, must(open(t, disk, opts).Retain(t.Context()))(t).Uploaded)
	require.Empty(t, objects(t, opts.Defaults.Tier, "plain"))
}

func TestLocalLimitIsCheckedBeforeItIsStored(t *testing.T) {
	disk := sim.New().Use(t)
	d := open(t, disk, topic.Options{Defaults: properties("retention.ms", "2d")})
	tooLong := map[string]string{"local.retention.ms": "3d"}
	_, err := d.Create("orders", topic.Config{Overrides: tooLong})
	require.ErrorIs(t, err, partition.ErrSetting)
	tp := must(d.Create("orders", topic.Config{}))(t)
	require.ErrorIs(t, tp.Alter(tooLong), partition.ErrSetting)
	require.ErrorIs(t, topic.Alter(disk.Path("data"), "orders", tooLong), partition.ErrSetting)
	require.NoError(t, tp.Alter(map[string]string{"local.retention.ms": "3d", "retention.ms": "4d"}))
	require.ErrorIs(t, tp.Alter(nil, "retention.ms"), partition.ErrSetting)
	require.Equal(t, "345600000 override", setting(t, tp, "retention.ms"))
}

func TestDeleteWithTheWrongStoreLeavesThePurgePending(t *testing.T) {
	opts, disk := tiered(t, sim.New().Use(t)), sim.New().Use(t)
	d := open(t, disk, opts)
	must(coldTopic(t, d, "orders").Grow(3, topic.GrowOptions{}))(t)
	must(d.Retain(t.Context()))(t) // the new partition has only a remote manifest
	require.NoError(t, d.Close())

	d = open(t, disk, tiered(t, sim.New().Use(t)))
	require.ErrorIs(t, d.Delete("orders"), partition.ErrUnavailable)
	require.ErrorContains(t, d.Purge(t.Context()), "has nothing of orders-1/")
	require.NoError(t, d.Close())
	require.NoError(t, open(t, disk, opts).Purge(t.Context()))
	require.Empty(t, objects(t, opts.Defaults.Tier, ""))

	// A copy that has put nothing in the store has nothing to purge.
	coldTopic(t, open(t, sim.New().Use(t), opts), "orders")
	d = open(t, sim.New().Use(t), opts)
	must(d.Restore(t.Context(), "orders"))(t)
	require.NoError(t, d.Delete("orders"))
}

func TestRestoreRefusesATopicWithAPendingPurge(t *testing.T) {
	opts, disk := tiered(t, sim.New().Use(t)), sim.New().Use(t)
	d, copyDir := open(t, disk, opts), open(t, sim.New().Use(t), opts)
	coldTopic(t, d, "orders")
	require.NoError(t, d.Close())
	must(copyDir.Restore(t.Context(), "orders"))(t)
	must(copyDir.Retain(t.Context()))(t)
	d = open(t, disk, topic.Options{})
	require.ErrorIs(t, d.Delete("orders"), partition.ErrUnavailable)
	require.NoError(t, d.Close())

	d = open(t, disk, opts)
	for _, choice := range choices(t, opts) { // the topic, and the copy that inherits from it
		_, err := d.Restore(t.Context(), choice)
		require.ErrorIs(t, err, topic.ErrNotFound)
		require.ErrorContains(t, err, "was deleted")
	}
	require.Empty(t, must(d.Topics())(t))
}

func TestRestoreOfACopyFallsBackOnItsSource(t *testing.T) {
	for _, backup := range []bool{false, true} {
		opts, disk := tiered(t, sim.New().Use(t)), sim.New().Use(t)
		first := open(t, sim.New().Use(t), opts)
		if tp := coldTopic(t, first, "orders"); backup {
			require.NoError(t, tp.Backup(t.Context(), disk.Path("data")))
		}
		d := open(t, disk, opts)
		if !backup {
			must(d.Restore(t.Context(), "orders"))(t)
		}
		must(must(d.Topic("orders"))(t).Partitions()[0].Retain(t.Context()))(t)
		for _, choice := range choices(t, opts) {
			tp := must(open(t, sim.New().Use(t), opts).Restore(t.Context(), choice))(t)
			require.Equal(t, "1:1", string(must(tp.Partitions()[1].Get(t.Context(), 1))(t).Value))
		}
		require.NoError(t, first.Delete("orders"))
		_, err := open(t, sim.New().Use(t), opts).Restore(t.Context(), "orders")
		require.ErrorContains(t, err, "partition 1 is a copy")
	}
}

// hungStore is a store whose listings never answer.
type hungStore struct{ tier.Store }

func (hungStore) List(ctx context.Context, _ string) iter.Seq2[tier.Object, error] {
	return func(yield func(tier.Object, error) bool) {
		<-ctx.Done()
		yield(tier.Object{}, ctx.Err())
	}
}

func TestHungStoreDelaysARetentionRunOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		opts := tiered(t, disk)
		opts.Defaults.Tier = hungStore{opts.Defaults.Tier}
		d := open(t, disk, opts)
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			fill(t, must(d.Create(name, topic.Config{Partitions: 4, Overrides: map[string]string{"retention.bytes": "0"}}))(t), 2)
		}
		began := time.Now()
		result, err := d.Retain(t.Context())
		require.ErrorIs(t, err, partition.ErrUnavailable)
		require.GreaterOrEqual(t, len(result.Dropped), 20)
		require.Less(t, time.Since(began), 5*time.Minute)
	})
}

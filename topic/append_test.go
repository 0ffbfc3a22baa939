package topic_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

func TestKeysLandWhereKafkaPutsThem(t *testing.T) {
	_, _, tp := orders(t, 6)
	for key, masked := range map[string]int{ // as Kafka's own classes computed them
		"": 275646681, "a": 584102524, "ab": 316155434, "abc": 479470107, "abcd": 823834100, "21": 1173551340,
		"foobar": 1357151166, "user-42": 1459644460, "pesanan-1001": 133418108, "kunci-é🔑": 1741838676,
	} {
		require.Equal(t, masked, topic.Murmur2().Place([]byte(key), 1<<31-1), key)
		require.Equal(t, masked%6, must(tp.Append(keyed(key)))(t)[0].Partition, key)
	}
}

func TestResultsLocateEveryRecord(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Hour} {
		d := open(t, sim.New().Use(t), topic.Options{Defaults: partition.Options{SyncInterval: interval}})
		tp := must(d.Create("orders", topic.Config{Partitions: 5}))(t)
		for round := range 3 {
			records := []topic.Record{value("x"), value("y")}
			for i := range 40 {
				records = append(records, keyed(fmt.Sprint(round, i)))
			}
			for i, r := range must(tp.Append(records...))(t) {
				require.Equal(t, records[i].Value, must(tp.Partitions()[r.Partition].Get(t.Context(), r.Offset))(t).Value)
			}
		}
	}
}

func TestKeylessRecordsOfOneCallShareAPartition(t *testing.T) {
	disk, d, tp := orders(t, 3)
	for _, n := range []int{0, 1, 2, 0} {
		results := must(tp.Append(value("a"), value("b")))(t)
		require.Equal(t, []int{n, n}, []int{results[0].Partition, results[1].Partition})
	}
	require.Empty(t, must(tp.Append())(t))
	require.NoError(t, d.Close())
	tp = must(open(t, disk, topic.Options{}).Topic("orders"))(t)
	require.Equal(t, 1, must(tp.Append(value("a")))(t)[0].Partition)
}

func TestOnePartitionsBatchFailsAlone(t *testing.T) {
	_, _, tp := orders(t, 3)
	require.NoError(t, tp.Alter(map[string]string{"max.message.bytes": "200"}))
	results, err := tp.Append(keyed("abc"), topic.Record{Key: []byte("a"), Value: make([]byte, 500)}, keyed("ab"), keyed("user-42"))
	require.ErrorIs(t, err, partition.ErrTooLarge)
	require.Equal(t, []topic.Result{{0, 0, nil}, {1, -1, results[1].Err}, {2, 0, nil}, {1, -1, results[1].Err}}, results)
	require.ErrorIs(t, results[1].Err, partition.ErrTooLarge)
	require.Equal(t, []int64{1, 0, 1}, ends(tp))
	_, err = tp.AppendTo(3, value("x"))
	require.ErrorIs(t, err, topic.ErrNotFound)
}

func TestPartitionsAreWrittenInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _, tp := orders(t, 3)
		var syncing atomic.Int64
		release := make(chan struct{})
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync && strings.HasSuffix(op.Path, ".log") {
				syncing.Add(1)
				<-release
			}
			return nil
		})
		go func() { _, _ = tp.Append(keyed("abc"), keyed("a"), keyed("ab")) }()
		synctest.Wait()
		assert.EqualValues(t, 3, syncing.Load())
		close(release)
		synctest.Wait()
		require.Equal(t, []int64{1, 1, 1}, ends(tp))
	})
}

func TestCustomPartitioner(t *testing.T) {
	disk := sim.New().Use(t)
	config := topic.Config{Partitions: 3, Partitioner: topic.Partitioner{Name: "length", Place: func(key []byte, _ int) int { return len(key) }}}
	d := open(t, disk, topic.Options{})
	tp := must(d.Create("orders", config))(t)
	require.Equal(t, 2, must(tp.Append(keyed("ab")))(t)[0].Partition)
	_, err := tp.Append(keyed("a"), keyed("abc"))
	require.ErrorContains(t, err, "chose partition 3")
	require.Equal(t, []int64{0, 0, 1}, ends(tp))
	require.NoError(t, d.Close())

	d = open(t, disk, topic.Options{})
	_, err = must(d.Topic("orders"))(t).Append(keyed("a"))
	require.ErrorIs(t, err, topic.ErrMismatch)
	require.Equal(t, 1, must(must(d.Ensure("orders", config))(t).Append(keyed("a")))(t)[0].Partition)
}

func TestGrowReportsTheShareThatMoves(t *testing.T) {
	for _, c := range []struct {
		with     topic.Partitioner
		from, to int
		share    float64
	}{{topic.Murmur2(), 3, 6, 0.5}, {topic.Murmur2(), 3, 4, 0.75}, {topic.Murmur2(), 4, 6, 2. / 3}, {topic.Jump(), 3, 6, 0.5}, {topic.Jump(), 9, 10, 0.1}} {
		const keys = 20000
		moved := 0.0
		for i := range keys {
			if key := []byte(strconv.Itoa(i)); c.with.Place(key, c.from) != c.with.Place(key, c.to) {
				moved++
			}
		}
		require.InDelta(t, c.share, moved/keys, 0.015)

		disk := sim.New().Use(t)
		must(must(open(t, disk, topic.Options{}).Create("orders", topic.Config{Partitions: c.from, Partitioner: c.with}))(t).Append(keyed("k")))(t)
		tp := must(open(t, disk.Crash(nil).Use(t), topic.Options{}).Topic("orders"))(t)
		_, err := tp.Grow(c.to, topic.GrowOptions{})
		var refusal *topic.KeysMoveError
		require.ErrorAs(t, err, &refusal)
		require.InDelta(t, c.share, refusal.Share, 1e-9)
		require.Len(t, tp.Partitions(), c.from)
		require.InDelta(t, c.share, must(tp.Grow(c.to, topic.GrowOptions{MoveKeys: true}))(t), 1e-9)
		require.Len(t, tp.Partitions(), c.to)
		for _, n := range []int{c.to, c.from} {
			_, err = tp.Grow(n, topic.GrowOptions{MoveKeys: true})
			require.ErrorContains(t, err, "can only be added")
		}
	}
}

func TestAppendToMarksTheTopicKeyed(t *testing.T) {
	_, _, tp := orders(t, 1)
	must(tp.AppendTo(0, value("no key")))(t)
	must(tp.Grow(2, topic.GrowOptions{}))(t)
	must(tp.AppendTo(0, value("no key"), keyed("k")))(t)
	_, err := tp.Grow(4, topic.GrowOptions{})
	require.ErrorIs(t, err, topic.ErrKeysMove)
}

func TestGrowBesideWriters(t *testing.T) {
	_, _, tp := orders(t, 1)
	must(tp.Append(keyed("first")))(t)
	var writers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			for i := 0; i < 20 || len(tp.Partitions()) < 5; i++ {
				r := keyed(fmt.Sprint(w, i))
				results, err := tp.Append(r, value("x"))
				if assert.NoError(t, err) {
					got, err := tp.Partitions()[results[0].Partition].Get(t.Context(), results[0].Offset)
					assert.Equal(t, r.Key, got.Key, err)
				}
			}
		})
	}
	for n := 2; n <= 5; n++ {
		must(tp.Grow(n, topic.GrowOptions{MoveKeys: true}))(t)
	}
	writers.Wait()
}

func TestCreateLeavesAGrowingTopicAlone(t *testing.T) {
	disk, d, tp := orders(t, 1)
	var once sync.Once
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == sim.Sync && strings.HasPrefix(op.Path, "data/orders-1/") {
			once.Do(func() {
				_, err := d.Create("orders", topic.Config{})
				assert.ErrorIs(t, err, topic.ErrExists)
			})
		}
		return nil
	})
	must(tp.Grow(2, topic.GrowOptions{}))(t)
	require.Equal(t, []int64{0, 0}, ends(tp))
}

func TestAGuestGrowsWithTheOwnersSettings(t *testing.T) {
	disk := sim.New().Use(t)
	d := open(t, disk, topic.Options{Defaults: partition.Options{SegmentBytes: 999, Retention: retention.Forever()}})
	must(d.Create("orders", topic.Config{}))(t)
	require.NoError(t, d.Close())
	tp := must(open(t, disk, topic.Options{Defaults: partition.Options{Guest: true}}).Topic("orders"))(t)
	must(tp.Grow(2, topic.GrowOptions{}))(t)
	require.Equal(t, "999 options", setting(t, tp, "segment.bytes"))
	_, err := tp.Partitions()[1].Retain(t.Context())
	require.ErrorContains(t, err, "policy")
}

func TestPlanPartitions(t *testing.T) {
	for given, want := range map[topic.Throughput]topic.Plan{
		{60, 10, 15, 0}: {6, 4, 6}, {60, 10, 15, 0.5}: {9, 6, 9}, {100, 10, 7, 0.1}: {11, 16, 16}, {1, 10, 10, 0}: {1, 1, 1},
	} {
		require.Equal(t, want, must(topic.PlanPartitions(given))(t))
	}
	for _, bad := range []topic.Throughput{{}, {60, 0, 15, 0}, {60, 10, 15, -1}, {1e18, 1, 1, 0}} {
		_, err := topic.PlanPartitions(bad)
		require.Error(t, err)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint("records=", size), func(b *testing.B) {
			d, err := topic.Open(b.TempDir(), topic.Options{Defaults: partition.Options{SyncInterval: time.Second}})
			require.NoError(b, err)
			tp, err := d.Create("orders", topic.Config{Partitions: 6})
			require.NoError(b, err)
			records := make([]topic.Record, size)
			for i := range records {
				records[i] = topic.Record{Key: fmt.Append(nil, "user-", i), Value: make([]byte, 100)}
			}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := tp.Append(records...); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, d.Close())
		})
	}
}

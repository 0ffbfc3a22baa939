package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func TestRecordsArriveUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1, kgo.ProducerBatchMaxBytes(10_000)), open(t, unsynced)
		fill(t, p, 1000)
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
		require.EqualValues(t, 1000, cursor(t, p))

		fill(t, p, 5)
		for range 2 {
			require.NoError(t, drain(t, f.client, p, kafka.Options{}))
			kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), f.records(0))
		}
	})
}

func TestFollowsATopicAsItGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 2)
		_, orders := openTopic(t, t.TempDir(), 2)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- kafka.Forward(ctx, f.client, orders, kafka.Options{Cursor: "uplink"}) }()
		synctest.Wait()
		fill(t, orders.Partitions()[0], 30)
		fill(t, orders.Partitions()[1], 20)
		time.Sleep(time.Minute)

		_, err := orders.Grow(3, topic.GrowOptions{MoveKeys: true})
		require.NoError(t, err)
		all := orders.Partitions()
		fill(t, all[2], 10)
		time.Sleep(time.Minute)
		positions, err := orders.Group("uplink").Positions()
		require.NoError(t, err)
		for _, position := range positions {
			require.Zero(t, position.Lag)
		}
		cancel()
		require.Equal(t, context.Canceled, <-done)

		kafkatest.RequireSame(t, renumbered(slices.Concat(kafkatest.ReadAll(t, all[0]), kafkatest.ReadAll(t, all[2]))), f.records(0))
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, all[1]), f.records(1))
	})
}

func TestEachTopicInKafkaHasItsOwnCursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 1)
		require.NoError(t, f.CreateTopic("other", 1, nil))
		_, orders := openTopic(t, t.TempDir(), 1)
		fill(t, orders.Partitions()[0], 10)
		for _, name := range []string{"orders", "other"} {
			require.NoError(t, kafka.Forward(t.Context(), f.client, orders, kafka.Options{Topic: name, StopAtEnd: true}))
			require.Len(t, kafkatest.Partition(t, f.client, name, 0).All(), 10)
		}
		groups, err := orders.Groups()
		require.NoError(t, err)
		require.Equal(t, []string{"kafka", "kafka.other"}, groups)
	})
}

func TestACursorHasOneForwarderAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		stop := start(t, f.client, p, kafka.Options{})
		synctest.Wait()
		for range 2 {
			require.ErrorContains(t, drain(t, f.client, p, kafka.Options{}), "another forwarder")
		}
		require.NoError(t, drain(t, f.client, p, kafka.Options{Cursor: "second"}))
		require.Equal(t, context.Canceled, stop())
		require.NoError(t, drain(t, f.client, p, kafka.Options{}))
	})
}

func TestNothingToSendNeedsNoCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		require.NoError(t, f.DeleteTopic("orders"))
		stop := start(t, f.client, p, kafka.Options{StopAtEnd: true})
		synctest.Wait()
		require.NoError(t, stop())
	})
}

func TestByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 5), open(t, unsynced)
		fill(t, p, 500)
		require.NoError(t, drain(t, f.client, p, kafka.Options{ByKey: true}))
		var want [5][]Record
		for _, r := range kafkatest.ReadAll(t, p) {
			to := 0
			if r.Key != nil {
				to = topic.Murmur2().Place(r.Key, len(want))
			}
			want[to] = append(want[to], r)
		}
		for i := range want {
			require.NotEmpty(t, want[i])
			kafkatest.RequireSame(t, renumbered(want[i]), f.records(i))
		}
	})
}

func TestOriginSyncsRecordsBeforeSending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		outage := f.failProduce(kerr.NotEnoughReplicas, -1)
		stop := start(t, f.client, p, kafka.Options{Origin: true})
		synctest.Wait()
		fill(t, p, 10)
		require.NoError(t, outage.Wait(t.Context(), 1))
		require.EqualValues(t, 10, p.SyncedOffset())

		outage.Remove()
		time.Sleep(time.Minute)
		require.Equal(t, context.Canceled, stop())
		got := f.records(0)
		for i, r := range got {
			require.Equal(t, fmt.Sprintf("%s:%d", p.ID(), i), string(r.Headers[len(r.Headers)-1].Value))
		}
		kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), firstDeliveries(t, got))
	})
}

func TestRecordsAfterATruncationAreNeitherSkippedNorTakenForDuplicates(t *testing.T) {
	for name, wait := range map[string]time.Duration{"committed": time.Minute, "acknowledged": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, p := newFake(t, 1), open(t, unsynced)
				fill(t, p, 30)
				before := kafkatest.ReadAll(t, p)
				stop := start(t, f.client, p, kafka.Options{Origin: true})
				synctest.Wait()
				time.Sleep(wait)
				require.NoError(t, p.TruncateFrom(15))
				fill(t, p, 40)
				time.Sleep(time.Minute)
				require.Equal(t, context.Canceled, stop())
				want := slices.Concat(before, kafkatest.ReadAll(t, p)[15:])
				kafkatest.RequireSame(t, renumbered(want), firstDeliveries(t, f.records(0)))
			})
		})
	}
}

func TestRetentionDeletesUnsentRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		fill(t, p, 30)
		require.NoError(t, p.CommitCursor(kafka.DefaultCursor, 5))
		require.NoError(t, p.DeleteBefore(20))
		require.ErrorIs(t, drain(t, f.client, p, kafka.Options{}), partition.ErrOutOfRange)
		require.EqualValues(t, 5, cursor(t, p))

		var missed []partition.Range
		require.NoError(t, drain(t, f.client, p, kafka.Options{OnMissed: func(_ int, r partition.Range) { missed = append(missed, r) }}))
		require.Equal(t, []partition.Range{{From: 5, To: 20}}, missed)
		kafkatest.RequireSame(t, renumbered(kafkatest.ReadAll(t, p)), f.records(0))
	})
}

func TestStopsAtDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, dir := newFake(t, 1), t.TempDir()
		p, err := partition.Open(dir, unsynced)
		require.NoError(t, err)
		fill(t, p, 30)
		want := kafkatest.ReadAll(t, p)
		require.NoError(t, p.Roll())
		fill(t, p, 30)
		require.NoError(t, errors.Join(p.Roll(), p.Close(), os.Truncate(filepath.Join(dir, "00000000000000000030.log"), 100)))

		p, err = partition.Open(dir, unsynced)
		require.NoError(t, err)
		require.ErrorIs(t, drain(t, f.client, p, kafka.Options{}), partition.ErrCorrupt)
		require.EqualValues(t, 30, cursor(t, p))
		kafkatest.RequireSame(t, want, f.records(0))
		require.NoError(t, p.Close())
	})
}

func TestRefusesWhatCouldLoseRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		_, orders := openTopic(t, dir, 1)
		p := orders.Partitions()[0]
		fill(t, p, 10)
		f := newFake(t, 1)
		require.ErrorContains(t, kafka.ForwardPartition(t.Context(), f.client, p, kafka.Options{}), "Options.Topic is empty")
		require.ErrorContains(t, drain(t, f.client, p, kafka.Options{Cursor: "a\nb"}), "a cursor cannot be named")

		leaderAckOnly := kafkatest.Client(t, f.ListenAddrs()[0], append(f.client.Opts(), kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())...)
		require.ErrorContains(t, drain(t, leaderAckOnly, p, kafka.Options{}), "kgo.RequiredAcks")

		readOnly, err := partition.Open(filepath.Join(dir, "orders-0"), partition.Options{ReadOnly: true})
		require.NoError(t, err)
		require.ErrorIs(t, drain(t, f.client, readOnly, kafka.Options{}), partition.ErrReadOnly)
		require.NoError(t, readOnly.Close())
		require.Empty(t, f.records(0))
	})
}

func TestReturnsWhenTheLogCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := newFake(t, 1), open(t, unsynced)
		fill(t, p, 10)
		f.failProduce(kerr.NotEnoughReplicas, -1)
		time.AfterFunc(time.Minute, func() { _ = p.Close() })
		require.ErrorIs(t, drain(t, f.client, p, kafka.Options{}), partition.ErrClosed)
	})
}

package kafkaserver_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func appendValues(t *testing.T, n *node, number int, values ...string) {
	t.Helper()
	for _, value := range values {
		_, err := n.topic.AppendTo(number, topic.Record{Value: []byte(value)})
		require.NoError(t, err)
	}
}

func TestALongPollEndsAtARecordOrItsDeadline(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c, began := n.dial(), time.Now()
		require.Empty(t, fetched(t, ask[*kmsg.FetchResponse](c, fetchRequest("t", time.Second, 0, 0))))
		require.Equal(t, time.Second, time.Since(began))

		wait := begin[*kmsg.FetchResponse](c, fetchRequest("t", time.Minute, 0, 0))
		time.Sleep(time.Second)
		appendValues(t, n, 1, "a")
		require.Equal(t, []string{"0=a"}, fetched(t, wait()))
		require.Equal(t, 2*time.Second, time.Since(began))

		patient := fetchRequest("t", time.Minute, 0, 0)
		patient.MinBytes = 150
		wait = begin[*kmsg.FetchResponse](c, patient)
		for _, value := range []string{"b", "c"} {
			time.Sleep(time.Second)
			appendValues(t, n, 0, value)
		}
		require.Equal(t, []string{"0=b", "1=c", "0=a"}, fetched(t, wait()))
		require.Equal(t, 4*time.Second, time.Since(began))

		wait = begin[*kmsg.FetchResponse](c, fetchRequest("t", time.Minute, 2))
		synctest.Wait()
		require.NoError(t, n.dir.Delete("t"))
		require.NotEmpty(t, fetched(t, wait()), "an error")
		require.Equal(t, 4*time.Second, time.Since(began))
	})
}

func TestAFetchedRecordSurvivesAPowerCut(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{SyncInterval: time.Hour}, func(t *testing.T, n *node) {
		appendValues(t, n, 0, "a")
		require.Equal(t, []string{"0=a"}, fetched(t, ask[*kmsg.FetchResponse](n.dial(), fetchRequest("t", 0, 0))))
		require.Equal(t, int64(1), n.topic.Partitions()[0].SyncedOffset())
		n.cutPower()
		require.Equal(t, []string{"a"}, n.values())
	})
}

func TestAFetchKeepsToItsLimitsAfterTheFirstBatch(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		large := strings.Repeat("x", 9<<20)
		appendValues(t, n, 0, "a", "b", large)
		appendValues(t, n, 1, large, "c")
		c := n.dial()
		count := func(maxBytes int32, offsets ...int64) int {
			request := fetchRequest("t", time.Minute, offsets...)
			request.MaxBytes = maxBytes
			return len(fetched(t, ask[*kmsg.FetchResponse](c, request)))
		}
		require.Equal(t, 1, count(100, 0, 1))
		require.Equal(t, 3, count(50<<20, 0, 1))
		require.Equal(t, 2, count(50<<20, 0, 0))
		require.Equal(t, 1, count(0, 2, 0))
		require.Equal(t, 1, count(-1, 3, 0))
	})
}

func TestAConsumerReachesTheEndAcrossGaps(t *testing.T) {
	addr, dir := onLoopback(t, kafkaserver.Options{})
	tp, err := dir.Create("t", topic.Config{Overrides: map[string]string{"segment.bytes": "200"}})
	require.NoError(t, err)
	for i := range 30 {
		_, err := tp.Append(topic.Record{Value: []byte{byte(i)}})
		require.NoError(t, err)
	}
	_, err = tp.Erase(t.Context(), func(r topic.Record) bool { return r.Offset != 3 && r.Offset != 20 })
	require.NoError(t, err)
	_, err = tp.Append(topic.Record{Value: []byte("last")})
	require.NoError(t, err)
	kafkatest.RequireSame(t, kafkatest.ReadAll(t, tp.Partitions()[0]), kafkatest.Partition(t, kafkatest.Client(t, addr), "t", 0).All())
}

// At a batch with no record, kafkajs stops for good, and kafka-go starts again from offset 1.
func TestAFetchHasNoEmptyBatch(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		require.NoError(t, n.topic.Alter(map[string]string{"segment.bytes": "200"}))
		appendValues(t, n, 0, strings.Split("abcdefghijkl", "")...)
		_, err := n.topic.Erase(t.Context(), func(r topic.Record) bool { return r.Offset != 2 && r.Offset != 8 })
		require.NoError(t, err)
		c := n.dial()
		for offset, want := range map[int64]string{0: "2=c", 3: "8=i", 9: "8=", 11: "10="} {
			response := ask[*kmsg.FetchResponse](c, fetchRequest("t", time.Minute, offset))
			require.Equal(t, []string{want}, fetched(t, response), offset)
			b, rest := log.First(response.Topics[0].Partitions[0].RecordBatches)
			require.Empty(t, rest, offset)
			if offset > 8 { // the consumer skips the record, which is below its offset, and so reaches the end
				require.Equal(t, int64(12), b.NextOffset())
				_, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset}, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
				require.Equal(t, int64(12), next)
			}
		}
	})
}

// kafka-go would ask for a compressed batch for ever, if it is the last of its segment.
func TestAFetchPassesABatchWhoseLaterRecordsAreGone(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(compressed(codecs["snappy"]), "a", "b", "c", "d"))
		_, err := n.topic.Erase(t.Context(), func(r topic.Record) bool { return r.Offset > 1 })
		require.NoError(t, err)
		appendValues(t, n, 0, "e")
		require.Contains(t, fetched(t, ask[*kmsg.FetchResponse](c, fetchRequest("t", 0, 1))), "1=b")
		require.Equal(t, []string{"4=e"}, fetched(t, ask[*kmsg.FetchResponse](c, fetchRequest("t", 0, 2))))
	})
}

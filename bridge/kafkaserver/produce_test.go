package kafkaserver_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

var (
	outOfOrder = kerr.OutOfOrderSequenceNumber.Message
	storage    = kerr.KafkaStorageError.Message
)

func TestBatchesAreStoredAndServedAsTheyCame(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{Properties: map[string]string{"compression.type": "gzip"}}, func(t *testing.T, n *node) {
		c := n.dial()
		for _, codec := range codecs {
			batch := batchOf(compressed(codec), strings.Repeat("a", 1000))
			offset, err := strconv.ParseInt(c.produce(batch), 10, 64)
			require.NoError(t, err)
			served := ask[*kmsg.FetchResponse](c, fetchRequest("t", 0, offset)).Topics[0].Partitions[0].RecordBatches
			require.Equal(t, batch[16:], served[16:], "all but the offset and the leader epoch")
		}
		require.Equal(t, slices.Repeat([]string{strings.Repeat("a", 1000)}, 4), n.values())
		require.False(t, n.topic.Describe().Keyed)
		c.produce(batchOf(func(b *kmsg.RecordBatch) { b.Records = []byte{16, 0, 0, 0, 2, 'k', 2, 'v', 0} }, "v"))
		require.True(t, n.topic.Describe().Keyed)
	})
}

func TestRequestsInFlightShareASync(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		require.Equal(t, "0", c.produce(batchOf(from(7, 0, 0), "first")))
		before := n.topic.Partitions()[0].Stats().Syncs
		resume := n.disk.StallSyncs()
		var waits []func() string
		for sequence := range int32(5) {
			waits = append(waits, c.beginProduce(batchOf(from(7, 0, 1+sequence), "more")))
		}
		retry := n.dial().beginProduce(batchOf(from(7, 0, 3), "more"))
		synctest.Wait()
		require.Len(t, n.values(), 1)
		resume()
		for i, wait := range waits {
			require.Equal(t, strconv.Itoa(1+i), wait())
		}
		require.Equal(t, "3", retry(), "a retry waits for the original")
		require.LessOrEqual(t, n.topic.Partitions()[0].Stats().Syncs-before, int64(2))
	})
}

func TestABatchThatFailsStopsThoseBehindIt(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{DiskBudget: 256 << 10}, func(t *testing.T, n *node) {
		c := n.dial()
		require.Equal(t, "0", c.produce(batchOf(from(7, 0, 0), "a")))
		resume := n.disk.StallSyncs()
		large := batchOf(from(7, 0, 2), strings.Repeat("x", 300<<10))
		first, second, third := c.beginProduce(batchOf(from(7, 0, 1), "b")), c.beginProduce(large), c.beginProduce(batchOf(from(7, 0, 3), "d"))
		synctest.Wait()
		resume()
		require.Equal(t, "1", first())
		require.Contains(t, []string{storage, kerr.MessageTooLarge.Message}, second())
		require.Equal(t, outOfOrder, third())

		require.NoError(t, n.topic.Alter(map[string]string{"disk.budget.bytes": "-1"}))
		require.Equal(t, "2", c.produce(large))
		require.Equal(t, "3", c.produce(batchOf(from(7, 0, 3), "d")))
	})
}

func TestAFailedFirstBatchStopsThoseBehindIt(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{Properties: map[string]string{"max.message.bytes": "100"}}, func(t *testing.T, n *node) {
		c := n.dial()
		require.Equal(t, "0", c.produce(batchOf(nil, "a")))
		require.Equal(t, kerr.MessageTooLarge.Message, c.produce(batchOf(from(7, 0, 0), strings.Repeat("x", 100))))
		require.Equal(t, outOfOrder, c.produce(batchOf(from(7, 0, 1), "c")))
	})
}

// Producers send their last batches again after every kind of restart, as they would if the answers were lost.
func TestProducersAreRememberedThroughRestarts(t *testing.T) {
	for seed := range uint64(20) {
		inMemory(t, kafkaserver.Options{}, partition.Options{SegmentBytes: 1000}, func(t *testing.T, n *node) {
			random, c := rand.New(rand.NewPCG(seed, 0)), n.dial()
			var want []string
			offsets := map[int64][]int{} // by producer, and then by sequence number
			batch := func(id int64, sequence int) []byte {
				return batchOf(from(id, 0, int32(sequence)), fmt.Sprint(id, ":", sequence))
			}
			for range 150 {
				id := random.Int64N(4)
				sent := offsets[id]
				switch step := random.IntN(20); {
				case step == 0:
					n.restart()
					c = n.dial()
				case step == 1:
					resume := n.disk.StallSyncs()
					c.beginProduce(batch(id, len(sent)))
					synctest.Wait()
					n.disk.PowerCut()
					resume()
					n.cutPower()
					c = n.dial()
					fallthrough
				case step < 10:
					require.Equal(t, strconv.Itoa(len(want)), c.produce(batch(id, len(sent))), "seed %d", seed)
					offsets[id], want = append(sent, len(want)), append(want, fmt.Sprint(id, ":", len(sent)))
				case step == 10:
					time.Sleep(70 * time.Second) // in which the producers are saved
				case step == 11:
					_, err := n.topic.AppendTo(0, topic.Record{Value: []byte("from Go")})
					require.NoError(t, err)
					want = append(want, "from Go")
				case step == 12 && len(sent) > 0:
					require.Equal(t, outOfOrder, c.produce(batch(id, len(sent)+1)), "seed %d", seed)
				case len(sent) > 0:
					sequence := max(0, len(sent)-1-random.IntN(5))
					require.Equal(t, strconv.Itoa(sent[sequence]), c.produce(batch(id, sequence)), "seed %d", seed)
				}
			}
			require.Equal(t, want, n.values(), "seed %d", seed)
		})
	}
}

func TestProducersAreFoundAgainIfTheirFileIsLostOrDamaged(t *testing.T) {
	path := t.TempDir()
	session := func(work func(*client)) {
		dir, err := topic.Open(path, topic.Options{})
		require.NoError(t, err)
		_, err = dir.Ensure("t", topic.Config{})
		require.NoError(t, err)
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		stop := run(t, l, dir, kafkaserver.Options{})
		work(dial(t, l.Addr().String()))
		stop()
		require.NoError(t, dir.Close())
	}
	again := func(c *client) { require.Equal(t, "0", c.produce(batchOf(from(7, 0, 0), "a"))) }
	session(again)
	file := filepath.Join(path, "t-0", "seglog.producers")
	for _, at := range []int{0, 5, 20, 60, 90} {
		kafkatest.FlipBit(t, file, at)
		session(again)
	}
	require.NoError(t, os.Remove(file))
	session(again)
	_, err := topic.Verify(t.Context(), path, "t", topic.VerifyOptions{})
	require.NoError(t, err)
}

func TestATruncatedBatchIsNoDuplicate(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(from(7, 0, 0), "a"))
		c.produce(batchOf(from(7, 0, 1), "b"))
		require.NoError(t, n.topic.Partitions()[0].TruncateFrom(1))
		require.Equal(t, "1", c.produce(batchOf(from(7, 0, 1), "b")))
		require.Equal(t, []string{"a", "b"}, n.values())
	})
}

func TestAProducerGoesOnIfItsLastBatchWasDeletedBeforeACrash(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(from(7, 0, 0), "a"))
		time.Sleep(70 * time.Second)
		c.produce(batchOf(from(7, 0, 1), "b"))
		require.NoError(t, n.topic.Partitions()[0].DeleteBefore(2))
		n.cutPower()
		c = n.dial()
		require.Equal(t, "2", c.produce(batchOf(from(7, 0, 2), "c")))
		require.Equal(t, outOfOrder, c.produce(batchOf(from(7, 0, 4), "e")))
	})
}

func TestProducersAreLimited(t *testing.T) {
	inMemory(t, kafkaserver.Options{MaxProducers: 2}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(from(1, 0, 0), "a"))
		c.produce(batchOf(from(2, 0, 0), "b"))
		require.Equal(t, storage, c.produce(batchOf(from(3, 0, 0), "c")))
		require.True(t, c.isClosed(), "or the producer's second batch could become its first")
		require.Equal(t, "0", n.dial().produce(batchOf(from(1, 0, 0), "a")))
		time.Sleep(16 * time.Minute)
		require.Equal(t, "2", n.dial().produce(batchOf(from(3, 0, 0), "c")))
	})
}

func TestAFailedSyncIsNotAcknowledged(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(from(7, 0, 0), "a"))
		n.disk.FailSyncs(syscall.EIO)
		require.Equal(t, storage, c.produce(batchOf(from(7, 0, 1), "b")))
		require.Equal(t, storage, c.produce(batchOf(from(7, 0, 1), "b")))
		n.disk.FailSyncs(nil)
		require.NoError(t, n.topic.Reopen(0))
		require.Equal(t, "1", c.produce(batchOf(from(7, 0, 1), "b")))
		require.Equal(t, []string{"a", "b"}, n.values())
	})
}

func TestStoppingAcknowledgesWhatIsWritten(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		resume := n.disk.StallSyncs()
		wait := n.dial().beginProduce(batchOf(nil, "a"))
		synctest.Wait()
		go n.stop()
		time.Sleep(time.Second)
		resume()
		require.Equal(t, "0", wait())
	})
}

func TestStoppingDoesNotWaitForAStalledDisk(t *testing.T) {
	inMemory(t, kafkaserver.Options{}, partition.Options{}, func(t *testing.T, n *node) {
		defer n.disk.StallSyncs()()
		n.dial().beginProduce(batchOf(nil, "a"))
		synctest.Wait()
		began := time.Now()
		n.stop()
		require.Equal(t, 2*time.Second, time.Since(began))
	})
}

func TestATopicThatIsMadeAgainHasNoProducers(t *testing.T) {
	inMemory(t, kafkaserver.Options{MaxProducers: 1}, partition.Options{}, func(t *testing.T, n *node) {
		c := n.dial()
		c.produce(batchOf(from(7, 0, 0), "old"))
		require.NoError(t, n.dir.Delete("t"))
		require.Equal(t, "ok", c.create(createRequest("t", 1)))
		time.Sleep(time.Minute)
		require.Equal(t, "0", c.produce(batchOf(from(7, 0, 0), "new")))
		require.Equal(t, []string{"0=new"}, fetched(t, ask[*kmsg.FetchResponse](c, fetchRequest("t", 0, 0))))
	})
}

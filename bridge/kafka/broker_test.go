package kafka_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestARealBroker(t *testing.T) {
	broker := kafkatest.StartBroker(t)
	client := kafkatest.Client(t, broker.Addr)

	for name, codec := range codecs {
		t.Run("takes "+name, func(t *testing.T) {
			broker.CreateTopic(name, 1)
			p := open(t, unsynced)
			fill(t, p, 20_000)
			require.NoError(t, drain(t, kafkatest.Client(t, broker.Addr, kgo.ProducerBatchCompression(codec)), p, kafka.Options{Topic: name}))
			kafkatest.RequireSame(t, kafkatest.ReadAll(t, p), kafkatest.Partition(t, client, name, 0).All())
		})
	}

	t.Run("refuses some records", func(t *testing.T) {
		broker.CreateTopic("strict", 1, "max.message.bytes=20000", "cleanup.policy=compact")
		poison := map[int64]struct {
			Record
			cause error
		}{
			100: {Record{Key: []byte("large"), Value: randomBytes(30_000)}, kerr.MessageTooLarge},
			101: {Record{Value: []byte("no key")}, kerr.InvalidRecord},
			700: {Record{Key: []byte("early"), Time: time.Now().AddDate(1, 0, 0)}, kerr.InvalidTimestamp},
		}
		p, data := open(t, unsynced), randomBytes(1000*200)
		for i := range int64(1000) {
			r := Record{Key: fmt.Append(nil, i), Value: data[i*200:][:200]}
			if bad, ok := poison[i]; ok {
				r = bad.Record
			}
			require.NoError(t, p.AppendAt(i, r))
		}
		causes := map[int64]error{}
		require.NoError(t, drain(t, client, p, kafka.Options{Topic: "strict", SetAside: func(r *kafka.RejectedError) error {
			causes[r.Record.Offset] = r
			return nil
		}}))
		require.Len(t, causes, len(poison))
		for offset, bad := range poison {
			require.ErrorIs(t, causes[offset], bad.cause)
		}
		good := slices.DeleteFunc(kafkatest.ReadAll(t, p), func(r Record) bool { return causes[r.Offset] != nil })
		kafkatest.RequireSame(t, renumbered(good), kafkatest.Partition(t, client, "strict", 0).All())
	})
}

const childDir = "SEGLOG_TEST_FORWARD_DIR"

// slowLink lets under 100,000 records a second through, so that on any machine
// some records are left for the last kill.
type slowLink struct{}

func (slowLink) OnBrokerWrite(kgo.BrokerMetadata, int16, int, time.Duration, time.Duration, error) {
	time.Sleep(2 * time.Millisecond)
}

// runChild forwards until it is killed.
func runChild(path, addr string) error {
	dir, err := topic.Open(path, topic.Options{})
	if err != nil {
		return err
	}
	orders, err := dir.Topic("orders")
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ProducerBatchMaxBytes(16_000), kgo.WithHooks(slowLink{}))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // returns when the parent test exits
		cancel()
	}()
	return kafka.Forward(ctx, client, orders, kafka.Options{Origin: true})
}

func TestKillsLoseAndReorderNothing(t *testing.T) {
	const total, partitions, keys, kills = 1_000_000, 3, 1000, 6
	broker, path := kafkatest.StartBroker(t), t.TempDir()
	broker.CreateTopic("orders", partitions)
	dir, orders := openTopic(t, path, partitions)
	for round := range uint32(total / keys) {
		records := make([]Record, keys)
		for key := range records {
			records[key] = Record{Key: fmt.Append(nil, key), Value: binary.BigEndian.AppendUint32(nil, round)}
		}
		_, err := orders.Append(records...)
		require.NoError(t, err)
	}
	require.NoError(t, dir.Close())

	readOnly, err := topic.Open(path, topic.Options{Defaults: partition.Options{ReadOnly: true}})
	require.NoError(t, err)
	defer func() { require.NoError(t, readOnly.Close()) }()
	orders, err = readOnly.Topic("orders")
	require.NoError(t, err)
	committed := func() (sum int64) {
		for _, p := range orders.Partitions() {
			offset, _ := p.Cursor(kafka.DefaultCursor) // none at first
			sum += offset
		}
		return sum
	}
	awaitCommitted := func(n int64) {
		kafkatest.Await(t, "the forwarder", func() error {
			if sum := committed(); sum < n {
				return fmt.Errorf("it has committed %d of %d", sum, n)
			}
			return nil
		})
	}
	startChild := func() (kill func()) {
		child := exec.CommandContext(t.Context(), os.Args[0], broker.Addr)
		child.Env, child.Stderr = append(os.Environ(), childDir+"="+path), os.Stderr
		_, err := child.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		return func() {
			require.NoError(t, child.Process.Kill())
			require.ErrorContains(t, child.Wait(), "killed")
		}
	}

	// Each kill comes as soon as the cursors have moved again, while records are in flight.
	kill := startChild()
	for i := range kills {
		awaitCommitted(committed() + 10_000)
		if i%2 == 0 {
			kill()
			require.Less(t, committed(), int64(total))
			kill = startChild()
		} else {
			broker.Kill()
			require.Less(t, committed(), int64(total))
			broker.Start()
		}
	}
	for sum := committed(); sum < total; sum = committed() { // wait for each advance, so that only a stall times out
		awaitCommitted(sum + 1)
	}
	kill()

	client, next, delivered := kafkatest.Client(t, broker.Addr), map[string]uint32{}, 0
	for i := range partitions {
		records := kafkatest.Partition(t, client, "orders", i).All()
		delivered += len(records)
		for _, r := range firstDeliveries(t, records) {
			if round := binary.BigEndian.Uint32(r.Value); round != next[string(r.Key)] {
				t.Fatalf("key %s: record %d came when %d was due", r.Key, round, next[string(r.Key)])
			}
			next[string(r.Key)]++
		}
	}
	require.Len(t, next, keys)
	for key, n := range next {
		require.EqualValues(t, total/keys, n, "key %s", key)
	}
	t.Logf("%d records were sent twice", delivered-total)
}

// BenchmarkForward drains a log to a real broker, in turn with franz-go producing
// the same records from memory to the same partitions.
func BenchmarkForward(b *testing.B) {
	broker := kafkatest.StartBroker(b)
	for _, c := range []struct{ partitions, size, count int }{{1, 100, 500_000}, {1, 1000, 100_000}, {6, 100, 500_000}} {
		name := fmt.Sprintf("partitions=%d/bytes=%d", c.partitions, c.size)
		remote := fmt.Sprintf("bench-%d-%d", c.partitions, c.size)
		broker.CreateTopic(remote, c.partitions)
		b.Run(name, func(b *testing.B) {
			_, orders := openTopic(b, b.TempDir(), c.partitions)
			records, data := make([]Record, c.count), randomBytes(c.count*c.size)
			for i := range records {
				records[i] = Record{Time: kafkatest.Epoch, Key: fmt.Append(nil, "key-", i%1000), Value: data[i*c.size:][:c.size]}
			}
			for batch := range slices.Chunk(records, 100) {
				_, err := orders.Append(batch...)
				require.NoError(b, err)
			}
			client := kafkatest.Client(b, broker.Addr)
			forward := func() time.Duration {
				require.NoError(b, orders.Group(kafka.DefaultCursor).Reset(0))
				began := time.Now()
				require.NoError(b, kafka.Forward(b.Context(), client, orders, kafka.Options{Topic: remote, Cursor: kafka.DefaultCursor, StopAtEnd: true}))
				return time.Since(began)
			}
			produce := func() time.Duration {
				ready := make([]kgo.Record, len(records))
				for i, r := range records {
					ready[i] = kgo.Record{Topic: remote, Timestamp: r.Time, Key: r.Key, Value: r.Value}
				}
				var failure error
				check := func(_ *kgo.Record, err error) { failure = cmp.Or(failure, err) }
				began := time.Now()
				for i := range ready {
					client.Produce(b.Context(), &ready[i], check)
				}
				require.NoError(b, client.Flush(b.Context()))
				require.NoError(b, failure)
				return time.Since(began)
			}

			forward() // the broker compiles its hot paths
			produce()
			var forwarding, producing time.Duration
			for b.Loop() {
				forwarding += forward()
				producing += produce()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*c.count)/forwarding.Seconds(), "records/s")
			b.ReportMetric(100*producing.Seconds()/forwarding.Seconds(), "%-of-franz-go")
		})
	}
}

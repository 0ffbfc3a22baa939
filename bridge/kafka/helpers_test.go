package kafka_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

type Record = partition.Record

func TestMain(m *testing.M) {
	if dir := os.Getenv(childDir); dir != "" {
		fmt.Fprintln(os.Stderr, runChild(dir, os.Args[1]))
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

// fake is a cluster in memory, with the topic "orders".
type fake struct {
	*kfake.Cluster
	t      *testing.T
	client *kgo.Client
}

// newFake must be called in a synctest bubble, so that retries wait on the fake clock.
func newFake(t *testing.T, partitions int32, opts ...kgo.Opt) fake {
	var network kfake.VirtualNetwork
	cluster, err := kfake.NewCluster(kfake.ListenFn(network.Listen), kfake.Ports(9092, 9093, 9094), kfake.SeedTopics(partitions, "orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return fake{cluster, t, kafkatest.Client(t, cluster.ListenAddrs()[0], append(opts, kgo.Dialer(network.DialContext))...)}
}

func (f fake) records(number int) []Record {
	return kafkatest.Partition(f.t, f.client, "orders", number).All()
}

// failProduce makes count produce requests fail, or all of them if count is -1.
func (f fake) failProduce(err *kerr.Error, count int) *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: count})
}

// refuse fails every batch that has a record with the value "poison".
func (f fake) refuse(err *kerr.Error) *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: -1, When: func(r kmsg.Request) bool {
		var batch kmsg.RecordBatch
		_ = batch.ReadFrom(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records)
		records, _ := kfake.BatchRecords(batch)
		return slices.ContainsFunc(records, func(r kmsg.Record) bool { return string(r.Value) == "poison" })
	}})
}

var unsynced = partition.Options{SyncInterval: time.Hour}

func open(t testing.TB, opts partition.Options) *partition.Partition {
	t.Helper()
	p, err := partition.Open(t.TempDir(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func openTopic(t testing.TB, path string, partitions int) (*topic.Dir, *topic.Topic) {
	t.Helper()
	dir, err := topic.Open(path, topic.Options{Defaults: unsynced})
	require.NoError(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	orders, err := dir.Ensure("orders", topic.Config{Partitions: partitions})
	require.NoError(t, err)
	return dir, orders
}

// fill appends n varied records, ten to a batch.
func fill(t testing.TB, p *partition.Partition, n int) {
	t.Helper()
	for batch := range slices.Chunk(kafkatest.Varied(rand.New(rand.NewPCG(5, uint64(p.EndOffset()))), kafkatest.Epoch, n), 10) {
		_, err := p.Append(batch...)
		require.NoError(t, err)
	}
}

// start forwards p to "orders" in the background, until stop is called.
func start(t *testing.T, client *kgo.Client, p *partition.Partition, opts kafka.Options) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	opts.Topic = cmp.Or(opts.Topic, "orders")
	go func() { done <- kafka.ForwardPartition(ctx, client, p, opts) }()
	return func() error {
		cancel()
		return <-done
	}
}

// drain forwards what p holds to "orders".
func drain(t *testing.T, client *kgo.Client, p *partition.Partition, opts kafka.Options) error {
	opts.Topic, opts.StopAtEnd = cmp.Or(opts.Topic, "orders"), true
	return kafka.ForwardPartition(t.Context(), client, p, opts)
}

func cursor(t *testing.T, p *partition.Partition) int64 {
	t.Helper()
	offset, err := p.Cursor(kafka.DefaultCursor)
	require.NoError(t, err)
	return offset
}

// renumbered returns a copy of records with offsets from 0, as an empty partition assigns them.
func renumbered(records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Offset = int64(i)
	}
	return records
}

// firstDeliveries drops duplicates by their OriginHeader, and removes that header.
func firstDeliveries(t testing.TB, records []Record) (first []Record) {
	seen := map[string]bool{}
	for _, r := range records {
		last := len(r.Headers) - 1
		if r.Headers[last].Key != kafka.OriginHeader {
			t.Fatalf("offset %d has no origin", r.Offset)
		}
		if origin := string(r.Headers[last].Value); !seen[origin] {
			seen[origin] = true
			r.Headers = r.Headers[:last]
			first = append(first, r)
		}
	}
	return renumbered(first)
}

package kafkatest

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/partition"
)

// The special timestamps of Kafka's ListOffsets request.
const latest, earliest = -1, -2

// Client returns a client of the cluster at addr, which is closed with the test.
func Client(t testing.TB, addr string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(addr)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Remote is one partition of a cluster, as a consumer sees it.
type Remote struct {
	t      testing.TB
	client *kgo.Client
	topic  string
	number int32
}

// Partition returns a Remote that reads through client.
func Partition(t testing.TB, client *kgo.Client, topic string, number int) Remote {
	return Remote{t: t, client: client, topic: topic, number: int32(number)}
}

// StartOffset is the log start offset.
func (r Remote) StartOffset() int64 { return r.OffsetAt(earliest) }

// EndOffset is the high watermark.
func (r Remote) EndOffset() int64 { return r.OffsetAt(latest) }

// OffsetAt is Kafka's look-up of a time in milliseconds. It gives -1 if no record is that late.
func (r Remote) OffsetAt(ms int64) int64 {
	r.t.Helper()
	offset, err := listOffset(r.t.Context(), r.client, r.topic, r.number, ms)
	require.NoError(r.t, err)
	return offset
}

func listOffset(ctx context.Context, client *kgo.Client, topic string, number int32, ms int64) (int64, error) {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = number, ms
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return 0, err
	}
	answer := response.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// Records returns the committed records, up to the one at the offset before end.
// Offset end-1 may hold a transaction marker, but must not be in a gap, or Records times out.
func (r Remote) Records(end int64) (records []partition.Record) {
	r.t.Helper()
	consumer, err := kgo.NewClient(append(r.client.Opts(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: {r.number: kgo.NewOffset().AtStart()}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())...)
	require.NoError(r.t, err)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	for next := r.StartOffset(); next < end; {
		fetches := consumer.PollFetches(ctx)
		require.NoError(r.t, fetches.Err(), "%s-%d at offset %d", r.topic, r.number, next)
		for fetched := range fetches.RecordsAll() {
			next = fetched.Offset + 1
			if next <= end && !fetched.Attrs.IsControl() {
				records = append(records, recordOf(fetched))
			}
		}
	}
	return records
}

// All returns the records up to EndOffset.
func (r Remote) All() []partition.Record { return r.Records(r.EndOffset()) }

func recordOf(fetched *kgo.Record) partition.Record {
	record := partition.Record{Offset: fetched.Offset, Time: timeOf(fetched.Timestamp.UnixMilli()), Key: fetched.Key, Value: fetched.Value}
	for _, h := range fetched.Headers {
		record.Headers = append(record.Headers, partition.Header(h))
	}
	return record
}

func timeOf(ms int64) time.Time {
	if ms < 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// Produce sends a batch of varied records, and returns them with their offsets.
func Produce(t *testing.T, client *kgo.Client, topic string, random *rand.Rand, change ...func(*kgo.Record)) []partition.Record {
	t.Helper()
	records := Varied(random, Epoch, 20)
	var sent []*kgo.Record
	for _, r := range records {
		record := &kgo.Record{Topic: topic, Timestamp: r.Time, Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader(h))
		}
		for _, f := range change {
			f(record)
		}
		sent = append(sent, record)
	}
	require.NoError(t, client.ProduceSync(t.Context(), sent...).FirstErr())
	for i := range records {
		records[i].Offset = sent[i].Offset
	}
	return records
}

package kafkaserver_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/seglog/seglog/bridge/kafkaserver"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// numbered returns values that compress well, as some clients send the others uncompressed.
func numbered(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprintf("%s-%04d-%s", prefix, i, strings.Repeat("x", 200)))
	}
	return values
}

// withTopic serves a topic "t" of three partitions.
func withTopic(t *testing.T, opts kafkaserver.Options) (addr string, tp *topic.Topic) {
	addr, dir := onLoopback(t, opts)
	tp, err := dir.Create("t", topic.Config{Partitions: 3})
	require.NoError(t, err)
	return addr, tp
}

// requireConsumed checks that the group "g" has committed everything, and that each codec is in the log.
func requireConsumed(t *testing.T, tp *topic.Topic) {
	t.Helper()
	positions, err := tp.Group("g").Positions()
	require.NoError(t, err)
	stored := map[int16]bool{}
	for n, p := range tp.Partitions() {
		require.Zero(t, positions[n].Lag)
		batches, err := serving.Partition(p).ReadBatches(t.Context(), make([]byte, 4<<20), partition.Earliest)
		require.NoError(t, err)
		for len(batches) > 0 {
			var b log.Batch
			var header kmsg.RecordBatch
			b, batches = log.First(batches)
			require.NoError(t, header.ReadFrom(b))
			require.Positive(t, header.ProducerID)
			stored[header.Attributes&7] = true
		}
	}
	require.Subset(t, slices.Collect(maps.Keys(stored)), []int16{1, 2, 3, 4})
}

// secured returns options with TLS and a login, what a client needs to trust them, and the certificate's file.
func secured(t *testing.T) (kafkaserver.Options, *tls.Config, string) {
	path := kafkatest.NewCertificate(t)
	certificate, err := tls.LoadX509KeyPair(path, path)
	require.NoError(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate.Leaf)
	return kafkaserver.Options{TLS: &tls.Config{Certificates: []tls.Certificate{certificate}}, Authenticate: authenticate}, &tls.Config{RootCAs: trusted}, path
}

func TestFranzGo(t *testing.T) {
	opts, trust, _ := secured(t)
	addr, tp := withTopic(t, opts)
	connect := func(more ...kgo.Opt) *kgo.Client {
		login := plain.Auth{User: kafkatest.User, Pass: kafkatest.Password}.AsMechanism()
		return kafkatest.Client(t, addr, append(more, kgo.DialTLSConfig(trust), kgo.SASL(login))...)
	}
	var want []string
	for name, codec := range codecs {
		var records []*kgo.Record
		for _, value := range numbered(name, 300) {
			records, want = append(records, &kgo.Record{Topic: "t", Key: []byte(value), Value: []byte(value)}), append(want, value)
		}
		producer := connect(kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
		require.NoError(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	}
	consumer := connect(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	var got []string
	for len(got) < len(want) {
		fetches := consumer.PollFetches(t.Context())
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	require.NoError(t, consumer.CommitUncommittedOffsets(t.Context()))
	require.ElementsMatch(t, want, got)
	requireConsumed(t, tp)
	last, err := tp.Last(t.Context(), []byte(want[0]))
	require.NoError(t, err, "both sides put a key in the same partition")
	require.Equal(t, want[0], string(last.Value))

	err = connect(kgo.TransactionalID("tx")).BeginTransaction()
	require.ErrorIs(t, err, kerr.TransactionalIDAuthorizationFailed)
}

// collector is a sarama.ConsumerGroupHandler that ends its session once it has enough values.
type collector struct {
	values chan string
	done   func()
}

func (collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		c.values <- string(message.Value)
		if len(c.values) == cap(c.values) {
			c.done()
		}
	}
	return nil
}

func TestSarama(t *testing.T) {
	addr, tp := withTopic(t, kafkaserver.Options{})
	var want []string
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD} {
		config := sarama.NewConfig()
		config.Producer.Idempotent, config.Net.MaxOpenRequests, config.Producer.RequiredAcks = true, 1, sarama.WaitForAll
		config.Producer.Compression, config.Producer.Return.Successes = codec, true
		producer, err := sarama.NewSyncProducer([]string{addr}, config)
		require.NoError(t, err)
		var messages []*sarama.ProducerMessage
		for _, value := range numbered(codec.String(), 100) {
			messages, want = append(messages, &sarama.ProducerMessage{Topic: "t", Value: sarama.StringEncoder(value)}), append(want, value)
		}
		require.NoError(t, errors.Join(producer.SendMessages(messages), producer.Close()))
	}
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup([]string{addr}, "g", config)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	handler := collector{make(chan string, len(want)), cancel}
	require.NoError(t, errors.Join(group.Consume(ctx, []string{"t"}, handler), group.Close()))
	close(handler.values)
	var got []string
	for value := range handler.values {
		got = append(got, value)
	}
	require.ElementsMatch(t, want, got)
	requireConsumed(t, tp)
}

// kcat is built on librdkafka.
func TestRealKafkaClientKcat(t *testing.T) {
	kafkatest.Require(t) // the same script installs both
	opts, _, certificate := secured(t)
	addr, tp := withTopic(t, opts)
	kcat := func(input string, args ...string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, "kcat", append([]string{
			"-b", addr, "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + certificate, "-X", "ssl.endpoint.identification.algorithm=none",
			"-X", "sasl.mechanism=PLAIN", "-X", "sasl.username=" + kafkatest.User, "-X", "sasl.password=" + kafkatest.Password,
		}, args...)...)
		var messages strings.Builder
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), &messages
		out, err := cmd.Output()
		require.NoError(t, err, messages.String())
		return string(out)
	}
	var want []string
	for name := range codecs {
		values := numbered(name, 300)
		want = append(want, values...)
		kcat(strings.Join(values, "\n"), "-P", "-t", "t", "-X", "compression.codec="+name, "-X", "enable.idempotence=true")
	}
	require.ElementsMatch(t, want, strings.Fields(kcat("", "-G", "g", "-X", "auto.offset.reset=earliest", "-e", "t")))
	requireConsumed(t, tp)
	require.Contains(t, kcat("", "-L"), `topic "t" with 3 partitions`)
}

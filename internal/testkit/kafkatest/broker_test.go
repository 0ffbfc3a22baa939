package kafkatest_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/partition"
)

// requireAdopted opens a copy of a broker's directory as its writer.
func requireAdopted(t *testing.T, from string, want []partition.Record) {
	t.Helper()
	dir := kafkatest.CopyLive(t, from)
	p := kafkatest.OpenLocal(t, dir, partition.Options{})
	kafkatest.RequireSame(t, want, kafkatest.ReadAll(t, p))
	_, err := p.Append(partition.Record{Value: []byte("from seglog")})
	require.NoError(t, err)
	require.NoError(t, p.Close())
	_, err = partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.NoError(t, err)
}

// awaitCleaner waits until the broker's cleaner has reached the active segment of a topic's first partition.
func awaitCleaner(t *testing.T, broker *kafkatest.Broker, topic string) {
	t.Helper()
	kafkatest.Await(t, "the cleaner", func() error {
		logs := kafkatest.Glob(t, broker.Dir(topic, 0), "*.log")
		var active int64
		_, _ = fmt.Sscanf(filepath.Base(logs[len(logs)-1]), "%d.log", &active)
		text, err := os.ReadFile(filepath.Join(broker.LogDir, "cleaner-offset-checkpoint"))
		if err == nil && !strings.Contains(string(text), fmt.Sprintf("\n%s 0 %d\n", topic, active)) {
			err = errors.New(string(text))
		}
		return err
	})
}

func TestSeglogReadsWhatABrokerWrote(t *testing.T) {
	broker := kafkatest.StartBroker(t)
	client, random := kafkatest.Client(t, broker.Addr), rand.New(rand.NewPCG(3, 4))
	written := map[string][]partition.Record{}
	check := func(t *testing.T, topic string, want []partition.Record) *partition.Partition {
		t.Helper()
		require.NotEmpty(t, want)
		written[topic] = want
		p := kafkatest.OpenLocal(t, broker.Dir(topic, 0), partition.Options{ReadOnly: true})
		kafkatest.RequireSame(t, want, kafkatest.ReadAll(t, p))
		requireAdopted(t, broker.Dir(topic, 0), want)
		return p
	}

	// The broker compresses these itself. Their producer is idempotent.
	for _, codec := range kafkatest.Codecs {
		t.Run(codec, func(t *testing.T) {
			broker.CreateTopic(codec, 1, "compression.type="+codec, "segment.ms=1")
			var want []partition.Record
			for range 20 {
				want = append(want, kafkatest.Produce(t, client, codec, random)...)
			}
			p := check(t, codec, want)
			require.Greater(t, len(p.Segments()), 1)
			kafkatest.RequireSameLookups(t, p, kafkatest.Partition(t, client, codec, 0).OffsetAt)
		})
	}

	t.Run("LogAppendTime", func(t *testing.T) {
		broker.CreateTopic("stamped", 1, "message.timestamp.type=LogAppendTime")
		kafkatest.Produce(t, client, "stamped", random)
		check(t, "stamped", kafkatest.Partition(t, client, "stamped", 0).All())
	})

	t.Run("compacted", func(t *testing.T) {
		broker.CreateTopic("compacted", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
		const keys, batches = 30, 10
		for i := range int64(batches) {
			kafkatest.Produce(t, client, "compacted", random, func(r *kgo.Record) {
				r.Key, r.Timestamp = fmt.Append(nil, random.IntN(keys)), kafkatest.Epoch.AddDate(0, 0, int(i)) // so each batch rolls
			})
		}
		awaitCleaner(t, broker, "compacted")
		want := kafkatest.Partition(t, client, "compacted", 0).All()
		require.LessOrEqual(t, len(want), keys+20)
		check(t, "compacted", want)
	})

	t.Run("transactional", func(t *testing.T) {
		broker.CreateTopic("transactional", 1, "segment.ms=1")
		begin := func(id string) *kgo.Client {
			producer := kafkatest.Client(t, broker.Addr, kgo.TransactionalID(id))
			require.NoError(t, producer.BeginTransaction())
			return producer
		}
		var committed []partition.Record
		for i := range 3 {
			kept, aborted := begin(fmt.Sprint("kept", i)), begin(fmt.Sprint("aborted", i))
			for range 3 {
				kafkatest.Produce(t, aborted, "transactional", random)
				committed = append(committed, kafkatest.Produce(t, kept, "transactional", random)...)
				committed = append(committed, kafkatest.Produce(t, client, "transactional", random)...)
			}
			require.NoError(t, aborted.EndTransaction(t.Context(), kgo.TryAbort))
			require.NoError(t, kept.EndTransaction(t.Context(), kgo.TryCommit))
		}
		remote := kafkatest.Partition(t, client, "transactional", 0)
		kafkatest.RequireSame(t, committed, remote.Records(3*(3*3*20+2))) // which waits for the markers

		_, err := check(t, "transactional", committed).Get(t.Context(), 0)
		require.ErrorIs(t, err, partition.ErrNotFound, "the first record was aborted")

		// An open transaction can never commit in a copy. Beside the broker it still may.
		undecided := begin("undecided")
		pending := kafkatest.Produce(t, undecided, "transactional", random)
		requireAdopted(t, broker.Dir("transactional", 0), committed)
		_, err = kafkatest.OpenLocal(t, broker.Dir("transactional", 0), partition.Options{ReadOnly: true}).Get(t.Context(), pending[0].Offset)
		require.ErrorIs(t, err, partition.ErrUnavailable)
		end := remote.EndOffset()
		require.NoError(t, undecided.EndTransaction(t.Context(), kgo.TryCommit))
		all := remote.Records(end + 1)
		require.Len(t, all, len(committed)+20)
		check(t, "transactional", all)
	})

	t.Run("a copy taken under writes", func(t *testing.T) {
		broker.CreateTopic("busy", 1, "segment.bytes=1048576")
		var copies []string
		for i := range 60_000 {
			client.Produce(t.Context(), &kgo.Record{Topic: "busy", Value: fmt.Appendf(nil, "%x %x %x", random.Uint64(), random.Uint64(), i)}, nil)
			if i == 0 {
				require.NoError(t, client.Flush(t.Context()))
			}
			if i%15_000 == 14_999 {
				copies = append(copies, kafkatest.CopyLive(t, broker.Dir("busy", 0)))
			}
		}
		require.NoError(t, client.Flush(t.Context()))
		all := kafkatest.Partition(t, client, "busy", 0).All()
		for _, dir := range copies {
			got := kafkatest.ReadAll(t, kafkatest.OpenLocal(t, dir, partition.Options{}))
			require.NotEmpty(t, got)
			kafkatest.RequireSame(t, all[:len(got)], got)
		}
	})

	t.Run("no writer beside the broker", func(t *testing.T) {
		_, err := partition.Open(broker.Dir("gzip", 0), partition.Options{})
		require.ErrorIs(t, err, partition.ErrLocked)
	})

	t.Run("compaction by each in turn", func(t *testing.T) { testCompactionInTurn(t, broker) })

	broker.Stop()
	for topic, want := range written {
		t.Run(topic+" after a shutdown", func(t *testing.T) {
			kafkatest.RequireSame(t, want, kafkatest.ReadAll(t, kafkatest.OpenLocal(t, broker.Dir(topic, 0), partition.Options{})))
		})
	}
}

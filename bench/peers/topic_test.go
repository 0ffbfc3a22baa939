package peers

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/topic"
)

// BenchmarkKeyed has 64 writers make durable appends, each with a new key. The keys spread over a
// topic's partitions, each of which syncs its own file. JetStream has one stream, with a subject for each key.
func BenchmarkKeyed(b *testing.B) {
	for _, partitions := range []int{1, 16} {
		b.Run(fmt.Sprintf("partitions=%d/log=seglog", partitions), func(b *testing.B) { appendToTopic(b, partitions) })
	}
	b.Run("partitions=1/log=jetstream", func(b *testing.B) {
		s := openNATS(b, b.TempDir(), true)
		defer s.close()
		appendKeyed(b, func(key, value []byte) error {
			_, err := s.client.Publish(b.Context(), string(key), value)
			return err
		})
		require.Equal(b, b.N, s.count(b))
	})
}

func appendToTopic(b *testing.B, partitions int) {
	dir, err := topic.Open(b.TempDir(), topic.Options{})
	require.NoError(b, err)
	accounts, err := dir.Create("accounts", topic.Config{Partitions: partitions})
	require.NoError(b, err)
	appendKeyed(b, func(key, value []byte) error {
		_, err := accounts.Append(topic.Record{Key: key, Value: value})
		return err
	})
	var count int64
	for n := range partitions {
		p, err := accounts.Partition(n)
		require.NoError(b, err)
		count += p.EndOffset()
	}
	require.Equal(b, int64(b.N), count)
	require.NoError(b, dir.Close())
}

func appendKeyed(b *testing.B, appendOne func(key, value []byte) error) {
	value := values(1, valueBytes)[0]
	touchMemory(b)
	shareAppends(b, 64, func(int) func(int) error {
		var key []byte
		return func(n int) error {
			key = keyOf(key, n)
			return appendOne(key, value)
		}
	})
}

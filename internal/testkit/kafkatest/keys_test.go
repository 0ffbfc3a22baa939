package kafkatest_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/kafkatest"
	"github.com/seglog/seglog/topic"
)

func TestKeysLandWhereTheJavaProducerPutsThem(t *testing.T) {
	broker := kafkatest.StartBroker(t)
	dir, err := topic.Open(t.TempDir(), topic.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, dir.Close()) }()

	var keys [][]byte
	var records []topic.Record
	random := rand.NewChaCha8([32]byte{})
	for i := range 2000 {
		key := make([]byte, i%41) // the empty key too
		_, _ = random.Read(key)
		keys, records = append(keys, key), append(records, topic.Record{Key: key})
	}
	var names []string
	placed := map[string][]int{}
	for _, partitions := range []int{2, 3, 6, 31} {
		name := fmt.Sprint("keyed", partitions)
		broker.CreateTopic(name, partitions)
		local, err := dir.Create(name, topic.Config{Partitions: partitions})
		require.NoError(t, err)
		results, err := local.Append(records...)
		require.NoError(t, err)
		for _, r := range results {
			placed[name] = append(placed[name], r.Partition)
		}
		names = append(names, name)
	}
	require.Equal(t, broker.ProduceKeys(keys, names...), placed)
}

package export

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/log"
)

func TestABatchWithALeaderEpochOrProducerIsDetected(t *testing.T) {
	encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: math.MaxInt64}
	plain, err := encoding.Encode(nil, []log.Record{{Value: []byte("a")}})
	require.NoError(t, err)
	require.False(t, hasEpochOrProducer(plain))

	var batch kmsg.RecordBatch
	require.NoError(t, batch.ReadFrom(plain))
	withEpoch, withProducer := batch, batch
	withEpoch.PartitionLeaderEpoch, withProducer.ProducerID = 1, 0
	require.True(t, hasEpochOrProducer(withEpoch.AppendTo(nil)))
	require.True(t, hasEpochOrProducer(withProducer.AppendTo(nil)))
}

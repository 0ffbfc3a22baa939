package kafka

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// With ByKey, the large record of each window can be in another queue.
func TestOversizedBuffersAreNotPooled(t *testing.T) {
	const queues, large = 64, 100_000
	runtime.GC() // twice, to empty the pool of what other tests left
	runtime.GC()
	var e encoder
	value := make([]byte, large)
	for round := range queues {
		window := make([][]*batch, queues)
		for i := range window {
			e.add(&window[i], &partition.Record{}, 2*large)
		}
		e.add(&window[round*7%queues], &partition.Record{Value: value}, 2*large)
		held := 0
		for _, queue := range window {
			held += cap(queue[0].uncompressed)
			queue[0].release()
		}
		require.Less(t, held, 8*large)
	}
}

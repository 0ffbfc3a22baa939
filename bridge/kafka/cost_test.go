package kafka_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/testkit/kafkatest"
)

// BenchmarkManyPartitions forwards 200 KB in each partition to a cluster in this process, and
// then leaves the forwarder idle. Each figure should be about the same at both sizes.
func BenchmarkManyPartitions(b *testing.B) {
	const records = 200
	for _, partitions := range []int{50, 500} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(partitions), "orders"))
			require.NoError(b, err)
			defer cluster.Close()
			client := kafkatest.Client(b, cluster.ListenAddrs()[0])
			_, orders := openTopic(b, b.TempDir(), partitions)
			for _, p := range orders.Partitions() {
				for range records {
					_, err := p.Append(Record{Value: make([]byte, 1000)})
					require.NoError(b, err)
				}
				require.NoError(b, p.Sync())
			}
			memory := func() (stats runtime.MemStats) {
				runtime.GC() // twice, to empty the pools
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return stats
			}

			var busy time.Duration
			var held, idleAllocs float64
			for b.Loop() {
				require.NoError(b, orders.Group(kafka.DefaultCursor).Reset(0))
				began := time.Now()
				require.NoError(b, kafka.Forward(b.Context(), client, orders, kafka.Options{StopAtEnd: true}))
				busy += time.Since(began)

				require.NoError(b, orders.Group(kafka.DefaultCursor).Reset(0))
				ctx, cancel := context.WithCancel(b.Context())
				done := make(chan error)
				go func() { done <- kafka.Forward(ctx, client, orders, kafka.Options{}) }()
				time.Sleep(time.Since(began) + 3*time.Second)
				idle := memory()
				time.Sleep(2 * time.Second)
				idleAllocs += float64(memory().Mallocs-idle.Mallocs) / 2
				cancel()
				require.Equal(b, context.Canceled, <-done)
				held += float64(idle.HeapAlloc) - float64(memory().HeapAlloc)
			}
			n := float64(b.N * partitions)
			b.ReportMetric(float64(busy)/n, "ns/op")
			b.ReportMetric(held/n, "idle-B/partition")
			b.ReportMetric(idleAllocs/n, "idle-allocs/s/partition")
		})
	}
}

package prom_test

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/prom"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// hook is a log's writer that calls a function.
type hook func()

func (h hook) Write(b []byte) (int, error) {
	h()
	return len(b), nil
}

// warningCollector returns a collector whose first scrape makes its partition call logged.
func warningCollector(t *testing.T, logged hook) prometheus.Collector {
	dir := t.TempDir()
	require.NoError(t, open(t, dir, partition.Options{}).Close())
	p := open(t, dir, partition.Options{ReadOnly: true, Logger: slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	require.NoError(t, os.RemoveAll(dir))
	time.Sleep(time.Minute) // until the partition looks at its directory again
	return prom.Partition("gone", p)
}

func TestALoggerThatPanicsFailsNoScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		logged := false
		require.NoError(t, registry.Register(warningCollector(t, func() { logged = true; panic("in the logger") })))
		_, err := registry.Gather()
		require.NoError(t, err)
		require.True(t, logged)
	})
}

// BenchmarkScrape reports the cost for each partition, which should be about the same at both sizes.
func BenchmarkScrape(b *testing.B) {
	for _, c := range []struct{ topics, partitions int }{{1, 30}, {1, 300}, {30, 1}, {300, 1}} {
		for _, readOnly := range []bool{false, true} {
			b.Run(fmt.Sprintf("topics=%d/partitions=%d/readOnly=%v", c.topics, c.partitions, readOnly), func(b *testing.B) {
				path := b.TempDir()
				dir, err := topic.Open(path, topic.Options{})
				require.NoError(b, err)
				for i := range c.topics {
					_, err := dir.Ensure(fmt.Sprint("topic", i), topic.Config{Partitions: c.partitions})
					require.NoError(b, err)
				}
				require.NoError(b, dir.Close())
				dir, err = topic.Open(path, topic.Options{Defaults: partition.Options{ReadOnly: readOnly}})
				require.NoError(b, err)
				defer func() { require.NoError(b, dir.Close()) }()
				registry := prometheus.NewRegistry()
				require.NoError(b, registry.Register(prom.Dir("main", dir)))
				gather := func() {
					_, err := registry.Gather()
					require.NoError(b, err)
				}

				allocs := testing.AllocsPerRun(1, gather)
				for b.Loop() {
					gather()
				}
				n := float64(c.topics * c.partitions)
				b.ReportMetric(float64(b.Elapsed())/float64(b.N)/n, "ns/op")
				b.ReportMetric(allocs/n, "allocs/partition")
			})
		}
	}
}

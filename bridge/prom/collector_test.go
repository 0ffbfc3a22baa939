package prom_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/prom"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

func open(t testing.TB, dir string, opts partition.Options) *partition.Partition {
	t.Helper()
	p, err := partition.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// fill appends n batches of 100 bytes.
func fill(t *testing.T, p *partition.Partition, n int) {
	t.Helper()
	for range n {
		_, err := p.Append(partition.Record{Value: make([]byte, 32)})
		require.NoError(t, err)
	}
}

// scrape returns each metric's value, keyed by its name without "seglog_" and then its
// non-empty label values. For a histogram the value is the count, and further keys end in
// " sum" and " le BOUND".
func scrape(t *testing.T, collectors ...prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	for _, c := range collectors {
		require.NoError(t, registry.Register(c))
	}
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
	families, err := registry.Gather()
	require.NoError(t, err)

	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := strings.TrimPrefix(family.GetName(), "seglog_")
			for _, label := range m.GetLabel() {
				name = strings.TrimSpace(name + " " + label.GetValue())
			}
			h := m.GetHistogram()
			values[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(h.GetSampleCount())
			for _, b := range h.GetBucket() {
				values[name+" sum"], values[fmt.Sprint(name, " le ", b.GetUpperBound())] = h.GetSampleSum(), float64(b.GetCumulativeCount())
			}
		}
	}
	return values
}

func TestPartition(t *testing.T) {
	p := open(t, t.TempDir(), partition.Options{SegmentBytes: 1000, SyncInterval: time.Hour})
	fill(t, p, 3)
	require.NoError(t, errors.Join(p.Sync(), p.CommitCursor("slow", 2)))
	fill(t, p, 32)
	require.NoError(t, errors.Join(p.Sync(), p.CommitCursor("fast", 31), p.DeleteBefore(12)))
	fill(t, p, 1)

	values := scrape(t, prom.Partition("a", p))
	require.Subset(t, values, map[string]float64{
		"up a": 1, "failed a": 0, "start_offset a": 12, "end_offset a": 36, "synced_offset a": 35,
		"appends_total a": 36, "appended_records_total a": 36, "appended_bytes_total a": 3600,
		"segments a local": 3, "size_bytes a local": 2600, "rolls_total a": 3,
		"dropped_segments_total a": 1, "dropped_bytes_total a": 1000,
		"cursor_lag_records fast a": 5, "cursor_missed_records fast a": 0,
		"cursor_lag_records slow a": 24, "cursor_missed_records slow a": 10,
		"sync_group_appends a": 2, "sync_group_appends a sum": 35,
		"sync_group_appends a le 2": 0, "sync_group_appends a le 4": 1, "sync_group_appends a le 16": 1, "sync_group_appends a le 32": 2,
		"sync_duration_seconds a": float64(p.Stats().Syncs),
	})
	require.InDelta(t, float64(p.Stats().SyncMicros.Sum)/1e6, values["sync_duration_seconds a sum"], 1e-9)

	require.NoError(t, p.Close())
	require.Equal(t, map[string]float64{"up a": 0}, scrape(t, prom.Partition("a", p)))
}

func TestCompaction(t *testing.T) {
	dir := t.TempDir()
	p := open(t, dir, partition.Options{Properties: map[string]string{"cleanup.policy": "compact"}})
	appendSegment := func() {
		_, err := p.Append(partition.Record{Key: []byte("k"), Value: make([]byte, 31)})
		require.NoError(t, errors.Join(err, p.Roll()))
	}
	requireMetrics := func(backlog, stuck float64) {
		t.Helper()
		require.Subset(t, scrape(t, prom.Partition("a", p)), map[string]float64{"compaction_dirty_bytes a": backlog, "compaction_stuck a": stuck})
	}
	appendSegment()
	appendSegment()
	requireMetrics(200, 0)
	_, err := p.Compact(t.Context())
	require.NoError(t, err)
	requireMetrics(0, 0)

	appendSegment()
	file, err := os.OpenFile(filepath.Join(dir, "00000000000000000002.log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("damage"), 80)
	require.NoError(t, errors.Join(err, file.Close()))
	_, err = p.Compact(t.Context())
	require.ErrorIs(t, err, partition.ErrCorrupt)
	requireMetrics(float64(p.Stats().DirtyBytes), 1)
}

func TestTiers(t *testing.T) {
	store, err := tier.Dir(t.TempDir())
	require.NoError(t, err)
	p := open(t, t.TempDir(), partition.Options{SegmentBytes: 200, Tier: store, Properties: map[string]string{"local.retention.bytes": "300"}})
	fill(t, p, 9)
	_, err = p.Retain(t.Context())
	require.NoError(t, err)
	fill(t, p, 2)
	require.Subset(t, scrape(t, prom.Partition("a", p)), map[string]float64{
		"local_only_records a": 3, "local_only_bytes a": 300,
		"segments a local": 3, "size_bytes a local": 500, "segments a cold": 4, "size_bytes a cold": 800,
		"upload_backlog_segments a": 1, "upload_backlog_bytes a": 200,
	})
}

func TestASlowSyncAndAFailedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), partition.Options{})
		quick := float64(p.Stats().Syncs) // the syncs of Open, which took no time on the fake clock
		var failure error
		disk.SetHook(func(op sim.Op) error {
			if op.Kind != sim.Sync || !strings.HasSuffix(op.Path, ".log") {
				return nil
			}
			time.Sleep(3 * time.Millisecond)
			return failure
		})
		fill(t, p, 1)
		failure = errors.New("the disk is gone")
		_, err := p.Append(partition.Record{})
		require.ErrorIs(t, err, partition.ErrUnknownOutcome)
		require.Subset(t, scrape(t, prom.Partition("a", p)), map[string]float64{
			"failed a": 1, "sync_duration_seconds a le 0.002048": quick, "sync_duration_seconds a le 0.004096": quick + 1, "sync_duration_seconds a sum": 0.003,
		})
	})
}

func TestDir(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(path, "broken.topic"), []byte("noise"), 0o600))
	dir, err := topic.Open(path, topic.Options{})
	require.NoError(t, err)
	c, lone := prom.Dir("d", dir), prom.Partition("a", open(t, t.TempDir(), partition.Options{}))

	orders, err := dir.Create("orders", topic.Config{Partitions: 2})
	require.NoError(t, err)
	fill(t, orders.Partitions()[1], 4)
	require.NoError(t, orders.Group("billing").Reset(partition.Earliest))
	require.Subset(t, scrape(t, c, lone), map[string]float64{
		"up a": 1, "up d broken": 0, "up d 0 orders": 1, "appends_total d 0 orders": 0, "appends_total d 1 orders": 4,
		"cursor_lag_records billing d 1 orders": 4,
	})

	require.NoError(t, dir.Delete("orders"))
	require.Equal(t, map[string]float64{"up d broken": 0}, scrape(t, c))
	require.NoError(t, dir.Close())
	require.Equal(t, map[string]float64{"up d": 0}, scrape(t, c))
}

func TestAScrapeDoesNotWaitForAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), partition.Options{})
		release := make(chan struct{})
		disk.SetHook(func(sim.Op) error { <-release; return nil })
		go func() { _, _ = p.Append(partition.Record{}) }()
		synctest.Wait()
		require.Subset(t, scrape(t, prom.Partition("a", p)), map[string]float64{"up a": 1, "end_offset a": 0})
		close(release)
		synctest.Wait()
	})
}

// BenchmarkAppendWhileScraped times the fastest kind of append, in turns with and
// without a hundred scrapes a second.
func BenchmarkAppendWhileScraped(b *testing.B) {
	const burst = 200_000
	p := open(b, b.TempDir(), partition.Options{SyncInterval: time.Second, SegmentBytes: 64 << 20})
	registry := prometheus.NewRegistry()
	require.NoError(b, registry.Register(prom.Partition("a", p)))
	record := partition.Record{Value: make([]byte, 32)}
	appendAll := func(scraped bool) time.Duration {
		ctx, cancel := context.WithCancel(b.Context())
		var scraper sync.WaitGroup
		defer scraper.Wait()
		defer cancel()
		scraper.Go(func() {
			for tick := time.Tick(10 * time.Millisecond); scraped && ctx.Err() == nil; <-tick {
				_, _ = registry.Gather()
			}
		})
		began := time.Now()
		for range burst {
			if _, err := p.Append(record); err != nil {
				b.Fatal(err)
			}
		}
		return time.Since(began)
	}
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, appendAll(true).Seconds()/appendAll(false).Seconds())
		require.NoError(b, p.DeleteBefore(p.EndOffset()))
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratios[len(ratios)/2], "median-scraped/alone")
}

func TestAppendTimeAhead(t *testing.T) {
	now := time.Unix(1e9, 0)
	p, err := partition.Open(t.TempDir(), partition.Options{
		Clock: func() time.Time { return now }, Properties: map[string]string{"message.timestamp.type": "LogAppendTime"},
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, p.Close()) }()
	fill(t, p, 1)
	now = now.Add(-time.Hour)
	require.Subset(t, scrape(t, prom.Partition("a", p)), map[string]float64{"append_time_ahead_seconds a": 3600})
}

func TestAResetMovesTheGaugesAndLowersNoCounter(t *testing.T) {
	for _, to := range []int64{0, 15, 100} {
		dir := t.TempDir()
		p := open(t, dir, partition.Options{SegmentBytes: 1000, SyncInterval: time.Hour})
		fill(t, p, 25)
		require.NoError(t, errors.Join(p.CommitCursor("c", 20), p.DeleteBefore(10)))
		collectors := []prometheus.Collector{prom.Partition("a", p), prom.Partition("r", open(t, dir, partition.Options{ReadOnly: true}))}
		before := scrape(t, collectors...)
		require.NoError(t, p.ResetTo(to))
		fill(t, p, 2)
		require.NoError(t, p.Sync())

		after := scrape(t, collectors...)
		for _, log := range []string{"a", "r"} {
			require.Subset(t, after, map[string]float64{
				"up " + log: 1, "start_offset " + log: float64(to), "end_offset " + log: float64(to + 2), "synced_offset " + log: float64(to + 2),
				"segments " + log + " local": 1, "size_bytes " + log + " local": 200,
				"cursor_lag_records c " + log: 2, "cursor_missed_records c " + log: float64(max(0, to-20)),
			})
		}
		for name, value := range before {
			if strings.Contains(name, "_total") {
				require.GreaterOrEqual(t, after[name], value, name)
			}
		}
	}
}

// Package prom has Prometheus collectors for a partition and for a data directory.
//
//	prometheus.MustRegister(prom.Dir("main", dir))
//
// A collector runs only during a scrape, and reads counters that the log keeps anyway,
// so it adds no work to an append. What a collector cannot read is reported as
// seglog_up 0, and does not fail the scrape.
//
// Counters restart from zero at each Open. A read-only process reports sizes, offsets and
// cursors, but not the writer's counters.
//
// A collector has no mutable state and no lock of its own, and a scrape does not wait for
// an append's disk I/O.
package prom

import (
	"errors"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Partition returns a collector for one partition. In its metrics, the "log" label is
// name, and the "topic" and "partition" labels are empty. Each collector in a registry
// needs a different name.
func Partition(name string, p *partition.Partition) prometheus.Collector {
	return &collector{newMetrics(name), func(s scrape) { s.partition(p, "", "") }}
}

// Dir returns a collector for every partition that a data directory has at the
// time of a scrape. In its metrics, the "log" label is name.
func Dir(name string, d *topic.Dir) prometheus.Collector {
	return &collector{newMetrics(name), func(s scrape) { s.dir(d) }}
}

type collector struct {
	*metrics
	visit func(scrape)
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) { c.visit(scrape{c.metrics, out}) }

// scrape is one call of Collect. It reports a failure to read through the up metric,
// because an error would fail the whole scrape.
type scrape struct {
	*metrics
	out chan<- prometheus.Metric
}

func (s scrape) dir(d *topic.Dir) {
	names, err := d.Topics()
	if err != nil {
		s.gauge(s.up, 0, "", "")
	}
	for _, name := range names {
		switch t, err := d.Topic(name); {
		case errors.Is(err, topic.ErrNotFound): // deleted since it was listed
		case err != nil:
			s.gauge(s.up, 0, name, "")
		default:
			for i, p := range t.Partitions() {
				s.partition(p, name, strconv.Itoa(i))
			}
		}
	}
}

func (s scrape) partition(p *partition.Partition, topic, number string) {
	cursors, err := p.Cursors()
	s.gauge(s.up, oneIf(err == nil), topic, number)
	if errors.Is(err, partition.ErrClosed) {
		return
	}
	stats := p.Stats()
	s.gauge(s.failed, oneIf(stats.Failed), topic, number)
	s.gauge(s.start, stats.StartOffset, topic, number)
	s.gauge(s.end, stats.EndOffset, topic, number)
	s.gauge(s.synced, stats.SyncedOffset, topic, number)

	s.counter(s.appends, stats.Appends, topic, number)
	s.counter(s.appendedRecords, stats.AppendedRecords, topic, number)
	s.counter(s.appendedBytes, stats.AppendedBytes, topic, number)
	s.histogram(s.syncTime, &stats.SyncMicros, syncBuckets, topic, number)
	s.histogram(s.groupSize, &stats.GroupSizes, groupBuckets, topic, number)

	s.gauge(s.segments, int64(stats.LocalSegments), topic, number, "local")
	s.gauge(s.bytes, stats.LocalBytes, topic, number, "local")
	s.gauge(s.segments, int64(stats.ColdSegments), topic, number, "cold")
	s.gauge(s.bytes, stats.ColdBytes, topic, number, "cold")
	s.gauge(s.backlogSegments, int64(stats.BacklogSegments), topic, number)
	s.gauge(s.backlogBytes, stats.BacklogBytes, topic, number)
	s.gauge(s.localOnlyRecords, stats.LocalOnlyRecords, topic, number)
	s.gauge(s.localOnlyBytes, stats.LocalOnlyBytes, topic, number)
	s.gauge(s.appendTimeAhead, int64(stats.AppendTimeAhead.Seconds()), topic, number)
	s.counter(s.rolls, stats.Rolls, topic, number)
	s.counter(s.droppedSegments, stats.DroppedSegments, topic, number)
	s.counter(s.droppedBytes, stats.DroppedBytes, topic, number)
	s.gauge(s.compactionDirty, stats.DirtyBytes, topic, number)
	s.gauge(s.compactionStuck, oneIf(stats.CompactionError != ""), topic, number)

	for _, c := range cursors {
		// c.Lag is from an earlier instant than stats, and would not agree with the offsets above.
		lag := stats.EndOffset - max(c.Offset, stats.StartOffset)
		s.gauge(s.lag, max(0, lag), topic, number, c.Name)
		s.gauge(s.missed, max(0, stats.StartOffset-c.Offset), topic, number, c.Name)
	}
}

func oneIf(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

func (s scrape) gauge(desc *prometheus.Desc, value int64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	s.emit(desc, metric, err)
}

func (s scrape) counter(desc *prometheus.Desc, value int64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	s.emit(desc, metric, err)
}

func (s scrape) histogram(desc *prometheus.Desc, h *partition.Histogram, b buckets, labels ...string) {
	var count uint64
	cumulative := map[float64]uint64{}
	for i, n := range h.Counts {
		count += uint64(n)
		if b.first <= i && i <= b.last {
			cumulative[float64(int64(1)<<i)/b.perUnit] = count
		}
	}
	metric, err := prometheus.NewConstHistogram(desc, count, float64(h.Sum)/b.perUnit, cumulative, labels...)
	s.emit(desc, metric, err)
}

func (s scrape) emit(desc *prometheus.Desc, metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

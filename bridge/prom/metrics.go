package prom

import "github.com/prometheus/client_golang/prometheus"

// metrics describes what one collector reports.
type metrics struct {
	all []*prometheus.Desc

	up, failed, start, end, synced          *prometheus.Desc
	appends, appendedRecords, appendedBytes *prometheus.Desc
	syncTime, groupSize                     *prometheus.Desc
	segments, bytes                         *prometheus.Desc
	backlogSegments, backlogBytes           *prometheus.Desc
	localOnlyRecords, localOnlyBytes        *prometheus.Desc
	rolls, droppedSegments, droppedBytes    *prometheus.Desc
	appendTimeAhead                         *prometheus.Desc
	compactionDirty, compactionStuck        *prometheus.Desc
	lag, missed                             *prometheus.Desc
}

func newMetrics(log string) *metrics {
	m := &metrics{}
	define := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc("seglog_"+name, help, append([]string{"topic", "partition"}, labels...), prometheus.Labels{"log": log})
		m.all = append(m.all, desc)
		return desc
	}
	m.up = define("up", "1 if the partition could be read, 0 if it is closed or cannot be opened.")
	m.failed = define("failed", "1 if the partition refuses writes until it is reopened.")
	m.start = define("start_offset", "The lowest offset that can be read.")
	m.end = define("end_offset", "One past the last record that readers can see.")
	m.synced = define("synced_offset", "One past the last record that survives power loss.")

	m.appends = define("appends_total", "Batches appended.")
	m.appendedRecords = define("appended_records_total", "Records appended.")
	m.appendedBytes = define("appended_bytes_total", "Bytes appended, as stored.")
	m.syncTime = define("sync_duration_seconds", "Time taken by each sync of the active segment.")
	m.groupSize = define("sync_group_appends", "Appends that shared each sync.")

	m.segments = define("segments", "Segments held in a tier.", "tier")
	m.bytes = define("size_bytes", "Record data held in a tier.", "tier")
	m.backlogSegments = define("upload_backlog_segments", "Sealed segments that wait to be uploaded.")
	m.backlogBytes = define("upload_backlog_bytes", "Record data that waits to be uploaded.")
	m.localOnlyRecords = define("local_only_records", "Offsets that a lost disk would take, as no restore has them.")
	m.localOnlyBytes = define("local_only_bytes", "Record data that a lost disk would take, as no restore has it.")
	m.appendTimeAhead = define("append_time_ahead_seconds", "How far ahead of the clock LogAppendTime is held.")
	m.rolls = define("rolls_total", "Segments started.")
	m.droppedSegments = define("dropped_segments_total", "Segments removed by retention or DeleteBefore.")
	m.droppedBytes = define("dropped_bytes_total", "Record data removed by retention or DeleteBefore.")
	m.compactionDirty = define("compaction_dirty_bytes", "Record data in the sealed segments that compaction has not reached.")
	m.compactionStuck = define("compaction_stuck", "1 if the last compaction did not finish.")

	m.lag = define("cursor_lag_records", "Offsets of the log that a cursor or group has yet to consume.", "cursor")
	m.missed = define("cursor_missed_records", "Offsets that retention dropped ahead of a cursor or group.", "cursor")
	return m
}

// buckets selects which buckets of a partition.Histogram are exported, since each costs a
// time series: those with upper bounds from 1<<first to 1<<last.
type buckets struct {
	first, last int
	perUnit     float64 // the histogram's units in one unit of the metric, such as µs in a second
}

var (
	syncBuckets  = buckets{first: 6, last: 23, perUnit: 1e6} // 64 µs to 8 s
	groupBuckets = buckets{first: 0, last: 12, perUnit: 1}
)

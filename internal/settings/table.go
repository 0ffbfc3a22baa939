// Package settings defines every setting once, in a table. Parsing, validation,
// describing and the reference page all come from it.
package settings

import (
	"math"
	"time"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
)

// Key is a setting's row in Table.
type Key int

// The settings.
const (
	RetentionMs Key = iota
	RetentionBytes
	LocalRetentionMs
	LocalRetentionBytes
	CheckIntervalMs
	CleanupPolicy
	DeleteRetentionMs
	MinDirtyRatio
	MinCompactionLagMs
	MaxCompactionLagMs
	DiskBudgetBytes
	SegmentBytes
	SegmentMs
	SegmentIndexBytes
	IndexIntervalBytes
	MaxMessageBytes
	Compression
	TimestampType
	TimestampBeforeMaxMs
	TimestampAfterMaxMs
	KeyIndex
	count
)

// LogAppendTime is the value of TimestampType under which the partition's clock sets each timestamp.
const LogAppendTime = 1

// The values of CleanupPolicy.
const (
	Delete = iota
	Compact
	CompactAndDelete
)

// Off is the value that turns a limit off.
const Off = -1

// SameAsTotal is the value that makes a local limit follow the one for both tiers.
const SameAsTotal = -2

// MaxPartitions is the most partitions that a topic can have.
const MaxPartitions = 100_000

// Definition is one row of Table.
type Definition struct {
	Name     string
	Synonyms []Synonym
	Unit     Unit
	Min, Max int64
	// CanBeOff also admits Off.
	CanBeOff bool
	Choices  []Choice
	Default  int64
	Help     string
}

// Synonym is another name for a setting. Its values count in Scale times the
// setting's unit, and within one level the smallest scale wins.
type Synonym struct {
	Name  string
	Scale int64
}

// Choice is a value that is written as a word.
type Choice struct {
	Word  string
	Value int64
}

const (
	minute = int64(time.Minute / time.Millisecond)
	hour   = 60 * minute
	week   = 7 * 24 * hour
)

// Table is every setting.
var Table = [count]Definition{
	RetentionMs: {
		Name:     "retention.ms",
		Synonyms: []Synonym{{"log.retention.ms", 1}, {"log.retention.minutes", minute}, {"log.retention.hours", hour}},
		Unit:     Millis, Max: math.MaxInt64, CanBeOff: true, Default: week,
		Help: "Drop a sealed segment once its newest record is older than this.",
	},
	RetentionBytes: {
		Name: "retention.bytes", Synonyms: []Synonym{{"log.retention.bytes", 1}},
		Unit: Bytes, Max: math.MaxInt64, CanBeOff: true, Default: Off,
		Help: "Drop the oldest sealed segments until the .log files are at or under this size.",
	},
	LocalRetentionMs: {
		Name: "local.retention.ms", Synonyms: []Synonym{{"log.local.retention.ms", 1}},
		Unit: Millis, Min: SameAsTotal, Max: math.MaxInt64, Default: SameAsTotal,
		Help: "With a tier, evict the local copy of an uploaded segment once its newest record is older than this.",
	},
	LocalRetentionBytes: {
		Name: "local.retention.bytes", Synonyms: []Synonym{{"log.local.retention.bytes", 1}},
		Unit: Bytes, Min: SameAsTotal, Max: math.MaxInt64, Default: SameAsTotal,
		Help: "With a tier, evict local copies of uploaded segments until the local .log files are at or under this size.",
	},
	CheckIntervalMs: {
		Name: "log.retention.check.interval.ms", Synonyms: []Synonym{{"retention.check.interval.ms", 1}},
		Unit: Millis, Min: 1, Max: math.MaxInt64, Default: retention.DefaultInterval.Milliseconds(),
		Help: "How often a scheduler with no interval of its own runs retention.",
	},
	CleanupPolicy: {
		Name: "cleanup.policy", Synonyms: []Synonym{{"log.cleanup.policy", 1}},
		Choices: []Choice{{"delete", Delete}, {"compact", Compact}, {"compact,delete", CompactAndDelete}},
		Help:    "Drop old segments whole, keep only the newest record of each key, or do both.",
	},
	DeleteRetentionMs: {
		Name: "delete.retention.ms", Synonyms: []Synonym{{"log.cleaner.delete.retention.ms", 1}},
		Unit: Millis, Max: math.MaxInt64, Default: 24 * hour,
		Help: "Keep a tombstone for this long after compaction first reaches it.",
	},
	MinDirtyRatio: {
		Name: "min.cleanable.dirty.ratio", Synonyms: []Synonym{{"log.cleaner.min.cleanable.ratio", 1}},
		Unit: Ratio, Max: ratioValue(1), Default: ratioValue(0.5),
		Help: "Compact in a retention run once more than this part of the sealed bytes has not been compacted.",
	},
	MinCompactionLagMs: {
		Name: "min.compaction.lag.ms", Synonyms: []Synonym{{"log.cleaner.min.compaction.lag.ms", 1}},
		Unit: Millis, Max: math.MaxInt64,
		Help: "Compact no segment until its newest record is this old.",
	},
	MaxCompactionLagMs: {
		Name: "max.compaction.lag.ms", Synonyms: []Synonym{{"log.cleaner.max.compaction.lag.ms", 1}},
		Unit: Millis, Min: 1, Max: math.MaxInt64, Default: math.MaxInt64,
		Help: "Roll and compact in a retention run, whatever the ratio, once a record has waited for this long.",
	},
	DiskBudgetBytes: {
		Name: "disk.budget.bytes",
		Unit: Bytes, Min: 256 << 10, Max: math.MaxInt64, CanBeOff: true, Default: Off,
		Help: "The most that the partition's files may take, indexes and reserved space included.",
	},
	SegmentBytes: {
		Name: "segment.bytes", Synonyms: []Synonym{{"log.segment.bytes", 1}},
		Unit: Bytes, Min: 14, Max: math.MaxInt32, Default: 1 << 30,
		Help: "Roll before a .log would exceed this size. A larger batch gets a segment to itself.",
	},
	SegmentMs: {
		Name: "segment.ms", Synonyms: []Synonym{{"log.roll.ms", 1}, {"log.segment.ms", 1}, {"log.roll.hours", hour}},
		Unit: Millis, Min: 1, Max: math.MaxInt64, Default: week,
		Help: "Roll once the active segment's first append is older than this.",
	},
	SegmentIndexBytes: {
		Name: "segment.index.bytes", Synonyms: []Synonym{{"log.index.size.max.bytes", 1}},
		Unit: Bytes, Min: index.TimeEntrySize, Max: math.MaxInt32, Default: 10 << 20,
		Help: "Roll before either index would exceed this size.",
	},
	IndexIntervalBytes: {
		Name: "index.interval.bytes", Synonyms: []Synonym{{"log.index.interval.bytes", 1}},
		Unit: Bytes, Max: math.MaxInt32, Default: 4096,
		Help: "Add an index entry after this much log. Less makes Get faster and indexes larger.",
	},
	MaxMessageBytes: {
		Name: "max.message.bytes", Synonyms: []Synonym{{"message.max.bytes", 1}},
		Unit: Bytes, Max: log.MaxBatchSize, Default: 16 << 20,
		Help: "The largest batch that an append may store. Lowering it leaves stored data readable.",
	},
	Compression: {
		Name: "compression.type",
		Choices: []Choice{
			{"uncompressed", int64(log.Uncompressed)}, {"producer", int64(log.Uncompressed)},
			{"gzip", int64(log.Gzip)}, {"snappy", int64(log.Snappy)}, {"lz4", int64(log.LZ4)}, {"zstd", int64(log.Zstd)},
		},
		Help: "The codec for new batches; producer means uncompressed. Every codec is always readable.",
	},
	TimestampType: {
		Name: "message.timestamp.type", Synonyms: []Synonym{{"log.message.timestamp.type", 1}},
		Choices: []Choice{{"CreateTime", 0}, {"LogAppendTime", LogAppendTime}},
		Help:    "Keep the caller's time, or stamp the partition's clock, but never a time behind a record in the log.",
	},
	TimestampBeforeMaxMs: {
		Name: "message.timestamp.before.max.ms", Synonyms: []Synonym{{"log.message.timestamp.before.max.ms", 1}},
		Unit: Millis, Max: math.MaxInt64, Default: math.MaxInt64,
		Help: "Under CreateTime, refuse a record dated more than this before the clock.",
	},
	TimestampAfterMaxMs: {
		Name: "message.timestamp.after.max.ms", Synonyms: []Synonym{{"log.message.timestamp.after.max.ms", 1}},
		Unit: Millis, Max: math.MaxInt64, Default: math.MaxInt64,
		Help: "Under CreateTime, refuse a record dated more than this after the clock.",
	},
	KeyIndex: {
		Name:    "key.index",
		Choices: []Choice{{"false", 0}, {"true", 1}},
		Help:    "Keep an index of keys and tokens on the disk, which makes Last and RecordsOf fast, and which AppendIf needs.",
	},
}

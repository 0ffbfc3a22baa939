package kafkatest

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// Storage is the broker's storage engine, UnifiedLog, with no broker around it, so
// that a test decides what time it is and when retention and compaction run. It has one log open at a time.
type Storage struct {
	// Now is Kafka's clock.
	Now time.Time

	pipe
}

// StartStorage starts the engine, which ends with the test.
func StartStorage(t testing.TB) *Storage {
	t.Helper()
	return &Storage{Now: Epoch, pipe: startPipe(t, "Storage.java")}
}

// Batch says how a producer sends records.
type Batch struct {
	// Codec is empty for none.
	Codec string `json:"codec"`
	// Epoch is the leader epoch.
	Epoch int `json:"epoch"`
	// Producer, above zero, is the id of an idempotent producer.
	Producer int64 `json:"producer"`
	Sequence int   `json:"sequence"`
}

type request struct {
	Op     string            `json:"op"`
	Now    int64             `json:"now"`
	Dir    string            `json:"dir"`
	Config map[string]string `json:"config"`
	Number int64             `json:"number"`
	Batch  struct {
		Batch
		Records []Entry `json:"records"`
	} `json:"batch"`
}

type response struct {
	Error    string
	Number   int64
	Segments []int64
	Records  []Entry
}

// Log is a partition that Kafka has open.
type Log struct {
	t       testing.TB
	storage *Storage
}

// Open opens dir, named as <topic>-<n>, as after a clean shutdown: Kafka trusts the
// indexes that it finds. Unlike a broker, it takes segments under 1 MiB.
func (s *Storage) Open(t testing.TB, dir string, settings map[string]string) Log {
	t.Helper()
	config := map[string]string{"file.delete.delay.ms": "0"}
	for name, value := range settings {
		if name == "segment.bytes" {
			name = "internal.segment.bytes"
		}
		config[name] = value
	}
	l := Log{t: t, storage: s}
	l.do(request{Op: "open", Dir: dir, Config: config})
	return l
}

func (l Log) try(r request) (answer response) {
	l.t.Helper()
	r.Now = l.storage.Now.UnixMilli()
	require.NoError(l.t, l.storage.requests.Encode(r))
	require.NoError(l.t, l.storage.responses.Decode(&answer))
	return answer
}

func (l Log) do(r request) response {
	l.t.Helper()
	answer := l.try(r)
	require.Empty(l.t, answer.Error, r.Op)
	return answer
}

// Append writes one batch as its leader. The error is Kafka's exception.
func (l Log) Append(b Batch, records ...partition.Record) error {
	l.t.Helper()
	r := request{Op: "append"}
	r.Batch.Batch, r.Batch.Codec = b, cmp.Or(b.Codec, "none")
	for _, record := range records {
		r.Batch.Records = append(r.Batch.Records, EntryOf(record))
	}
	if answer := l.try(r); answer.Error != "" {
		return errors.New(answer.Error)
	}
	return nil
}

// StartAt empties the log, and sets its next offset.
func (l Log) StartAt(offset int64) { l.do(request{Op: "startAt", Number: offset}) }

// Roll starts a new segment.
func (l Log) Roll() { l.do(request{Op: "roll"}) }

// Retain runs retention once.
func (l Log) Retain() { l.do(request{Op: "retain"}) }

// Compact makes one round of cleaning over the closed segments.
func (l Log) Compact() { l.do(request{Op: "compact"}) }

// Close closes the log cleanly.
func (l Log) Close() { l.do(request{Op: "close"}) }

// Segments returns the base offset of each segment.
func (l Log) Segments() []int64 { return l.do(request{Op: "end"}).Segments }

// EndOffset is the log end offset.
func (l Log) EndOffset() int64 { return l.do(request{Op: "end"}).Number }

// OffsetAt is Kafka's look-up of a time in milliseconds. It gives -1 if no record is that late.
func (l Log) OffsetAt(ms int64) int64 { return l.do(request{Op: "offsetAt", Number: ms}).Number }

// Records returns all that the segments hold.
func (l Log) Records() []partition.Record { return recordsOf(l.do(request{Op: "records"}).Records) }

package kafkatest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// Epoch is the base timestamp of generated records.
var Epoch = time.UnixMilli(1_700_000_000_000)

// Varied generates n records, with times out of order, and with nil, empty and
// binary keys, values and headers.
func Varied(random *rand.Rand, from time.Time, n int) []partition.Record {
	field := func() []byte {
		switch random.IntN(8) {
		case 0:
			return nil
		case 1:
			return []byte{}
		case 2:
			return []byte{0, 0xff, byte(random.Uint32())}
		}
		return fmt.Appendf(nil, "%0*d", random.IntN(140), random.IntN(1000))
	}
	records := make([]partition.Record, n)
	for i := range records {
		r := &records[i]
		r.Time, r.Key, r.Value = from.Add(time.Duration(random.IntN(3000))*time.Millisecond), field(), field()
		for range random.IntN(3) {
			r.Headers = append(r.Headers, partition.Header{Key: []string{"", "trace", "kunci-é🔑"}[random.IntN(3)], Value: field()})
		}
	}
	return records
}

// ReadAll returns the records of a local partition.
func ReadAll(t testing.TB, p *partition.Partition) (records []partition.Record) {
	t.Helper()
	for r, err := range p.Records(t.Context(), partition.Earliest) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// RequireSame compares records field by field, and tells nil from empty.
func RequireSame(t testing.TB, want, got []partition.Record) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		require.Equal(t, EntryOf(want[i]), EntryOf(got[i]), "record %d", i)
	}
	require.Equal(t, len(want), len(got), "the number of records") //nolint:testifylint // Len would print them all
}

// Entry is a record as JSON: the format of Storage.java, and a line of a fixture's expected.jsonl.
type Entry struct {
	Offset    int64         `json:"offset"`
	Timestamp int64         `json:"timestamp"`
	Key       []byte        `json:"key"`
	Value     []byte        `json:"value"`
	Headers   []entryHeader `json:"headers"`
}

type entryHeader struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// EntryOf converts a record. A zero Time becomes Kafka's "no timestamp".
func EntryOf(r partition.Record) Entry {
	e := Entry{Offset: r.Offset, Timestamp: max(r.Time.UnixMilli(), -1), Key: r.Key, Value: r.Value, Headers: []entryHeader{}}
	for _, h := range r.Headers {
		e.Headers = append(e.Headers, entryHeader(h))
	}
	return e
}

func recordsOf(entries []Entry) (records []partition.Record) {
	for _, e := range entries {
		r := partition.Record{Offset: e.Offset, Time: timeOf(e.Timestamp), Key: e.Key, Value: e.Value}
		for _, h := range e.Headers {
			r.Headers = append(r.Headers, partition.Header(h))
		}
		records = append(records, r)
	}
	return records
}

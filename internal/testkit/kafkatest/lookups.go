package kafkatest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

// ProbeTimes returns times in milliseconds at, between and beyond those of the records.
func ProbeTimes(records []partition.Record) []int64 {
	times := []int64{0, 1 << 50}
	for i := 0; i < len(records); i += 1 + len(records)/40 {
		ms := records[i].Time.UnixMilli()
		times = append(times, ms-1, ms, ms+1)
	}
	return times
}

// LocalOffsetAt is Partition.OffsetAt, but returns -1 as Kafka does if no record is that late.
func LocalOffsetAt(t *testing.T, p *partition.Partition, ms int64) int64 {
	t.Helper()
	offset, err := p.OffsetAt(t.Context(), time.UnixMilli(ms))
	require.NoError(t, err)
	if offset == p.EndOffset() {
		return -1
	}
	return offset
}

// RequireSameLookups checks that p and Kafka find the same offset for each of ProbeTimes.
func RequireSameLookups(t *testing.T, p *partition.Partition, kafka func(ms int64) int64) {
	t.Helper()
	for _, ms := range ProbeTimes(ReadAll(t, p)) {
		require.Equal(t, LocalOffsetAt(t, p, ms), kafka(ms), "the offset at time %d", ms)
	}
}

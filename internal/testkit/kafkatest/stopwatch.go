package kafkatest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Stopwatch times UnifiedLog from inside one JVM, which warms up as it is used.
type Stopwatch struct {
	t testing.TB
	pipe
}

// StartStopwatch starts the JVM, which ends with the test.
func StartStopwatch(t testing.TB) Stopwatch {
	t.Helper()
	return Stopwatch{t, startPipe(t, "Stopwatch.java")}
}

// Load is a log of equal, incompressible values. Each use of it opens and closes the log, untimed.
type Load struct {
	// Dir is named as <topic>-<n>.
	Dir          string `json:"dir"`
	SegmentBytes int    `json:"segmentBytes"`
	ValueBytes   int    `json:"valueBytes"`
	Batch        int    `json:"batch"`
	Records      int    `json:"records"`
}

type timing struct {
	Work, Sync time.Duration
	Records    int
}

// Append writes a new log as its leader, from a batch that is already encoded, and then syncs it.
func (s Stopwatch) Append(l Load) (appending, syncing time.Duration) {
	s.t.Helper()
	answer := s.do("append", l)
	return answer.Work, answer.Sync
}

// Replay reads what Append wrote, checking each CRC. If owned is set, it also copies each value.
func (s Stopwatch) Replay(l Load, owned bool) time.Duration {
	s.t.Helper()
	if owned {
		return s.do("copy", l).Work
	}
	return s.do("replay", l).Work
}

// Compact times one pass of the cleaner over the sealed segments of any log, which hold l.Records records.
func (s Stopwatch) Compact(l Load) time.Duration {
	s.t.Helper()
	return s.do("compact", l).Work
}

func (s Stopwatch) do(op string, l Load) (answer timing) {
	s.t.Helper()
	require.NoError(s.t, s.requests.Encode(struct {
		Op string `json:"op"`
		Load
	}{op, l}))
	require.NoError(s.t, s.responses.Decode(&answer))
	require.Equal(s.t, l.Records, answer.Records, op)
	return answer
}

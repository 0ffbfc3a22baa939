package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

func TestLastPrintsTheEndOfEachPartition(t *testing.T) {
	s := newShell(t)
	s.ok("topics create t --partitions 3")
	s.feed("a\nb\nc\n", "produce t --partition 0")
	s.feed("d\n", "produce t --partition 2")
	require.Equal(t, "b\nc\nd\n", s.ok("consume t --last 2"))
	require.Equal(t, "a\nb\nc\nd\n", s.ok("consume t --last 1000000000"))
	require.Equal(t, "b\n", s.ok("consume t --last 2 --max-messages 1"))
	require.Empty(t, s.ok("consume t --last 2 --partition 1"))
	require.Equal(t, "c", decode[map[string]any](t, s.ok("consume t --last 1 --partition 0 --json"))["value"])
	for _, bad := range []string{"0", "-1", "x", "1 --from-beginning", "1 --offset earliest", "1 --since 1h", "1 --group g"} {
		o := s.run("", "consume t --last "+bad)
		require.NotZero(t, o.status, bad)
		require.Contains(t, o.messages, "last", bad)
		require.Empty(t, o.out, bad)
	}
}

func TestLastCountsRecordsAcrossGaps(t *testing.T) {
	s := newShell(t)
	var data []byte
	for i, value := range []string{"a", "b", "c"} {
		encoding := log.Encoding{MaxSize: log.MaxBatchSize, Latest: partition.Latest}
		b, err := encoding.Encode(nil, []log.Record{{Value: []byte(value)}})
		require.NoError(t, err)
		b.SetBaseOffset(int64(1000 * i))
		data = append(data, b...)
	}
	require.NoError(t, os.MkdirAll(filepath.Join(s.dir, "t-0"), 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "t-0", "00000000000000000000.log"), data, 0o666))
	require.Equal(t, "b\nc\n", s.ok("consume t --last 2"))
}

func TestLastReadsOnlyTheColdSegmentsThatItNeeds(t *testing.T) {
	s, cold := newShell(t), t.TempDir()
	s.ok("topics create t --config segment.bytes=14 --config local.retention.bytes=0")
	for _, value := range []string{"a", "b", "c", "d"} {
		s.feed(value, "produce t")
	}
	s.ok("retain t --tier", cold)
	require.Equal(t, "d\n", s.ok("consume t --last 1"))
	s.fails("consume t --last 2") // without the store
	require.Equal(t, "b\nc\nd\n", s.ok("consume t --last 3 --tier", cold))
}

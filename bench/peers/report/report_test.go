package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// In this made-up output three logs that are not peers are faster than any peer, wlog has the best
// sample but not the best median, and tidwall has the best tail but not the best rate.
const output = `
BenchmarkAppend/value=512/batch=1/log=seglog-2   1 1000000 records/s 1 allocs/record
BenchmarkAppend/value=512/batch=1/log=seglog-2   1 1398000 records/s 1 allocs/record
BenchmarkAppend/value=512/batch=1/log=wlog-2     1 900000 records/s
BenchmarkAppend/value=512/batch=1/log=wlog-2     1 1000 records/s
BenchmarkAppend/value=512/batch=1/log=wlog-2     1 2000 records/s
BenchmarkAppend/value=512/batch=1/log=raft-wal-2 1 200000 records/s
BenchmarkAppend/value=512/batch=1/log=tidwall-2  1 100000 records/s
BenchmarkAppend/value=512/batch=1/log=file-2     1 800000 records/s
BenchmarkAppend/value=512/batch=1/log=seglog-pwrite-2 1 600000 records/s
BenchmarkAppend/value=512/batch=1/log=kafka-2    1 700000 records/s
BenchmarkLatency/value=512/batch=1/log=seglog-2   1 2000 p99.9-ns
BenchmarkLatency/value=512/batch=1/log=raft-wal-2 1 5110 p99.9-ns
BenchmarkLatency/value=512/batch=1/log=tidwall-2  1 1000 p99.9-ns
BenchmarkSynced/writers=1/log=seglog-2 1 5000 records/s
BenchmarkReopen/log=seglog 1 9000000 open-ns 100000000 read-ns
`

func TestTable(t *testing.T) {
	all, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	require.Equal(t, []string{
		"| single appends that survive a kill | 1.2M/s | raft-wal | 200k/s | 5.99 | 6, **missed** |",
		"| p99.9 of a single append | 2 µs | raft-wal | 5.11 µs | 2.55 | 1, met |",
		"| allocations for each single append, rolls included | 1.0000 | | | | under 0.01, **missed** |",
		"| single appends by system call | 600k/s | wlog | 2k/s | 300.00 | 1, met |",
		"| open after `kill -9` | 9.0 ms | reading the segment | 100.0 ms | 11.11 | 5, met |",
		"",
	}, strings.Split(table(all), "\n")[2:])
}

func TestChartNeedsEveryPanel(t *testing.T) {
	all, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	_, err = chart(all)
	require.ErrorContains(t, err, "synced-records/s of BenchmarkAppend/value=512/batch=1")
}

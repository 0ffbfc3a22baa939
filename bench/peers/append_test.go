package peers

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkAppend measures appends that survive a kill: records/s is the burst into the
// page cache, and synced-records/s counts the final sync as well.
func BenchmarkAppend(b *testing.B) {
	for _, w := range workloads() {
		each(b, w.String(), burstLogs, func(b *testing.B, log adapter) {
			m := bursts(b, func(dir string, m *appendMeter) { m.burst(b, log, w, dir) })
			m.report(b, b.N*w.records)
		})
		if w.valueBytes == valueBytes {
			b.Run(w.String()+"/log=kafka", func(b *testing.B) { kafkaAppend(b, w) })
		}
	}
}

type appendMeter struct{ appending, syncing meter }

func (m *appendMeter) burst(b *testing.B, log adapter, w workload, dir string) {
	out := create(b, log, w.config(dir))
	m.appending.run(b, w.appendTo(out))
	m.syncing.run(b, out.finish)
	require.NoError(b, out.Close())
}

func (m *appendMeter) report(b *testing.B, records int) {
	m.appending.report(b, records)
	m.reportSynced(b, records)
}

func (m *appendMeter) reportSynced(b *testing.B, records int) {
	reportRate(b, "synced-records/s", records, m.appending.elapsed+m.syncing.elapsed)
}

// BenchmarkLatency times each of the single appends of BenchmarkAppend.
func BenchmarkLatency(b *testing.B) {
	w := singles()
	each(b, w.String(), unsyncedLogs, func(b *testing.B, log adapter) {
		times := make([]time.Duration, w.records)
		reportPercentiles(b, bursts(b, func(dir string, all *[]time.Duration) {
			out := create(b, log, w.config(dir))
			timeEach(b, times, out.appender(values(1, w.valueBytes)))
			require.NoError(b, out.Close())
			*all = append(*all, times...)
		}))
	})
}

// BenchmarkSynced measures single appends that survive power loss. It runs for a time
// and not for a size, so only a log that is fast enough reaches a roll.
func BenchmarkSynced(b *testing.B) {
	for _, writers := range []int{1, 64} {
		each(b, fmt.Sprintf("writers=%d", writers), syncedLogs, func(b *testing.B, log adapter) {
			c := workload{valueBytes, 1, b.N}.config(b.TempDir())
			c.Synced = true
			touchMemory(b)
			out := create(b, log, c)
			appendAtOnce(b, writers, out)
			require.NoError(b, errors.Join(out.finish(), out.Close()))
			replayAll(b, log, c, false, new(meter))
		})
	}
}

// appendAtOnce shares b.N single appends among the logs, with that many writers on each.
func appendAtOnce(b *testing.B, writers int, logs ...writer) {
	shareAppends(b, writers*len(logs), func(writer int) func(int) error {
		appendOne := logs[writer%len(logs)].appender(values(1, valueBytes))
		return func(int) error { return appendOne() }
	})
}

// shareAppends has goroutines share b.N appends, and reports their rate. newWriter returns the
// function of one goroutine, which gets the number of each append, from 1.
func shareAppends(b *testing.B, writers int, newWriter func(writer int) func(n int) error) {
	var taken atomic.Int64
	var jobs []func() error
	for writer := range writers {
		appendOne := newWriter(writer)
		jobs = append(jobs, func() error {
			for n := int(taken.Add(1)); n <= b.N; n = int(taken.Add(1)) {
				if err := appendOne(n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var m meter
	b.ResetTimer()
	m.run(b, func() error { return together(jobs) })
	b.StopTimer()
	m.report(b, b.N)
}

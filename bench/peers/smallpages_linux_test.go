package peers

import (
	"flag"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var smallPages = flag.Bool("small-pages", false, "TMPDIR is on a file system without large folios, as the script run makes one")

// BenchmarkSmallPages is BenchmarkAppend at its least favourable for mapped writes: each 4 KiB takes
// a page fault, as on ext4 before Linux 6.16.
func BenchmarkSmallPages(b *testing.B) {
	if !*smallPages {
		return
	}
	for _, w := range workloads()[:2] {
		each(b, w.String(), []adapter{seglog, seglogPwrite, prometheus}, func(b *testing.B, log adapter) {
			before := pageFaults(b)
			m := bursts(b, func(dir string, m *appendMeter) { m.burst(b, log, w, dir) })
			m.report(b, b.N*w.records)
			if log.name == seglog.name {
				pages := b.N * w.records * w.valueBytes / (4 << 10)
				require.GreaterOrEqual(b, pageFaults(b)-before, pages, "this file system takes larger page faults")
			}
		})
	}
}

func pageFaults(b *testing.B) int {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return int(usage.Minflt + usage.Majflt)
}

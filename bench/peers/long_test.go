package peers

import (
	"flag"
	"testing"
)

var longGiB = flag.Int("long", 0, "run BenchmarkLong with this many `GiB` of values, which should be well past the kernel's limit on dirty pages")

// BenchmarkLong appends single records for so long that the kernel must write them back
// to the disk during the run.
func BenchmarkLong(b *testing.B) {
	if *longGiB == 0 {
		b.Skip("give a size with -long")
	}
	w := workload{valueBytes, 1, scaled(*longGiB * (1 << 30 / valueBytes))}
	each(b, w.String(), longLogs, func(b *testing.B, log adapter) {
		var m appendMeter
		for b.Loop() {
			inEmptyDir(b, func(dir string) { m.burst(b, log, w, dir) })
		}
		m.report(b, b.N*w.records)
	})
}

//go:build unix

package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/seglog/seglog/partition"
)

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkScaleIdleTopics reports the share of a core that a Dir takes, with all its topics open
// and nothing to do, from its second second on.
func BenchmarkScaleIdleTopics(b *testing.B) {
	atTwoSizes(b, "topics", 1000, func(b *testing.B, count int) {
		for b.Loop() {
			path := b.TempDir()
			for i, opts := range []partition.Options{{}, {ReadOnly: true}} {
				d := openDir(b, path, opts)
				for n := range count {
					createTopic(b, d, fmt.Sprint("topic", n), 1)
				}
				const period = 5 * time.Second
				time.Sleep(time.Second)
				before := processorTime(b)
				time.Sleep(period)
				b.ReportMetric((processorTime(b)-before).Seconds()/period.Seconds(), []string{"cores-writer", "cores-read-only"}[i])
				check(b, d.Close())
			}
		}
	})
}

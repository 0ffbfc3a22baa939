package peers

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkPartitions shares single appends among several partitions, each with one writer.
func BenchmarkPartitions(b *testing.B) {
	for _, mode := range []struct {
		name string
		run  func(b *testing.B, count int)
	}{{"interval", partitionBursts}, {"always", partitionsSynced}} {
		for _, count := range []int{1, 2, 4, 8, 16} {
			b.Run(fmt.Sprintf("sync=%s/partitions=%d/log=seglog", mode.name, count), func(b *testing.B) { mode.run(b, count) })
		}
	}
}

// partitionBursts divides the records of BenchmarkAppend among the partitions. They fill four
// segments, so with four partitions or more, no partition rolls.
func partitionBursts(b *testing.B, count int) {
	w := singles()
	w.records /= count
	m := bursts(b, func(dir string, m *appendMeter) {
		withPartitions(b, count, w.config(dir), func(logs []writer) {
			var appends, syncs []func() error
			for _, log := range logs {
				appends, syncs = append(appends, w.appendTo(log)), append(syncs, log.finish)
			}
			m.appending.run(b, func() error { return together(appends) })
			m.syncing.run(b, func() error { return together(syncs) })
		})
	})
	m.report(b, b.N*w.records*count)
}

func partitionsSynced(b *testing.B, count int) {
	c := singles().config(b.TempDir())
	c.Synced = true
	withPartitions(b, count, c, func(logs []writer) { appendAtOnce(b, 1, logs...) })
}

func withPartitions(b *testing.B, count int, c config, use func([]writer)) {
	root, logs := c.Dir, make([]writer, count)
	for i := range logs {
		c.Dir = filepath.Join(root, fmt.Sprint(i))
		require.NoError(b, os.Mkdir(c.Dir, 0o700))
		logs[i] = create(b, seglog, c)
	}
	use(logs)
	for _, log := range logs {
		require.NoError(b, log.Close())
	}
}

//go:build unix

package peers

import (
	"io/fs"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkDisk reports the blocks that a closed log takes, indexes and all, for each
// record. raft-wal's figure includes the unused end of its preallocated last segment.
func BenchmarkDisk(b *testing.B) {
	for _, w := range workloads() {
		each(b, w.String(), sizedLogs, func(b *testing.B, log adapter) {
			var blocks int64
			require.NoError(b, filepath.Walk(stored(b, log, w).Dir, func(_ string, info fs.FileInfo, err error) error {
				if err == nil {
					blocks += info.Sys().(*syscall.Stat_t).Blocks
				}
				return err
			}))
			report(b, "disk-bytes/record", float64(blocks*512)/float64(w.records))
		})
	}
}

package peers

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkDisk reports the bytes of a closed log, indexes and all, for each record. Zeros
// that end a file do not count: preallocated space does not grow with the records.
func BenchmarkDisk(b *testing.B) {
	for _, w := range workloads() {
		each(b, w.String(), sizedLogs, func(b *testing.B, log adapter) {
			dir, used := stored(b, log, w).Dir, 0
			for b.Loop() {
				used += usedBytes(b, dir)
			}
			report(b, "disk-bytes/record", float64(used)/float64(b.N*w.records))
		})
	}
}

func usedBytes(b *testing.B, dir string) (used int) {
	require.NoError(b, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		used += len(bytes.TrimRight(data, "\x00"))
		return err
	}))
	return used
}

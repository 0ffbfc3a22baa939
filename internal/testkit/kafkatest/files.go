package kafkatest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Glob returns the paths under dir that match pattern.
func Glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	return paths
}

func edit(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(data), 0o600))
}

// FlipBit inverts the lowest bit of a file's byte at position at.
func FlipBit(t *testing.T, path string, at int) {
	t.Helper()
	edit(t, path, func(data []byte) []byte { data[at] ^= 1; return data })
}

// CopyLive copies a directory as cp would, and tries again if a file is deleted during the copy.
func CopyLive(t *testing.T, from string) (dir string) {
	t.Helper()
	Await(t, "a whole copy", func() error {
		dir = filepath.Join(t.TempDir(), filepath.Base(from))
		return os.CopyFS(dir, os.DirFS(from))
	})
	return dir
}

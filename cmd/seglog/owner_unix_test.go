//go:build unix

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRootLeavesOnlyFilesOfTheDirectorysOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	const service = 4321
	s, backups, restored := newShell(t), t.TempDir(), newShell(t)
	store := filepath.Join(t.TempDir(), "cold") // which the command creates in a directory of root's
	for _, dir := range []string{s.dir, backups, restored.dir} {
		require.NoError(t, os.MkdirAll(dir, 0o777))
		require.NoError(t, os.Chown(dir, service, service))
	}
	run := func(s *shell, line string, more ...string) {
		t.Helper()
		s.feed("a\nb\nc\nd\n", line, append(more, "--tier", store)...)
		for _, root := range []string{s.dir, backups, store} {
			require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
				require.NoError(t, err)
				stat := info.Sys().(*syscall.Stat_t)
				require.Equal(t, [2]uint32{service, service}, [2]uint32{stat.Uid, stat.Gid}, "%s after %s", path, line)
				return nil
			}))
		}
	}
	for _, line := range []string{
		"topics create orders --config segment.bytes=14,local.retention.bytes=70,retention.ms=-1", "produce orders", "consume orders --group first",
		"topics alter orders --partitions 2", "produce orders --partition 1", "groups reset second --topic orders --to-latest",
		"configs alter orders --add-config segment.ms=1h", "retain", "produce orders --partition 0", "groups delete first", "consume orders", "verify",
	} {
		run(s, line)
	}
	run(s, "backup", filepath.Join(backups, "all"))
	run(s, "backup orders-0", filepath.Join(backups, "one"))
	run(restored, "restore orders")

	require.NoError(t, os.Truncate(filepath.Join(s.dir, "orders-0", "00000000000000000007.log"), 30))
	s.remove("orders.topic", "orders-1", "*.lock", "orders-0/seglog.lock", "orders-0/*index")
	run(s, "repair orders --cold")
	run(s, "topics delete orders")
}

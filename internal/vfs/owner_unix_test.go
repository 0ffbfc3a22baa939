//go:build unix

package vfs

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRootCreatesFilesForTheOwnerOfTheDirectory(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	const service = 4321
	owner := func(p Path) [2]uint32 {
		info, err := os.Stat(p.String())
		require.NoError(t, err)
		stat := info.Sys().(*syscall.Stat_t)
		return [2]uint32{stat.Uid, stat.Gid}
	}
	dir, roots := At(t.TempDir()), At(t.TempDir()).Join("secret")
	require.NoError(t, os.Chown(dir.String(), service, service))
	nested := dir.Join("a").Join("b")
	require.NoError(t, nested.MakeDir())
	require.NoError(t, nested.Join("file").ReplaceFile(strings.NewReader("text")))
	lock, err := dir.Join("lock").Lock()
	require.NoError(t, errors.Join(err, lock.Close()))
	for _, p := range []Path{dir.Join("a"), nested, nested.Join("file"), dir.Join("lock")} {
		require.Equal(t, [2]uint32{service, service}, owner(p), p)
	}

	require.NoError(t, errors.Join(roots.WriteFile(strings.NewReader("")), os.Symlink(roots.String(), dir.Join("link").String())))
	_, err = dir.Join("link").Open(os.O_RDWR | os.O_CREATE)
	require.Error(t, err)
	require.Zero(t, owner(roots)[0], "the target of a symbolic link")
}

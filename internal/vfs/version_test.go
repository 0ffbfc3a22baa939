package vfs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDirVersion(t *testing.T) {
	dir := At(t.TempDir())
	require.NoError(t, dir.SetModTime(time.Now().Add(time.Hour)))
	require.False(t, dir.DirVersion().Same(dir.DirVersion()), "a change could still get this time")

	require.NoError(t, dir.SetModTime(time.Now().Add(-time.Hour)))
	old := dir.DirVersion()
	require.True(t, dir.DirVersion().Same(old))
	require.NoError(t, dir.Join("new").Mkdir())
	require.False(t, dir.DirVersion().Same(old))
	require.False(t, dir.Join("missing").DirVersion().Same(Version{}))
}

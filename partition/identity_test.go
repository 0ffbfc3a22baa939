package partition_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIDChangesWhenOffsetsMayMeanOtherRecords(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	p, watcher := open(t, dir, Options{}), open(t, dir, Options{ReadOnly: true})
	id := p.ID()
	fill(t, p, 1)
	require.NoError(t, p.DeleteBefore(12))
	p = reopen(t, p, dir, Options{})
	require.Equal(t, id, p.ID())
	require.Equal(t, id, watcher.ID())

	copied := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, p.Backup(t.Context(), copied))
	require.NotEqual(t, id, open(t, copied, Options{}).ID())

	require.NoError(t, p.TruncateFrom(20))
	require.NotEqual(t, id, p.ID())
	id = p.ID()
	require.Equal(t, id, watcher.ID())
	require.Equal(t, id, reopen(t, p, dir, Options{}).ID())
}

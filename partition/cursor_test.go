package partition_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/partition"
)

func TestCursors(t *testing.T) {
	dir := filled(t, t.TempDir(), 25)
	p := open(t, dir, Options{})
	for name, offset := range map[string]int64{"billing": 20, "Billing": 2, "../a b/é": 25} {
		require.NoError(t, p.CommitCursor(name, offset))
	}
	for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("x", 256)} {
		require.ErrorContains(t, p.CommitCursor(name, 0), "1 to 255 bytes")
	}
	require.ErrorIs(t, p.CommitCursor("billing", 26), partition.ErrOutOfRange)
	require.ErrorIs(t, p.CommitCursor("billing", -1), partition.ErrOutOfRange)
	require.ErrorIs(t, p.DeleteCursor("absent"), partition.ErrNotFound)

	r, err := p.NewReader(20, partition.ReaderOptions{MaxRecords: 1})
	require.NoError(t, err)
	_, err = r.Read(t.Context())
	require.NoError(t, err)
	require.NoError(t, r.Commit("billing"))
	require.NoError(t, p.DeleteBefore(5))
	require.NoError(t, p.TruncateFrom(23))
	fill(t, p, 1)

	cursors, err := reopen(t, p, dir, Options{}).Cursors()
	require.NoError(t, err)
	require.Equal(t, []partition.Cursor{
		{Name: "../a b/é", Offset: 23, Lag: 1}, {Name: "Billing", Offset: 2, Lag: 19}, {Name: "billing", Offset: 21, Lag: 3},
	}, cursors)
}

func TestAReaderCommitsPartOfWhatItRead(t *testing.T) {
	p, err := partition.Open(t.TempDir(), partition.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, p.Close()) }()
	_, err = p.Append(make([]partition.Record, 5)...)
	require.NoError(t, err)
	r, err := p.NewReader(0, partition.ReaderOptions{MaxRecords: 3})
	require.NoError(t, err)
	_, err = r.Read(t.Context())
	require.NoError(t, err)

	require.NoError(t, r.CommitAt("c", 1))
	require.ErrorIs(t, r.CommitAt("c", 4), fs.ErrInvalid)
	require.ErrorIs(t, r.CommitAt("c", -1), partition.ErrOutOfRange)
	require.NoError(t, p.TruncateFrom(2))
	require.ErrorIs(t, r.CommitAt("c", 2), partition.ErrTruncated)
	offset, err := p.Cursor("c")
	require.NoError(t, err)
	require.Equal(t, [2]int64{1, 3}, [2]int64{offset, r.Offset()})
}

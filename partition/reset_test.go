package partition_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestResetIsATruncationOfEveryRecord(t *testing.T) {
	for _, offset := range []int64{0, 10, 15, 20, 25, 1 << 50} {
		t.Run(fmt.Sprint(offset), func(t *testing.T) {
			dir := filled(t, sim.New().Use(t).Path("log"), 25)
			p, watcher := open(t, dir, Options{}), open(t, dir, Options{ReadOnly: true})
			require.NoError(t, p.CommitCursor("reader", 18))
			var readers []*partition.Reader
			for _, source := range []*partition.Partition{p, watcher} {
				reader, err := source.NewReader(5, partition.ReaderOptions{})
				require.NoError(t, err)
				_, err = reader.Read(t.Context())
				require.NoError(t, err)
				readers = append(readers, reader)
			}
			id := p.ID()

			require.NoError(t, p.ResetTo(offset))
			require.NotEqual(t, id, p.ID())
			require.Equal(t, p.ID(), watcher.ID())
			for _, reader := range readers {
				_, err := reader.Read(t.Context())
				require.ErrorIs(t, err, partition.ErrTruncated)
			}
			cursor, err := p.Cursor("reader")
			require.NoError(t, err)
			require.Equal(t, min(18, offset), cursor)
			require.Equal(t, []string{fmt.Sprintf("%020d.log", offset)}, names(t, dir, ".log"))

			id = p.ID()
			require.NoError(t, p.ResetTo(offset))
			require.Equal(t, id, p.ID(), "the log was already empty there")
			fill(t, p, 3)
			requireFilled(t, watcher, offset, offset+3)
			requireFilled(t, reopen(t, p, dir, Options{}), offset, offset+3)
		})
	}
}

func TestResetRefusesWhatItCannotDo(t *testing.T) {
	l := mostlyCold(t)
	for _, offset := range []int64{-1, partition.Earliest, partition.Latest} {
		require.ErrorIs(t, l.ResetTo(offset), partition.ErrOutOfRange)
	}
	require.ErrorIs(t, open(t, l.dir, Options{ReadOnly: true}).ResetTo(0), partition.ErrReadOnly)
	l.reopen(t, Options{})
	require.ErrorIs(t, l.ResetTo(0), partition.ErrUnavailable, "the store could not be told")
	l.reopen(t, l.opts)
	requireFilled(t, l.Partition, 0, 100)
}

func TestResetEmptiesTheStore(t *testing.T) {
	for _, offset := range []int64{0, 35, 500} {
		l := mostlyCold(t)
		require.NoError(t, l.ResetTo(offset))
		requireFilled(t, l.restore(t, "log-0"), offset, offset)
		runRetention(t, l.Partition)
		require.Empty(t, l.store.segments(t))
		fill(t, l.Partition, 45)
		runRetention(t, l.Partition)
		l.reopen(t, l.opts)
		requireFilled(t, l.Partition, offset, offset+45)
		requireFilled(t, l.restore(t, "log-0"), offset, offset+40)
	}
}

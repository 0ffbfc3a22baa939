package partition_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestBackupLinksAndStandsAlone(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		dir, copied := filled(t, t.TempDir(), 25), t.TempDir()
		p := open(t, dir, Options{})
		source := p
		if readOnly {
			source = open(t, dir, Options{ReadOnly: true})
		}
		require.NoError(t, source.Backup(t.Context(), copied))
		require.ErrorIs(t, source.Backup(t.Context(), copied), fs.ErrExist)
		for base, linked := range map[int64]bool{10: true, 20: false} {
			a, errA := os.Stat(file(dir, base, ".log"))
			b, errB := os.Stat(file(copied, base, ".log"))
			require.Equal(t, linked, errA == nil && errB == nil && os.SameFile(a, b))
		}
		identity := func(dir string) []byte { return contents(t, filepath.Join(dir, "seglog.checkpoint"))[20:36] }
		require.NotEqual(t, identity(dir), identity(copied))

		require.NoError(t, p.TruncateFrom(15))
		require.NoError(t, p.AppendAt(15, Record{Value: []byte("another history")}))
		require.NoError(t, p.Close())
		_, err := partition.Verify(t.Context(), copied, partition.VerifyOptions{})
		require.NoError(t, err)
		requireFilled(t, open(t, copied, Options{}), 0, 25)
	}
}

func TestBackupWhileTheLogChanges(t *testing.T) {
	backUp := func(t *testing.T, change func(*partition.Partition) error) (string, error) {
		from, to := sim.New().Use(t), sim.New().Use(t) // with no links between them
		p := open(t, filled(t, from.Path("log"), 35), Options{})
		to.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync && op.Path == "copy/00000000000000000000.log" {
				assert.NoError(t, change(p))
			}
			return nil
		})
		return to.Path("copy"), p.Backup(t.Context(), to.Path("copy"))
	}

	dir, err := backUp(t, func(p *partition.Partition) error { fill(t, p, 10); return p.DeleteBefore(20) })
	require.NoError(t, err)
	requireFilled(t, open(t, dir, Options{}), 20, 35)

	dir, err = backUp(t, func(p *partition.Partition) error { return p.TruncateFrom(25) })
	require.ErrorIs(t, err, partition.ErrTruncated)
	require.Empty(t, names(t, dir, ""))
}

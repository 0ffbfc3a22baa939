package log

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
)

// The workloads of the crash tests have segments too small for a second run of zeros, or for an
// append that gets none.
func TestZerosAheadNeverReplaceOrRefuseAnAppend(t *testing.T) {
	const limit = 5*minStep + 100
	for name, c := range map[string]struct {
		mode            Mode
		capacity, ahead int64
	}{
		"unmapped":              {Unmapped, -1, minStep},
		"unmapped, a full disk": {Unmapped, 3*minStep + 8<<10, minStep},
		"synced":                {Synced, -1, maxZeroedStep},
	} {
		t.Run(name, func(t *testing.T) {
			disk, random := sim.New().Use(t), rand.New(rand.NewPCG(1, 1))
			disk.SetCapacity(c.capacity)
			w, err := Create(disk.Path("log"), c.mode, 0)
			require.NoError(t, errors.Join(err, vfs.At(disk.Path()).SyncDir()))
			defer func() { _ = w.Close() }() // the disk may have crashed
			contents := func(disk *sim.Disk) []byte {
				data, err := vfs.At(disk.Path("log")).ReadFile()
				require.NoError(t, err)
				return data
			}
			var want []byte
			var synced, withZeros int
			for i := 1; ; i++ {
				size := 1 + random.IntN(smallAppend)
				if i == 100 {
					size += smallAppend
				}
				data := bytes.Repeat([]byte{byte(i) | 1}, min(size, limit-len(want)))
				if len(data) == 0 {
					break
				} else if err := w.Append(data, limit); err != nil {
					require.ErrorIs(t, err, syscall.ENOSPC)
					require.NotErrorIs(t, err, ErrUnknownOutcome)
					require.Greater(t, int64(len(want)+len(data)), c.capacity-8<<10, "the append had room")
					break
				}
				want = append(want, data...)
				got := contents(disk)
				require.True(t, bytes.Equal(want, bytes.TrimRight(got, "\x00")), "after append %d", i)
				require.EqualValues(t, len(got), max(w.Reserved(), int64(len(want))), "the budget counts on it")
				require.LessOrEqual(t, int64(len(got)), min(int64(len(want))+c.ahead, limit))
				if len(got) > len(want) {
					withZeros++
				}
				if i%20 == 0 {
					require.True(t, bytes.HasPrefix(contents(disk.Crash(random).Use(t)), want[:synced]), "after append %d", i)
					require.NoError(t, w.Sync())
					synced = len(want)
				}
			}
			require.Greater(t, withZeros, 100)
			require.NoError(t, errors.Join(w.Trim(), w.Sync()))
			require.True(t, bytes.Equal(want, contents(disk.Crash(random).Use(t))))
		})
	}
}

func TestARefusedMappingIsNotTriedAtEachAppend(t *testing.T) {
	for _, mode := range []Mode{Plain, Synced, Mapped, Unmapped} {
		disk, tries := sim.NewIn(sim.Windows).Use(t), 0
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Map {
				tries++
			}
			return nil
		})
		w, err := Create(disk.Path("log"), mode, 0)
		require.NoError(t, err)
		for range 10 {
			require.NoError(t, w.Append(make([]byte, minStep+1), 1<<30))
		}
		require.NoError(t, w.Close())
		require.LessOrEqual(t, tries, 2, "mode %d", mode)
	}
}

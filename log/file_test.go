package log

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
)

func TestMappedWriterFallsBackToPwrite(t *testing.T) {
	for refused, cause := range map[sim.Kind]error{sim.Reserve: errors.ErrUnsupported, sim.Map: syscall.ENOMEM} {
		disk := sim.New().Use(t)
		disk.SetHook(func(op sim.Op) error {
			require.NotEqual(t, sim.MapWrite, op.Kind)
			return map[sim.Kind]error{refused: cause}[op.Kind]
		})
		w, err := Create(disk.Path("log"), Mapped, 0)
		require.NoError(t, err)
		b := encode(t, Uncompressed, Record{Value: make([]byte, 50<<10)})
		for range 4 {
			require.NoError(t, w.Append(b, 1<<20))
		}
		got, _, err := w.Read(make([]byte, 1<<20), Position{}, 4*b.Size())
		require.NoError(t, errors.Join(err, w.Close()))
		require.Equal(t, bytes.Repeat(b, 4), got)
	}
}

// FuzzFile checks that reading and skipping always advance, and only to complete batches.
func FuzzFile(f *testing.F) {
	batches := seeds(f)
	for i, b := range batches {
		b.SetBaseOffset(int64(2 * i))
	}
	f.Add([]byte(slices.Concat(batches...)))
	f.Add([]byte(slices.Concat(batches[0][:70], batches[1], make([]byte, 70), batches[3])))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := sim.New().Use(t).Path("log")
		require.NoError(t, vfs.At(path).WriteFile(bytes.NewReader(data)))
		file, err := Open(path)
		require.NoError(t, err)
		defer file.Close()
		for at, end := (Position{}), (Position{int64(len(data)), 1 << 40}); at.Byte < end.Byte; {
			var next Position
			if read, _, err := file.Read(nil, at, end.Byte); err == nil {
				b, _ := First(read)
				require.Equal(t, b.crc(), b.checksum())
				next = Position{at.Byte + b.Size(), b.NextOffset()}
			} else {
				require.ErrorIs(t, err, ErrCorrupt)
				next, err = file.Skip(at, end)
				require.NoError(t, err)
			}
			require.True(t, at.Byte < next.Byte && next.Byte <= end.Byte)
			at = next
		}
	})
}

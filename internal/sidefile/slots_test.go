package sidefile

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
)

const kind Kind = "TEST"

func TestOneSlotCanBeCorruptedAnywhere(t *testing.T) {
	disk := sim.New().Use(t)
	path := disk.Path("slots")
	require.NoError(t, kind.CreateSlots(vfs.At(path), []byte("value")))
	for at := range int64(SlotsSize) {
		disk.Rot(path, at, 1<<(at%8))
		state, err := kind.ReadSlots(vfs.At(path))
		require.NoError(t, err)
		require.Equal(t, "value", string(state.Payload))
		disk.Rot(path, at, 1<<(at%8))
	}
	disk.Rot(path, 0, 1)
	disk.Rot(path, slotSize+22, 1)
	_, err := kind.ReadSlots(vfs.At(path))
	require.ErrorIs(t, err, log.ErrCorrupt)
}

// TestCrashAfterCrash stores a value, and after each crash within that, the next.
func TestCrashAfterCrash(t *testing.T) {
	chance := rand.New(rand.NewPCG(1, 2))
	var store func(disk *sim.Disk, value byte)
	store = func(disk *sim.Disk, value byte) {
		defer disk.Mount()()
		old, err := kind.ReadSlots(vfs.At(disk.Path("slots")))
		require.NoError(t, err)
		if value > 3 {
			return
		}
		next := bytes.Repeat([]byte{value}, 700)
		check := func(allowed ...[]byte) {
			for _, image := range []*sim.Disk{disk.Crash(chance), disk.Crash(chance)} {
				unmount := image.Mount()
				state, err := kind.ReadSlots(vfs.At(image.Path("slots")))
				unmount()
				require.NoError(t, err)
				require.Contains(t, allowed, state.Payload)
				store(image, value+1)
			}
		}
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Sync {
				check(old.Payload, next)
			}
			return nil
		})
		slots, err := kind.OpenSlots(vfs.At(disk.Path("slots")))
		require.NoError(t, err)
		require.NoError(t, errors.Join(slots.Store(next), slots.Close()))
		check(next)
	}
	for range 20 {
		disk := sim.New().Use(t)
		require.NoError(t, errors.Join(kind.CreateSlots(vfs.At(disk.Path("slots")), []byte{0}), vfs.At(disk.Path()).SyncDir()))
		store(disk.Kill(), 1)
	}
}

func FuzzUnwrap(f *testing.F) {
	f.Add(kind.Wrap(nil, []byte("payload")))
	f.Add([]byte("TEST\x00\x00\x00\x01\xff\xff\xff\xff12345678"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if payload, err := kind.Unwrap("path", data); err == nil {
			require.True(t, bytes.HasPrefix(data[headerSize:], payload))
		} else if !errors.Is(err, errors.ErrUnsupported) {
			require.ErrorIs(t, err, log.ErrCorrupt)
		}
	})
}

package segment

import (
	"io/fs"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
)

func TestSealedSegmentSurvivesAPowerCut(t *testing.T) {
	for name, mode := range modes {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.Mode = mode
			s := d.active(base, next)
			s.Touch(5000, true)
			require.False(t, s.Finished())
			require.NoError(t, s.Finish())
			require.True(t, s.Finished())
			requireOffsets(t, s, span(base, next))
			require.NotContains(t, d.kinds(), Seal, "only Save writes the first seal")
			require.NoError(t, s.Save())
			d.sync()

			d = d.afterPowerCut()
			d.forbidWrites()
			reopened := d.must(d.Sealed(base))
			bytesRead := d.disk.Usage().BytesRead
			require.Len(t, d.read(Seal), int(bytesRead), "Sealed reads only the seal")
			require.Equal(t, s.Info(), reopened.Info())
			requireOffsets(t, reopened, span(base, next))
			require.Equal(t, batches(t, base, next), d.read(Log))
		})
	}
}

func TestSealedRejectsAnUnusableSeal(t *testing.T) {
	for name, c := range map[string]struct {
		change func(d testDir)
		want   error
	}{
		"missing":           {func(d testDir) { require.NoError(d.t, vfs.At(d.File(base, Seal)).Remove()) }, fs.ErrNotExist},
		"damaged":           {func(d testDir) { d.flip(Seal, 40) }, log.ErrCorrupt},
		"truncated":         {func(d testDir) { d.write(Seal, d.read(Seal)[:40]) }, log.ErrCorrupt},
		"another partition": {func(d testDir) { d.ID[0]++ }, log.ErrCorrupt},
		"another segment": {func(d testDir) {
			d.sealed(0, 2)
			require.NoError(d.t, vfs.At(d.File(0, Seal)).Rename(vfs.At(d.File(base, Seal))))
		}, log.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			d.sealed(base, next)
			c.change(d)
			_, err := d.Sealed(base)
			require.ErrorIs(t, err, c.want)
		})
	}
}

func TestFailedSaveCanBeRetried(t *testing.T) {
	for _, kind := range []sim.Kind{sim.Create, sim.Write, sim.Sync} {
		t.Run(string(kind), func(t *testing.T) {
			d := newDir(t)
			s := d.active(base, next)
			require.NoError(t, s.Finish())
			d.failOn(kind, syscall.EIO)
			require.ErrorIs(t, s.Save(), syscall.EIO)
			require.NotContains(t, d.kinds(), Seal)
			requireOffsets(t, s, span(base, next))

			d.disk.SetHook(nil)
			require.NoError(t, s.Save())
			found, err := d.must(d.Sealed(base)).Verify(t.Context())
			require.NoError(t, err)
			require.Equal(t, Findings{Batches: batchCount, Records: next - base}, found)
		})
	}
}

func TestFirstReadRebuildsAnUnusableIndex(t *testing.T) {
	for name, change := range map[string]func(d testDir, kind FileKind){
		"missing":   func(d testDir, kind FileKind) { require.NoError(d.t, vfs.At(d.File(base, kind)).Remove()) },
		"damaged":   func(d testDir, kind FileKind) { d.flip(kind, 3) },
		"truncated": func(d testDir, kind FileKind) { d.write(kind, d.read(kind)[:12]) },
	} {
		for _, kind := range []FileKind{OffsetIndex, TimeIndex} {
			t.Run(name+" "+string(kind), func(t *testing.T) {
				d := newDir(t)
				s := d.sealed(base, next)
				index, seal := d.read(kind), d.read(Seal)
				change(d, kind)

				readOnly := dirOn(t, d.disk.Kill())
				readOnly.ReadOnly = true
				readOnly.forbidWrites()
				inMemory := readOnly.must(readOnly.Sealed(base))
				requireOffsets(t, inMemory, span(base, next))
				found, err := inMemory.Verify(t.Context())
				require.NoError(t, err)
				require.ErrorContains(t, found.Stale, string(kind))

				requireOffsets(t, s, span(base, next))
				require.Equal(t, index, d.read(kind))
				require.Equal(t, seal, d.read(Seal))
			})
		}
	}
}

func TestRebuildRestoresTheSealAndTheIndexes(t *testing.T) {
	for name, padding := range map[string]int{"trimmed": 0, "with Kafka's preallocated zeros": 4096} {
		t.Run(name, func(t *testing.T) {
			original, d := newDir(t), newDir(t)
			want := original.sealed(base, next).Info()
			d.write(Log, slices.Concat(original.read(Log), make([]byte, padding)))
			s := d.must(d.Rebuild(base, next, 0, want.WrittenAt))
			require.NoError(t, s.Damage())
			require.Equal(t, want, s.Info())
			require.NoError(t, s.Settle())
			require.NoError(t, s.Save())
			d.sync()
			d = d.afterPowerCut()
			for _, kind := range original.kinds() {
				require.Equal(t, original.read(kind), d.read(kind), kind)
			}
		})
	}
}

func TestDamagedSegmentIsNotSealed(t *testing.T) {
	d := newDir(t)
	d.write(Log, batches(t, base, next))
	d.flip(Log, position(4).Byte+fields["value"])
	s := d.must(d.Rebuild(base, next, 0, 0))
	require.ErrorIs(t, s.Damage(), log.ErrCorrupt)
	require.NoError(t, s.Save())
	require.Equal(t, []FileKind{Log}, d.kinds())

	from, err := s.Search(timeOf(next))
	require.NoError(t, err)
	require.LessOrEqual(t, from, position(4).Offset, "the damaged batch could have had any timestamp")
}

func TestCopyTo(t *testing.T) {
	for name, c := range map[string]struct {
		state   string
		batches int64
		whole   bool
		want    []FileKind
	}{
		"a sealed segment":           {"sealed", batchCount, true, []FileKind{OffsetIndex, Log, Seal, TimeIndex}},
		"part of a sealed segment":   {"sealed", 4, false, []FileKind{Log}},
		"a segment that has no seal": {"finished", batchCount, true, []FileKind{Log}},
		"an active segment":          {"active", 4, false, []FileKind{Log}},
	} {
		t.Run(name, func(t *testing.T) {
			s, to, end := states[c.state](newDir(t)), newDir(t), position(c.batches)
			to.ID = [16]byte{2}
			require.NoError(t, s.CopyTo(to.Dir, end.Byte, c.whole))
			require.Equal(t, c.want, to.kinds())
			require.Equal(t, batches(t, base, end.Offset), to.read(Log))
			if slices.Contains(c.want, Seal) {
				requireOffsets(t, to.must(to.Sealed(base)), span(base, next))
			}
		})
	}
}

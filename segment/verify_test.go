package segment

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

func TestExciseRemovesWhatVerifyFinds(t *testing.T) {
	flip := func(batches ...int64) func(testDir) {
		return func(d testDir) {
			for _, i := range batches {
				d.flip(Log, position(i).Byte+fields["value"])
			}
		}
	}
	type damagedRange struct{ from, to log.Position }
	for name, c := range map[string]struct {
		change func(testDir)
		damage []damagedRange
		kept   []int64
	}{
		"the first batch":  {flip(0), []damagedRange{{position(0), position(1)}}, span(102, next)},
		"the last batch":   {flip(9), []damagedRange{{position(9), position(10)}}, span(base, 118)},
		"adjacent batches": {flip(3, 4), []damagedRange{{position(3), position(5)}}, slices.Concat(span(base, 106), span(110, next))},
		"separate batches": {
			flip(1, 7), []damagedRange{{position(1), position(2)}, {position(7), position(8)}},
			slices.Concat(span(base, 102), span(104, 114), span(116, next)),
		},
		"a shortened file": {
			func(d testDir) { d.write(Log, d.read(Log)[:position(8).Byte+30]) },
			[]damagedRange{{position(8), position(10)}}, span(base, 116),
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			s := d.sealed(base, next)
			c.change(d)
			found, err := s.Verify(t.Context())
			require.NoError(t, err)
			var damage []damagedRange
			for _, each := range found.Damage {
				damage = append(damage, damagedRange{each.From, each.To})
			}
			require.Equal(t, c.damage, damage)
			require.Len(t, c.kept, int(found.Records))

			damaged := d.read(Log)
			install, err := s.Excise(found.Damage)
			require.NoError(t, err)
			require.Equal(t, []FileKind{Log, Log + vfs.TempSuffix}, d.kinds())
			require.Equal(t, damaged, d.read(Log), "only install changes the .log")
			require.NoError(t, install())

			rebuilt := d.must(d.Rebuild(base, next, next, 0))
			require.NoError(t, rebuilt.Damage())
			require.NoError(t, rebuilt.Save())
			repaired := d.must(d.Sealed(base))
			require.True(t, repaired.Info().Gaps)
			requireOffsets(t, repaired, c.kept)
			found, err = repaired.Verify(t.Context())
			require.NoError(t, err)
			require.Empty(t, found.Damage)
		})
	}
}

func TestVerifyReportsBytesBeyondTheSealedSize(t *testing.T) {
	d := newDir(t)
	s := d.sealed(base, next)
	d.write(Log, append(d.read(Log), "stray"...))
	requireOffsets(t, s, span(base, next))
	found, err := s.Verify(t.Context())
	require.NoError(t, err)
	require.Len(t, found.Damage, 1)
	require.Equal(t, position(batchCount), found.Damage[0].From)
	require.Equal(t, log.Position{Byte: logSize + 5, Offset: next}, found.Damage[0].To)
}

func TestExciseReplacesAMissingLogWithAnEmptyOne(t *testing.T) {
	d := newDir(t)
	s := d.Missing(base, next)
	requireDamage(t, s, base, next)
	found, err := s.Verify(t.Context())
	require.NoError(t, err)
	require.Len(t, found.Damage, 1)
	install, err := s.Excise(found.Damage)
	require.NoError(t, err)
	require.NoError(t, install())

	rebuilt := d.must(d.Rebuild(base, next, next, 0))
	require.NoError(t, rebuilt.Damage())
	requireOffsets(t, rebuilt, nil)
}

func TestVerifyAndImageStopWhenCancelled(t *testing.T) {
	s := newDir(t).sealed(base, next)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Verify(ctx)
	require.ErrorIs(t, err, context.Canceled)
	_, err = s.Image(ctx)
	require.ErrorIs(t, err, context.Canceled)
}

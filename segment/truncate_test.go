package segment

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// applyCut completes a planned truncation in the order that a partition does.
func (d testDir) applyCut(known Known, wasSealed bool) *Segment {
	d.t.Helper()
	kept := d.must(d.Scan(base, known))
	require.NoError(d.t, kept.Damage())
	if wasSealed {
		require.NoError(d.t, kept.CopyCut())
	}
	require.NoError(d.t, kept.ApplyCut())
	d.sync()
	require.NoError(d.t, kept.Activate(known.Synced.Byte-int64(len(known.Patch))))
	return kept
}

var truncationPoints = map[string]int64{
	"at the base":             base,
	"inside the first batch":  base + 1,
	"before an indexed batch": 112,
	"inside an indexed batch": 113,
	"after an indexed batch":  114,
	"inside the last batch":   next - 1,
	"at the end":              next,
}

func TestTruncation(t *testing.T) {
	for _, state := range []string{"active", "sealed"} {
		for name, end := range truncationPoints {
			t.Run(state+" "+name, func(t *testing.T) {
				d := newDir(t)
				s := states[state](d)
				require.NoError(t, vfs.At(d.File(base, Log)).Link(vfs.At(d.File(base, ".backup"))))
				known, err := s.Cut(end)
				require.NoError(t, err)
				require.Equal(t, end%2 == 1, len(known.Patch) > 0, "only a truncation inside a batch needs a patch")
				requireOffsets(t, s, span(base, next))
				if state == "active" {
					require.NoError(t, s.Sync())
				}
				require.NoError(t, s.Close())

				kept := d.applyCut(known, state == "sealed")
				require.Equal(t, []FileKind{".backup", Log}, d.kinds())
				require.Equal(t, batches(t, base, end), d.read(Log))
				if end > base {
					require.Equal(t, timeOf(end-1), kept.Info().MaxTime)
				}

				// After a crash, the partition applies the same truncation again.
				crashed := d.afterPowerCut()
				crashed.requireAppendable(crashed.applyCut(known, false), end)

				d.requireAppendable(kept, end)
				if state == "sealed" {
					require.Equal(t, batches(t, base, next), d.read(".backup"))
				}
			})
		}
	}
}

func TestTruncationAtDamage(t *testing.T) {
	for name, c := range map[string]struct {
		end  int64
		want error
	}{
		"before the damaged batch": {107, nil},
		"at the damaged batch":     {108, nil},
		"inside the damaged batch": {109, log.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			s := d.sealed(base, next)
			d.flip(Log, position(4).Byte+fields["value"])
			known, err := s.Cut(c.end)
			require.ErrorIs(t, err, c.want)
			if c.want == nil {
				require.NoError(t, s.Close())
				d.requireAppendable(d.applyCut(known, true), c.end)
			}
		})
	}
}

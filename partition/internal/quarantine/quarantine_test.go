package quarantine_test

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/fixture"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/quarantine"
	"github.com/seglog/seglog/segment"
)

// find returns the quarantine files in the root of a disk.
func find(t *testing.T, disk *sim.Disk) *quarantine.Files {
	listing, err := meta.List(&segment.Dir{Path: disk.Path()})
	require.NoError(t, err)
	return quarantine.Find(&segment.Dir{Path: disk.Path()}, listing)
}

func add(t *testing.T, q *quarantine.Files, offset int64, suffix segment.FileKind, contents string) {
	_, err := q.Add(offset, suffix, strings.NewReader(contents))
	require.NoError(t, err)
}

func TestAFileIsNeverOverwritten(t *testing.T) {
	for _, suffix := range []segment.FileKind{quarantine.Torn, quarantine.Damaged} {
		disk := sim.New().Use(t)
		q := find(t, disk)
		add(t, q, 7, suffix, "first")
		add(t, q, 7, suffix, "second")
		add(t, find(t, disk), 7, suffix, "after reopening")
		require.Equal(t, fixture.Files{
			"00000000000000000007" + string(suffix):   "first",
			"00000000000000000007-2" + string(suffix): "second",
			"00000000000000000007-3" + string(suffix): "after reopening",
		}, fixture.Read(t, disk.Path()))
	}
}

func TestOnlyTornTailsBelowTheStartExpire(t *testing.T) {
	for start, want := range map[int64][]string{
		5:  {"damaged at 5", "torn at 5", "torn at 9"},
		6:  {"damaged at 5", "torn at 9"},
		99: {"damaged at 5"},
	} {
		disk := sim.New().Use(t)
		q := find(t, disk)
		add(t, q, 5, quarantine.Damaged, "damaged at 5")
		add(t, q, 5, quarantine.Torn, "torn at 5")
		add(t, q, 9, quarantine.Torn, "torn at 9")
		q.ExpireTornTails(start)
		require.Equal(t, want, slices.Sorted(maps.Values(fixture.Read(t, disk.Path()))), "start %d", start)
		require.Equal(t, disk.Usage().Bytes, q.Space())
	}
}

func TestAFileCountsUntilItIsGone(t *testing.T) {
	disk := sim.New().Use(t)
	q := find(t, disk)
	add(t, q, 5, quarantine.Torn, "torn")
	disk.SetHook(func(sim.Op) error { return syscall.EIO })
	q.ExpireTornTails(6)
	q.ForgetDeleted()
	require.EqualValues(t, 4096, q.Space())

	disk.SetHook(nil)
	require.NoError(t, vfs.At(disk.Path("00000000000000000005.torn")).Remove())
	q.ForgetDeleted()
	require.Zero(t, q.Space())
}

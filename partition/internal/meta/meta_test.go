package meta_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// dirOn mounts a disk, and returns its root as package meta names a directory.
func dirOn(t *testing.T, disk *sim.Disk) *segment.Dir { return &segment.Dir{Path: disk.Use(t).Path()} }

func validCheckpoint() meta.Checkpoint {
	return meta.Checkpoint{
		ID: [16]byte{1}, Start: 2, Epoch: 3,
		Synced: meta.Position{Segment: 30, Position: log.Position{Byte: 100, Offset: 35}},
		Cold:   meta.ColdState{LocalStart: 10, Published: 20, Uploaded: 30},
	}
}

func TestACheckpointThatContradictsItselfIsCorrupt(t *testing.T) {
	for name, change := range map[string]func(*meta.Checkpoint){
		"negative start":              func(c *meta.Checkpoint) { c.Start = -1 },
		"start above synced":          func(c *meta.Checkpoint) { c.Start = 36 },
		"negative position":           func(c *meta.Checkpoint) { c.Synced.Byte = -1 },
		"synced below its segment":    func(c *meta.Checkpoint) { c.Synced.Offset = 29 },
		"evicted but not published":   func(c *meta.Checkpoint) { c.Cold.LocalStart = 21 },
		"published but not uploaded":  func(c *meta.Checkpoint) { c.Cold.Uploaded = 19 },
		"the active segment uploaded": func(c *meta.Checkpoint) { c.Cold.Uploaded = 31 },
	} {
		t.Run(name, func(t *testing.T) {
			dir, c := dirOn(t, sim.New()), validCheckpoint()
			change(&c)
			require.NoError(t, c.Create(dir))
			_, _, err := meta.ReadCheckpoint(dir)
			require.ErrorIs(t, err, log.ErrCorrupt)
		})
	}
}

func TestATruncationRecordMustBelongWithTheCheckpoint(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*meta.Truncation)
		wantErr error
	}{
		"the next epoch":        {func(r *meta.Truncation) { r.Checkpoint.NextEpoch(35) }, nil},
		"the same epoch":        {func(*meta.Truncation) {}, nil},
		"an earlier epoch":      {func(r *meta.Truncation) { r.Checkpoint.Epoch-- }, log.ErrCorrupt},
		"another partition":     {func(r *meta.Truncation) { r.Checkpoint.ID[0]++ }, log.ErrCorrupt},
		"a patch that overruns": {func(r *meta.Truncation) { r.Patch = make([]byte, 101) }, log.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			dir, stored := dirOn(t, sim.New()), validCheckpoint()
			record := &meta.Truncation{Checkpoint: stored, Patch: []byte("patch")}
			test.change(record)
			require.NoError(t, record.Create(dir))
			got, err := meta.ReadTruncation(dir, &stored)
			require.ErrorIs(t, err, test.wantErr)
			if test.wantErr == nil {
				require.Equal(t, record, got)
			}
		})
	}
}

func TestACursorFileMustHoldItsOwnCursor(t *testing.T) {
	file := meta.CursorFile(dirOn(t, sim.New()), "a/b")
	for cursor, wantErr := range map[meta.Cursor]error{
		{Name: "a/b", Offset: 7}:   nil,
		{Name: "a/b", Offset: -1}:  log.ErrCorrupt,
		{Name: "other", Offset: 7}: log.ErrCorrupt,
	} {
		require.NoError(t, file.Create(cursor.Encode()))
		got, _, err := meta.ReadCursor(file)
		require.ErrorIs(t, err, wantErr, cursor)
		if wantErr == nil {
			require.Equal(t, cursor, got)
		}
	}
}

func TestSettingsFromANewerReleaseAreNotDamage(t *testing.T) {
	for payload, wantErr := range map[string]error{
		`{"overrides":{"retention.ms":"5"}}`: nil,
		`{"overrides":{"future.ms":"5"}}`:    errors.ErrUnsupported,
		`{"owner":{"future.ms":"5"}}`:        errors.ErrUnsupported,
		`{"overrides":`:                      log.ErrCorrupt,
	} {
		_, err := meta.DecodeSettings("settings", []byte(payload))
		require.ErrorIs(t, err, wantErr, payload)
	}
}

func TestCreateCheckpointIsAtomicAndDurable(t *testing.T) {
	disk, chance := sim.New(), rand.New(rand.NewPCG(1, 1))
	lock, err := meta.LockDir(dirOn(t, disk))
	require.NoError(t, err)
	before, after := validCheckpoint(), validCheckpoint()
	after.Start++
	require.NoError(t, lock.CreateCheckpoint(before))
	afterCrash := func(chance *rand.Rand) meta.Checkpoint {
		c, _, err := meta.ReadCheckpoint(dirOn(t, disk.Crash(chance)))
		require.NoError(t, err)
		return c
	}
	disk.SetHook(func(op sim.Op) error {
		for range 8 {
			require.Contains(t, []meta.Checkpoint{before, after}, afterCrash(chance), op)
		}
		return nil
	})
	require.NoError(t, lock.CreateCheckpoint(after))
	require.Equal(t, after, afterCrash(nil))
	require.NoError(t, lock.Release())
}

func TestAPublishedConfigNeverChanges(t *testing.T) {
	s := &meta.Settings{Given: settings.Level{settings.SegmentMs: 1}}
	s.Apply(meta.StoredSettings{Overrides: settings.Level{settings.RetentionMs: 2}})
	old := s.Current()
	stored, err := old.Altered(map[string]string{"segment.ms": "3"}, []string{"retention.ms"})
	require.NoError(t, err)
	s.Apply(stored)
	require.EqualValues(t, 3, s.Current().Values[settings.SegmentMs])
	require.EqualValues(t, 1, old.Values[settings.SegmentMs])
	require.Equal(t, settings.Level{settings.RetentionMs: 2}, old.Stored.Overrides)
}

func TestUnchangedBelowIsZeroForAForgottenEpoch(t *testing.T) {
	var c meta.Checkpoint
	for _, point := range []int64{5, 10, 70, 20, 60, 30, 90, 40, 80} {
		c.NextEpoch(point)
	}
	for since, want := range map[uint64]int64{0: 0, 1: 10, 2: 20, 8: 80, 9: math.MaxInt64, 10: 0} {
		require.Equal(t, want, c.UnchangedBelow(since), "since epoch %d", since)
	}
}

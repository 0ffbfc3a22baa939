package scan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// dirOn names the root of a disk as the directory of a partition.
func dirOn(disk *sim.Disk) *segment.Dir { return &segment.Dir{Path: disk.Path(), ID: [16]byte{1}} }

const batchSize = log.HeaderSize + 7 // with one empty record

// newLog writes the offsets 0 to 5, with one in each batch and two in each segment. The
// first segments, up to the number sealed, get a seal.
func newLog(t *testing.T, synced int64, sealed int) *sim.Disk {
	disk := sim.New().Use(t)
	dir := dirOn(disk)
	for i, base := range []int64{0, 2, 4} {
		seg, err := dir.Create(base, 0)
		require.NoError(t, err)
		for _, offset := range []int64{base, base + 1} {
			batch, err := (&log.Encoding{MaxSize: batchSize}).Encode(nil, []log.Record{{}})
			require.NoError(t, err)
			batch.SetBaseOffset(offset)
			require.NoError(t, seg.Append(batch, &segment.Limits{Bytes: 1000, IndexBytes: 1000}, 1000))
		}
		require.NoError(t, seg.Finish())
		if i < sealed {
			require.NoError(t, seg.Save())
		}
		require.NoError(t, seg.Close())
	}
	base := min(synced-synced%2, 4)
	c := meta.Checkpoint{ID: dir.ID, Synced: meta.Position{Segment: base, Position: log.Position{Byte: (synced - base) * batchSize, Offset: synced}}}
	require.NoError(t, c.Create(dir))
	return disk
}

// scanLog also checks that the scan writes nothing.
func scanLog(t *testing.T, disk *sim.Disk) (*scan.Result, error) {
	disk.SetHook(func(op sim.Op) error {
		require.False(t, op.Changes(), op)
		return nil
	})
	r, err := scan.SideFiles(dirOn(disk), func() int64 { return 0 })
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { require.NoError(t, snapshot.CloseSegments(r.Segments(), nil)) })
	return r, r.FindSegments(scan.Earlier{})
}

func fileName(base int64, kind segment.FileKind) string { return fmt.Sprintf("%020d%s", base, kind) }

type fault func(*testing.T, *sim.Disk)

func flip(name string, at int64) fault {
	return func(_ *testing.T, disk *sim.Disk) { disk.Rot(disk.Path(name), at, 1) }
}

func breakBatch(offset int64) fault {
	return flip(fileName(offset-offset%2, segment.Log), offset%2*batchSize+log.HeaderSize)
}

func remove(name string) fault {
	return func(t *testing.T, disk *sim.Disk) { require.NoError(t, vfs.At(disk.Path(name)).Remove()) }
}

func TestTheSyncedPositionSeparatesDamageFromATornTail(t *testing.T) {
	for name, test := range map[string]struct {
		synced              int64
		sealed              int
		fault               fault
		wantSynced, wantEnd int64
		wantErr             error
	}{
		"whole batches above it":       {synced: 1, wantSynced: 1, wantEnd: 6},
		"a broken batch above it":      {synced: 3, fault: breakBatch(3), wantSynced: 3, wantEnd: 3},
		"a broken batch below it":      {synced: 5, fault: breakBatch(4), wantSynced: 5, wantEnd: 6, wantErr: log.ErrCorrupt},
		"a missing .log above it":      {synced: 1, fault: remove(fileName(2, segment.Log)), wantSynced: 1, wantEnd: 2},
		"a missing .log below it":      {synced: 6, sealed: 2, fault: remove(fileName(2, segment.Log)), wantSynced: 6, wantEnd: 6, wantErr: log.ErrCorrupt},
		"its own .log is missing":      {synced: 6, fault: remove(fileName(4, segment.Log)), wantSynced: 6, wantEnd: 6, wantErr: log.ErrCorrupt},
		"seals move it":                {synced: 1, sealed: 2, wantSynced: 4, wantEnd: 6},
		"a broken seal does not":       {synced: 1, sealed: 2, fault: flip(fileName(2, segment.Seal), 20), wantSynced: 2, wantEnd: 6},
		"a seal proves the next .log":  {synced: 1, sealed: 2, fault: remove(fileName(4, segment.Log)), wantSynced: 4, wantEnd: 4, wantErr: log.ErrCorrupt},
		"without a checkpoint or seal": {fault: remove(sidefile.CheckpointName), wantSynced: 6, wantEnd: 6},
	} {
		t.Run(name, func(t *testing.T) {
			disk := newLog(t, test.synced, test.sealed)
			if test.fault != nil {
				test.fault(t, disk)
			}
			r, err := scanLog(t, disk)
			require.NoError(t, err)
			require.Equal(t, test.wantSynced, r.Checkpoint.Synced.Offset, "the synced position")
			require.Equal(t, test.wantEnd, r.End(), "the end")
			require.ErrorIs(t, r.RefuseDamage(), test.wantErr)
		})
	}
}

func TestASealedLogWithoutACheckpointIsDamaged(t *testing.T) {
	disk := newLog(t, 6, 2)
	remove(sidefile.CheckpointName)(t, disk)
	_, err := scanLog(t, disk)
	require.ErrorIs(t, err, log.ErrCorrupt)
}

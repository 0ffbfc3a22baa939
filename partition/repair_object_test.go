package partition_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

type ranges = []partition.Range

var allOffsets = ranges{{From: partition.Earliest, To: partition.Latest}}

func (l *twoTiers) verify(t *testing.T) (partition.Report, error) {
	return partition.Verify(t.Context(), l.dir, partition.VerifyOptions{Tier: l.store})
}

// repairCold closes the log, repairs it, and opens it again.
func (l *twoTiers) repairCold(t *testing.T, offsets ranges) partition.Report {
	t.Helper()
	if err := l.Close(); !errors.Is(err, partition.ErrClosed) {
		require.NoError(t, err)
	}
	report, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: offsets})
	require.NoError(t, err)
	l.Partition = open(t, l.dir, l.opts)
	return report
}

func TestRepairOfObjectsKeepsAllThatIsReadable(t *testing.T) {
	l := settled(t)
	objects := l.store.segments(t)
	flip(t, objects[0], 80)
	flip(t, objects[0], 580)
	replace(t, objects[2], contents(t, objects[2])[:450])
	remove(t, objects[5])
	flip(t, objects[7], 980)
	lost := ranges{{From: 0, To: 1}, {From: 5, To: 6}, {From: 24, To: 30}, {From: 50, To: 60}, {From: 79, To: 80}}
	watcher := open(t, l.dir, Options{ReadOnly: true, Tier: l.store})
	found, err := l.verify(t)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Equal(t, lost, found.Lost())

	report := l.repairCold(t, found.Lost())
	require.Equal(t, lost, report.Lost())
	require.Equal(t, contents(t, objects[0])[500:600], contents(t, report.Damage[1].SavedAs))
	require.Empty(t, names(t, l.dir, vfs.TempSuffix))
	requireAllBut(t, l.Partition, 100, lost)
	requireAllBut(t, watcher, 100, lost)
	requireAllBut(t, l.restore(t, "log-0"), 90, lost)
	pass(t, l.Partition)
	require.Len(t, l.store.segments(t), len(objects))
	_, err = l.verify(t)
	require.NoError(t, err)

	// The gaps pass for gaps also in a segment that comes back to the disk.
	for _, end := range []int64{55, 8} {
		require.NoError(t, l.TruncateFrom(end))
		l.reopen(t, l.opts)
		requireAllBut(t, l.Partition, end, lost)
	}
}

func TestRepairOfObjectsThatLostNoRecord(t *testing.T) {
	l := settled(t)
	objects := l.store.segments(t)
	flip(t, objects[1], 10*batchSize+3)
	replace(t, objects[3], append(contents(t, objects[3]), "appended by mistake"...))
	found, err := l.verify(t)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Len(t, found.Damage, 2)
	require.Equal(t, found, l.repairCold(t, allOffsets))
	pass(t, l.Partition)
	requireFilled(t, l.Partition, 0, 100)
	_, err = l.verify(t)
	require.NoError(t, err)
}

func TestRepairOfAnEmptyObjectThatIsMissing(t *testing.T) {
	l := settled(t)
	for range 2 {
		remove(t, l.store.segments(t)[5])
		found, _ := l.verify(t)
		report := l.repairCold(t, found.Lost())
		require.Equal(t, ranges{{From: 50, To: 60}}, report.Lost())
		pass(t, l.Partition)
	}
}

func TestRepairGivesUpOnlyTheObjectsItIsAskedTo(t *testing.T) {
	l := settled(t)
	objects := l.store.segments(t)
	away := contents(t, objects[3])
	remove(t, objects[2], objects[3])
	require.Empty(t, l.repairCold(t, nil).Damage)
	require.NoError(t, l.Close())
	for _, opts := range []partition.RepairOptions{{Cold: allOffsets}, {Cold: allOffsets, Tier: newStore(t)}} {
		report, err := partition.Repair(t.Context(), l.dir, opts)
		require.ErrorContains(t, err, "log's store")
		require.Empty(t, report.Damage)
	}
	report := l.repairCold(t, ranges{{From: 29, To: 30}})
	require.Equal(t, ranges{{From: 20, To: 30}}, report.Lost())
	replace(t, objects[3], away)
	requireAllBut(t, l.Partition, 100, report.Lost())
}

func TestRepairOfObjectsOutlastsABadStore(t *testing.T) {
	lost := ranges{{From: 25, To: 26}}
	for request, left := 0, -1; left < 0; request++ {
		l := settled(t)
		flip(t, l.store.segments(t)[2], 580)
		require.NoError(t, l.Close())
		left = request
		l.store.on(func(context.Context, string, string) error {
			if left--; left < 0 {
				return errOutage
			}
			return nil
		})
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: lost})
		if l.store.on(nil); left < 0 {
			require.ErrorIs(t, err, partition.ErrUnavailable)
		}
		l.repairCold(t, lost)
		requireAllBut(t, l.restore(t, "log-0"), 90, lost)
	}
}

func TestRepairLooksTwiceAtAnObject(t *testing.T) {
	l := settled(t)
	object, gets := l.store.segments(t)[2], 0
	whole := contents(t, object)
	remove(t, object)
	l.store.on(func(_ context.Context, _, name string) error {
		if l.store.path(name) == object {
			if gets++; gets == 2 {
				return vfs.WriteFile(object, bytes.NewReader(whole))
			}
		}
		return nil
	})
	require.Empty(t, l.repairCold(t, ranges{{From: 20, To: 30}}).Damage)
	requireFilled(t, l.Partition, 0, 100)
}

func TestRepairOfBothTiersAtOnce(t *testing.T) {
	l := settled(t)
	flip(t, l.store.segments(t)[2], 580)
	flip(t, file(l.dir, 80, ".log"), 280)
	flip(t, file(l.dir, 90, ".log"), 280)
	lost, report := ranges{{From: 25, To: 26}, {From: 92, To: 93}}, l.repairCold(t, allOffsets)
	require.Equal(t, lost, report.Lost())
	requireAllBut(t, l.Partition, 100, lost)
	requireAllBut(t, l.restore(t, "log-0"), 90, lost)
}

func TestRepairOfObjectsLetsNoOtherMarkerEndATransaction(t *testing.T) {
	for name, test := range map[string]struct {
		damaged       int
		offsets, lost ranges
		read          []int64
	}{
		"the marker is lost":            {1, allOffsets, ranges{{From: 0, To: 1}, {From: 3, To: 4}}, []int64{1, 4, 6}},
		"the marker is not in question": {2, ranges{{From: 0, To: 1}, {From: 6, To: 7}}, ranges{{From: 6, To: 7}}, []int64{0, 1, 4}},
	} {
		l := &twoTiers{dir: t.TempDir(), store: newStore(t)}
		l.opts = Options{Tier: l.store, Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}}
		replace(t, file(l.dir, 0, ".log"), slices.Concat(transactional(t, 0, 1), transactional(t, 1, 2), marker(t, 2, 2, commit)))
		replace(t, file(l.dir, 3, ".log"), slices.Concat(marker(t, 3, 1, commit), transactional(t, 4, 1), marker(t, 5, 1, commit)))
		replace(t, file(l.dir, 6, ".log"), encode(t, 6, Record{Value: value(6)}))
		l.Partition = open(t, l.dir, l.opts)
		require.NoError(t, l.Roll())
		require.Equal(t, 3, pass(t, l.Partition).Evicted)
		flip(t, l.store.segments(t)[test.damaged], 70)
		report := l.repairCold(t, test.offsets)
		require.Equal(t, test.lost, report.Lost(), name)
		var read []int64
		for _, r := range readAll(t, l.Partition) {
			read = append(read, r.Offset)
		}
		require.Equal(t, test.read, read, name)
	}
}

func TestRepairOfInheritedObjects(t *testing.T) {
	l := settled(t)
	objects := l.store.segments(t)
	require.NoError(t, l.Close())
	l.dir = l.disk.Path("restored")
	_, err := partition.Restore(t.Context(), l.store, "log-0", l.dir)
	require.NoError(t, err)
	l.Partition = open(t, l.dir, l.opts)
	remove(t, objects[2])
	flip(t, objects[4], 580)
	pass(t, l.Partition) // which looks only at the copy's own objects

	lost := ranges{{From: 20, To: 30}, {From: 45, To: 46}}
	found, err := l.verify(t)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Equal(t, lost, found.Lost())
	l.repairCold(t, lost)
	pass(t, l.Partition)
	requireAllBut(t, l.Partition, 90, lost)
	require.Contains(t, l.store.segments(t), objects[4], "the original's object")
}

// TestRepairOfObjectsCrash cuts the power before each step of the repair of a seeded workload.
func TestRepairOfObjectsCrash(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			w := seededWorkload(disk, seed)
			require.NoError(t, errors.Join(w.addStore(), w.open()))
			for range 14 {
				require.NoError(t, w.append())
			}
			require.NoError(t, w.retain())
			aside, data := w.damageObject(t, seed == 0)
			c := &crashRun{chance: rand.New(rand.NewPCG(seed, 1))}
			moments, err := c.watch(disk, constant(0), func() error { return repairAll(disk) })
			require.NoError(t, err)
			require.Greater(t, len(moments), 30)
			for _, m := range append(moments, moment{disk: disk}) {
				for _, image := range c.images(m) {
					require.NoError(t, w.mends(image, m.disk == disk, aside, data), "seed %d, before %v", seed, m.op)
				}
			}
		})
	}
}

// images returns what a kill and three power cuts leave of a moment.
func (c *crashRun) images(m moment) []*sim.Disk {
	return []*sim.Disk{m.disk.Kill(), m.disk.Crash(nil), m.disk.Crash(c.chance), m.disk.Crash(c.chance)}
}

func repairAll(disk *sim.Disk) error {
	_, err := partition.Repair(context.Background(), disk.Path("data", "log-0"), partition.RepairOptions{Tier: storeAt(disk.Path()), Cold: allOffsets})
	return err
}

// damageObject removes the second object or damages its first batch, and takes those
// records out of the model. It returns the file that Repair should set aside.
func (w *workload) damageObject(t *testing.T, removed bool) (aside string, data []byte) {
	s := w.p.Segments()[1]
	require.Equal(t, partition.TierCold, s.Tier)
	home := filepath.Join(w.root, "cold", w.p.ArchiveName())
	path, end := filepath.Join(home, names(t, home, ".segment")[1]), s.NextOffset
	if removed {
		remove(t, path)
	} else {
		batch, _ := log.First(contents(t, path))
		flip(t, path, batch.Size()-1)
		data, end = contents(t, path)[:batch.Size()], batch.NextOffset()
		replace(t, path, contents(t, path)) // so that it is synced
	}
	require.NoError(t, errors.Join(vfs.SyncDir(home), w.p.Close()))
	w.model.records = slices.DeleteFunc(w.model.records, func(r Record) bool { return s.BaseOffset <= r.Offset && r.Offset < end })
	return filepath.Base(file("", s.BaseOffset, ".damaged")), data
}

// mends checks that a log is either as damaged as it was, and is then repaired, or as
// the model has it.
func (w *workload) mends(disk *sim.Disk, finished bool, aside string, data []byte) error {
	defer disk.Mount()()
	dir := disk.Path("data", "log-0")
	report, err := partition.Verify(context.Background(), dir, partition.VerifyOptions{Tier: storeAt(disk.Path())})
	if len(report.Lost()) > 0 && !finished {
		err = repairAll(disk)
	} else if len(report.Damage) == 1 && filepath.Base(report.Damage[0].Path) == "seglog.checkpoint" {
		err = nil // one of two slots may be torn
	}
	if err != nil {
		return err
	}
	if got, err := vfs.ReadFile(filepath.Join(dir, aside)); err != nil || !bytes.Equal(got, data) {
		return errors.Join(err, fmt.Errorf("%s does not hold the bytes that Repair gave up", aside))
	}
	p, err := partition.Open(dir, withStore(disk.Path(), w.opts))
	if err != nil {
		return err
	}
	state := w.model.clone()
	err = errors.Join(state.holds(p, state.end), state.answers(p, state.end/3, epoch.Add(time.Hour)), catchesUp(state, disk.Path(), p))
	// A cut brings the segment back to the disk, where only the checkpoint vouches for its gap.
	cut := p.Segments()[1].NextOffset - 1
	state.truncate(cut)
	return errors.Join(err, p.TruncateFrom(cut), state.holds(p, cut), p.Close())
}

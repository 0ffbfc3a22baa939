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
	l := mostlyCold(t)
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
	runRetention(t, l.Partition)
	require.Len(t, l.store.segments(t), len(objects))
	_, err = l.verify(t)
	require.NoError(t, err)

	// The gaps are still accepted when the segment is downloaded to the disk again.
	for _, end := range []int64{55, 8} {
		require.NoError(t, l.TruncateFrom(end))
		l.reopen(t, l.opts)
		requireAllBut(t, l.Partition, end, lost)
	}
}

func TestRepairOfObjectsThatLostNoRecord(t *testing.T) {
	l := mostlyCold(t)
	objects := l.store.segments(t)
	flip(t, objects[1], 10*batchSize+3)
	replace(t, objects[3], append(contents(t, objects[3]), "appended by mistake"...))
	found, err := l.verify(t)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Len(t, found.Damage, 2)
	require.Equal(t, found, l.repairCold(t, allOffsets))
	runRetention(t, l.Partition)
	requireFilled(t, l.Partition, 0, 100)
	_, err = l.verify(t)
	require.NoError(t, err)
}

func TestRepairOfAnEmptyObjectThatIsMissing(t *testing.T) {
	l := mostlyCold(t)
	for range 2 {
		remove(t, l.store.segments(t)[5])
		found, _ := l.verify(t)
		report := l.repairCold(t, found.Lost())
		require.Equal(t, ranges{{From: 50, To: 60}}, report.Lost())
		runRetention(t, l.Partition)
	}
}

func TestRepairDiscardsOnlyTheRequestedObjects(t *testing.T) {
	l := mostlyCold(t)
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

func TestRepairOfObjectsSurvivesAFailingStore(t *testing.T) {
	lost := ranges{{From: 25, To: 26}}
	for request, left := 0, -1; left < 0; request++ {
		l := mostlyCold(t)
		flip(t, l.store.segments(t)[2], 580)
		require.NoError(t, l.Close())
		left = request
		l.store.on(func(context.Context, string, string) error {
			left--
			if left < 0 {
				return errOutage
			}
			return nil
		})
		_, err := partition.Repair(t.Context(), l.dir, partition.RepairOptions{Tier: l.store, Cold: lost})
		l.store.on(nil)
		if left < 0 {
			require.ErrorIs(t, err, partition.ErrUnavailable)
		}
		l.repairCold(t, lost)
		requireAllBut(t, l.restore(t, "log-0"), 90, lost)
	}
}

func TestRepairDownloadsADamagedObjectTwice(t *testing.T) {
	l := mostlyCold(t)
	object, gets := l.store.segments(t)[2], 0
	whole := contents(t, object)
	remove(t, object)
	l.store.on(func(_ context.Context, _, name string) error {
		if l.store.path(name) == object {
			gets++
			if gets == 2 {
				return vfs.At(object).WriteFile(bytes.NewReader(whole))
			}
		}
		return nil
	})
	require.Empty(t, l.repairCold(t, ranges{{From: 20, To: 30}}).Damage)
	requireFilled(t, l.Partition, 0, 100)
}

func TestRepairOfBothTiersAtOnce(t *testing.T) {
	l := mostlyCold(t)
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
		require.Equal(t, 3, runRetention(t, l.Partition).Evicted)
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
	l := mostlyCold(t)
	objects := l.store.segments(t)
	require.NoError(t, l.Close())
	l.dir = l.disk.Path("restored")
	_, err := partition.Restore(t.Context(), l.store, "log-0", l.dir)
	require.NoError(t, err)
	l.Partition = open(t, l.dir, l.opts)
	remove(t, objects[2])
	flip(t, objects[4], 580)
	runRetention(t, l.Partition) // which looks only at the copy's own objects

	lost := ranges{{From: 20, To: 30}, {From: 45, To: 46}}
	found, err := l.verify(t)
	require.ErrorIs(t, err, partition.ErrCorrupt)
	require.Equal(t, lost, found.Lost())
	l.repairCold(t, lost)
	runRetention(t, l.Partition)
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
			quarantineFile, data := w.damageObject(t, seed == 0)
			random := rand.New(rand.NewPCG(seed, 1))
			points, err := allCrashPoints(disk, func() error { return repairAll(disk) })
			require.NoError(t, err)
			require.Greater(t, len(points), 30)
			for _, point := range append(points, crashPoint{disk: disk}) {
				for _, image := range point.images(random) {
					require.NoError(t, w.checkRepairAfterCrash(image, point.disk == disk, quarantineFile, data), "seed %d, before %v", seed, point.op)
				}
			}
		})
	}
}

func repairAll(disk *sim.Disk) error {
	_, err := partition.Repair(context.Background(), disk.Path("data", "log-0"), partition.RepairOptions{Tier: storeAt(disk.Path()), Cold: allOffsets})
	return err
}

// damageObject removes the second object or damages its first batch, and takes those
// records out of the model. It returns the file that Repair should quarantine, and its contents.
func (w *workload) damageObject(t *testing.T, removed bool) (quarantineFile string, data []byte) {
	s := w.p.Segments()[1]
	require.Equal(t, partition.TierCold, s.Tier)
	objectDir := filepath.Join(w.root, "cold", w.p.ArchiveName())
	path, end := filepath.Join(objectDir, names(t, objectDir, ".segment")[1]), s.NextOffset
	if removed {
		remove(t, path)
	} else {
		batch, _ := log.First(contents(t, path))
		flip(t, path, batch.Size()-1)
		data, end = contents(t, path)[:batch.Size()], batch.NextOffset()
		replace(t, path, contents(t, path)) // so that it is synced
	}
	require.NoError(t, errors.Join(vfs.At(objectDir).SyncDir(), w.p.Close()))
	w.model.records = slices.DeleteFunc(w.model.records, func(r Record) bool { return s.BaseOffset <= r.Offset && r.Offset < end })
	return filepath.Base(file("", s.BaseOffset, ".damaged")), data
}

// checkRepairAfterCrash repairs the log again if the crash left it damaged, and then checks
// it against the model.
func (w *workload) checkRepairAfterCrash(disk *sim.Disk, finished bool, quarantineFile string, data []byte) error {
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
	if got, err := vfs.At(filepath.Join(dir, quarantineFile)).ReadFile(); err != nil || !bytes.Equal(got, data) {
		return errors.Join(err, fmt.Errorf("%s does not hold the bytes that Repair quarantined", quarantineFile))
	}
	p, err := partition.Open(dir, withStore(disk.Path(), w.opts))
	if err != nil {
		return err
	}
	state := w.model.clone()
	err = errors.Join(state.checkState(p, state.end), state.checkLookups(p, state.end/3, epoch.Add(time.Hour)), checkStoreCatchesUp(state, disk.Path(), p))
	// A truncation downloads the segment, and then only the checkpoint says that its gap is legitimate.
	truncateAt := p.Segments()[1].NextOffset - 1
	state.truncate(truncateAt)
	return errors.Join(err, p.TruncateFrom(truncateAt), state.checkState(p, truncateAt), p.Close())
}

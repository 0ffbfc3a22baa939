package partition_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// loseSegment removes a .log and, unless alone is set, the other files of its segment.
func loseSegment(t *testing.T, dir string, base int64, alone bool) {
	remove(t, file(dir, base, ".log"))
	for _, suffix := range []string{".index", ".timeindex", ".seal"} {
		if found, _ := vfs.At(file(dir, base, suffix)).Exists(); found && !alone {
			remove(t, file(dir, base, suffix))
		}
	}
	require.NoError(t, vfs.At(dir).SyncDir())
}

func TestRepairOfAnySetOfMissingSegments(t *testing.T) {
	const segments, end = 6, 55
	stride := sweep.Size(7, 1) // odd, so that the sample has each combination of the three flags
	for choice := 0; choice < 1<<(segments+3); choice += stride {
		gone, alone, gap, tiered := choice>>3, choice&1 != 0, choice&2 != 0, choice&4 != 0
		t.Run(fmt.Sprintf("gone=%06b,alone=%t,gap=%t,tiered=%t", gone, alone, gap, tiered), func(t *testing.T) {
			l, uploaded := newTwoTiers(t, 25), int64(0)
			require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
			if tiered {
				uploaded = 10 * int64(runRetention(t, l.Partition).Uploaded)
			}
			fill(t, l.Partition, end-25)
			var before ranges
			if gap {
				flip(t, file(l.dir, 40, ".log"), 280)
				report := l.repairCold(t, nil)
				before = report.Lost()
			}
			require.NoError(t, l.Close())
			var want partition.Report
			for i := range int64(segments) {
				if base := 10 * i; gone>>i&1 != 0 {
					loseSegment(t, l.dir, base, alone)
					if base >= uploaded {
						want.Damage = append(want.Damage, partition.Damage{Offsets: partition.Range{From: base, To: min(base+10, end)}})
					}
				}
			}
			report := l.repairCold(t, nil)
			require.Equal(t, want.Lost(), report.Lost())
			requireAllBut(t, l.Partition, end, slices.Concat(before, want.Lost()))
			_, err := l.verify(t)
			require.NoError(t, err)
		})
	}
}

func TestRepairOfMissingSegmentsCrash(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{SegmentBytes: 10 * batchSize})
		fill(t, p, 35)
		synctest.Wait()
		checkpoint := contents(t, disk.Path("log", "seglog.checkpoint"))
		fill(t, p, 10)
		synctest.Wait()
		disk, dir := crash(t, disk)
		replace(t, disk.Path("log", "seglog.checkpoint"), checkpoint) // as if the power went just after the last seal
		for _, base := range []int64{10, 20, 30} {
			loseSegment(t, dir, base, true)
		}
		repair := func(dir string) error {
			_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
			return err
		}
		random := rand.New(rand.NewPCG(1, 1))
		points, err := allCrashPoints(disk, func() error { return repair(dir) })
		require.NoError(t, err)
		require.Greater(t, len(points), 30)
		for _, point := range append(points, crashPoint{disk: disk}) {
			for _, image := range point.images(random) {
				unmount := image.Mount()
				require.NoError(t, repair(image.Path("log")), "before %v", point.op)
				requireGaps(t, image.Path("log"), 45, partition.Range{From: 10, To: 40})
				require.Contains(t, names(t, image.Path("log"), ".damaged"), "00000000000000000010.damaged")
				unmount()
			}
		}
	})
}

func TestRepairRecoversFromTheStoreASegmentThatLostItsSeal(t *testing.T) {
	for _, test := range []struct {
		side string
		gone []int64
	}{
		{"seglog.manifest", []int64{0}},
		{"seglog.manifest", []int64{10, 20}},
		{"seglog.manifest", []int64{30, 40}},
		{"seglog.checkpoint", []int64{10, 20}},
	} {
		t.Run(fmt.Sprint(test.side, test.gone), func(t *testing.T) {
			l, _ := withOldCopy(t)
			remove(t, l.disk.Path("log-0", test.side))
			for _, base := range test.gone {
				loseSegment(t, l.dir, base, false)
			}
			report := l.repairCold(t, nil)
			require.Empty(t, report.Lost())
			runRetention(t, l.Partition)
			requireFilled(t, l.Partition, 0, 55)
		})
	}
}

func TestRepairRecoversNoTruncatedObjectForAMissingSegment(t *testing.T) {
	for _, side := range []string{"seglog.manifest", "seglog.checkpoint"} {
		t.Run(side, func(t *testing.T) {
			l, _ := withOldCopy(t)
			l.Partition = open(t, l.dir, l.opts)
			l.store.on(storeDown)
			require.NoError(t, l.TruncateFrom(45))
			l.clock.Add(time.Second)
			fill(t, l.Partition, 10)
			l.store.on(func(_ context.Context, op, name string) error {
				if op == "put" && !isSegment(name) {
					return errOutage
				}
				return nil
			})
			result, err := l.Retain(t.Context())
			require.ErrorIs(t, err, partition.ErrUnavailable)
			require.Equal(t, 1, result.Uploaded)
			require.NoError(t, l.Close())
			l.store.on(nil)

			remove(t, l.disk.Path("log-0", side))
			loseSegment(t, l.dir, 40, false)
			report := l.repairCold(t, nil)
			require.Equal(t, ranges{{From: 40, To: 50}}, report.Lost())
		})
	}
}

// No file records how many records lay above the synced position, but the report must still show damage.
func TestRepairReportsAMissingSegmentThatWasEmptyAtTheCheckpoint(t *testing.T) {
	dir := filled(t, sim.New().Use(t).Path("log"), 10)
	p := open(t, dir, Options{})
	require.NoError(t, p.Roll())
	require.NoError(t, p.Close())
	loseSegment(t, dir, 10, false)
	report := requireRepaired(t, dir, 10)
	require.Len(t, report.Damage, 2)
	require.Equal(t, file(dir, 10, ".log"), report.Damage[0].Path)
	require.Equal(t, ranges{{From: 10, To: partition.Latest}}, report.Unknown(), "it may have had records beyond the checkpoint")
}

func TestMissingSegmentNextToAnUnsealedOneIsNotTakenForAGap(t *testing.T) {
	for name, tiered := range map[string]bool{"its seal is left": false, "it was uploaded": true} {
		t.Run(name, func(t *testing.T) {
			l, lost := newTwoTiers(t, 55), ranges{{From: 20, To: 30}}
			require.NoError(t, l.Alter(map[string]string{"local.retention.bytes": "-1"}))
			flip(t, file(l.dir, 40, ".log"), 280)
			l.repairCold(t, nil)
			if tiered {
				runRetention(t, l.Partition)
				lost = nil
			}
			require.NoError(t, l.Close())
			remove(t, file(l.dir, 10, ".seal"))
			loseSegment(t, l.dir, 20, !tiered)

			requireRefused(t, l.dir, partition.ErrCorrupt, file(l.dir, 20, ".log"))
			report := l.repairCold(t, nil)
			require.Equal(t, lost, report.Lost())
			requireAllBut(t, l.Partition, 55, append(lost, partition.Range{From: 42, To: 43}))
		})
	}
}

func TestRepairDoubtsWhatKafkasIndexesContradict(t *testing.T) {
	deleted := func(path string) { remove(t, path) }
	emptied := func(path string) { replace(t, path, nil) }
	lastBatch := func(path string) { flip(t, path, int64(len(contents(t, path))-3)) }
	for _, test := range []struct {
		base    int64
		damage  func(path string)
		unknown ranges
	}{
		{45, func(string) {}, nil},
		{0, deleted, ranges{{From: 0, To: 45}}},
		{45, deleted, ranges{{From: 45, To: 88}}},
		{133, deleted, ranges{{From: 133, To: partition.Latest}}},
		{45, emptied, ranges{{From: 45, To: 88}}},
		{133, emptied, ranges{{From: 133, To: partition.Latest}}},
		{133, lastBatch, ranges{{From: 152, To: partition.Latest}}},
	} {
		dir := loadGolden(t, "plain").dir
		test.damage(file(dir, test.base, ".log"))
		report, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		require.Equal(t, test.unknown, report.Unknown())
		_, err = partition.Verify(t.Context(), dir, partition.VerifyOptions{})
		require.NoError(t, err)
	}
}

func TestVerifyFindsAMissingSegmentOfKafkas(t *testing.T) {
	dir := loadGolden(t, "plain").dir
	remove(t, file(dir, 45, ".log"))
	_, err := partition.Verify(t.Context(), dir, partition.VerifyOptions{})
	require.ErrorIs(t, err, partition.ErrCorrupt)
}

package partition_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

func TestInterruptedRepairReportsWhatBothRunsFound(t *testing.T) {
	t.Parallel()
	require.NoError(t, crashRepairAfterAKill(t, ""))
}

// crashRepairAfterAKill repairs the log of a killed writer that has also lost its checkpoint and a
// batch, and cuts the power at each step. If skipSite is not empty, it skips that sync site, and
// cuts the power only after it.
func crashRepairAfterAKill(t *testing.T, skipSite string) (err error) {
	synctest.Test(t, func(t *testing.T) {
		live := sim.New().Use(t)
		opts := modes["pwrite"]
		opts.SegmentBytes = 10 * batchSize
		p := open(t, live.Path("log"), opts)
		fill(t, p, 11)
		require.NoError(t, p.Sync())
		fill(t, p, 8)
		killed := live.Kill().Use(t)
		dir := killed.Path("log")
		killed.Rot(file(dir, 0, ".log"), 380, 1)
		killed.Rot(filepath.Join(dir, "seglog.checkpoint"), 20, 1)
		killed.Rot(filepath.Join(dir, "seglog.checkpoint"), 4096+20, 1)

		run := &crashRun{without: skipSite}
		wanted := func(sim.Op) bool { return skipSite == "" || run.skipped }
		points, repairErr := run.crashPointsOf(killed, func() int64 { return 0 }, wanted, func() error {
			_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
			return err
		})
		require.NoError(t, repairErr)
		if !wanted(sim.Op{}) {
			return
		}
		random := rand.New(rand.NewPCG(1, 1))
		for _, point := range points {
			images := 2
			if point.op.Kind == sim.SyncDir { // the most changes to the directory are then unsynced
				images = 16
			}
			for range images {
				if err = checkSecondRepair(point.disk.Crash(random)); err != nil {
					err = fmt.Errorf("before %v: %w", point.op, err)
					return
				}
			}
		}
		finished := killed.Crash(nil).Use(t)
		if p, err = partition.Open(finished.Path("log"), Options{}); err == nil {
			err = errors.Join(p.AppendAt(19, Record{}), p.Close())
		}
	})
	return err
}

func checkSecondRepair(disk *sim.Disk) error {
	defer disk.Mount()()
	report, err := partition.Repair(context.Background(), disk.Path("log"), partition.RepairOptions{})
	if err != nil {
		return err
	}
	endIsUnknown := slices.ContainsFunc(report.Unknown(), func(r partition.Range) bool { return r.To == partition.Latest })
	lost := report.Lost()
	if len(lost) > 1 && filepath.Base(report.Damage[0].Path) == "seglog.checkpoint" {
		lost = lost[:1] // until a checkpoint claims the unsynced records, the power cut may tear them
	}
	if !endIsUnknown || !slices.Equal(lost, ranges{{From: 3, To: 4}}) {
		return fmt.Errorf("the second repair reports %v", report.Damage)
	}
	return nil
}

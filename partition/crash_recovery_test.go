package partition_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

// TestPowerCutWhileRecoveringFromAKill checks that recovery relies on nothing that the killed
// process had yet to sync.
func TestPowerCutWhileRecoveringFromAKill(t *testing.T) {
	t.Parallel()
	firstSeeds := []uint64{0, tieredSeed, keyedSeed, keyedSeed + tieredSeed, keyedSeed + indexedSeed}
	for _, firstSeed := range firstSeeds[:sweep.Size(1, len(firstSeeds))] {
		for seed := firstSeed; seed < firstSeed+uint64(sweep.Size(1, 2)); seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				c := &crashRun{seed: seed, mode: killThenCrash, crashedIn: map[string]int{}}
				require.NoError(t, c.runWithFakeTime(t))
				require.Positive(t, c.crashedIn["recovery"])
			})
		}
	}
}

// Both changes give a new file the name of a .log in the middle of the log. Few of the ways to
// lose unsynced directory changes expose a mistake there, so this test tries many at each sync.
func TestPowerCutWhileNamingALogFile(t *testing.T) {
	t.Parallel()
	const end, offset, imagesPerSync = 35, 15, 48
	for name, change := range map[string]struct {
		localBytes        string
		do                func(*partition.Partition, int64) error
		start, startAfter int64
	}{
		"reset below the start":           {"-2", (*partition.Partition).ResetTo, offset + 2, offset},
		"truncate just after an eviction": {"0", (*partition.Partition).TruncateFrom, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				openOn := func(disk *sim.Disk) (*partition.Partition, error) {
					store, err := tier.Dir(filepath.Join(disk.Path(), "cold"))
					require.NoError(t, err)
					return partition.Open(disk.Path("log"), Options{
						SegmentBytes: 10 * batchSize, Tier: store, Retention: retention.Forever(),
						Properties: map[string]string{"local.retention.bytes": change.localBytes},
					})
				}
				beforeDirSyncs := func(disk *sim.Disk, do func() error) []crashPoint {
					isDirSync := func(op sim.Op) bool { return op.Kind == sim.SyncDir && filepath.Base(op.Path) == "log" }
					points, err := new(crashRun).crashPointsOf(disk, func() int64 { return 0 }, isDirSync, do)
					require.NoError(t, err)
					require.NotEmpty(t, points)
					return points
				}

				live := sim.New().Use(t)
				p, err := openOn(live)
				require.NoError(t, err)
				fill(t, p, end)
				require.NoError(t, p.DeleteBefore(change.start))
				runRetention(t, p)
				points := beforeDirSyncs(live, func() error { return change.do(p, offset) })
				require.NoError(t, p.Close())
				var inRecovery []crashPoint
				for _, point := range points {
					killed := point.disk.Kill().Use(t)
					recoverySyncs := beforeDirSyncs(killed, func() (err error) {
						p, err = openOn(killed)
						return err
					})
					inRecovery = append(inRecovery, recoverySyncs[0]) // which makes the killed process's changes durable
					require.NoError(t, p.Close())
				}

				random := rand.New(rand.NewPCG(1, 1))
				for _, point := range append(points, inRecovery...) {
					for range imagesPerSync {
						p, err := openOn(point.disk.Crash(random).Use(t))
						require.NoError(t, err)
						if p.EndOffset() == end {
							requireFilled(t, p, change.start, end)
						} else {
							requireFilled(t, p, change.startAfter, offset)
						}
						require.NoError(t, p.Close())
					}
				}
			})
		})
	}
}

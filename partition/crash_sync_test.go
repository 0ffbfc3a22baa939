package partition_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
)

// TestEverySyncIsNeeded skips each sync site in turn, and wants some crash to then break a
// guarantee that the same crash keeps with the sync. That shows both that the crash tests can find
// a missing sync, and that no sync is wasted.
func TestEverySyncIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("this is slow under emulation, and its result is the same on every system")
	}
	t.Parallel()
	sites := findSyncSites(t)
	t.Logf("%d sync sites", len(sites))
	for _, site := range slices.Sorted(maps.Keys(sites)) {
		if syncsEmptyFile.MatchString(site) {
			continue
		}
		t.Run("site", func(t *testing.T) {
			t.Parallel()
			if err := crashRepairAfterAKill(t, site); err != nil {
				t.Logf("without %s: %.150v", site, err)
				return
			}
			for _, c := range runsWithout(site, sites[site]) {
				err := c.runWithFakeTime(t)
				if err == nil {
					continue
				}
				t.Logf("without %s: %.150v", site, err)
				control := &crashRun{
					without: site, isControl: true, mode: c.mode, seed: c.seed, crashSeed: c.crashSeed, onlyStep: c.stepNumber,
				}
				require.NoError(t, control.runWithFakeTime(t), "the same crashes break a guarantee with the sync")
				if c.onlyStep == 0 {
					t.Logf("found by searching; the entry for knownCatches is {%d, %d, %d}", c.seed, c.stepNumber, c.crashSeed)
				}
				return
			}
			t.Errorf("nothing breaks without the sync at %s", site)
		})
	}
}

// syncsEmptyFile matches the sync of the empty file that a reset writes. The simulated disk keeps
// every file whose name is synced, but a file system without a journal may lose its inode.
var syncsEmptyFile = regexp.MustCompile(`^files\.go:\d+ < reset\.go:\d+$`)

// catch is a step of a seeded workload whose crashes expose a missing sync.
type catch struct {
	seed      uint64
	step      int
	crashSeed uint64
}

// knownCatches only saves time: if none of them exposes a site, the test searches, and with -v
// prints an entry to add here. They name no site, so moving or renaming code leaves them valid.
// The catches of the sites that are hardest to expose come first.
var knownCatches = []catch{
	{tieredSeed + 6, 19, 63}, {tieredSeed + 20, 16, 20}, {25, 12, 13}, {24, 4, 12}, {11, 17, 11}, {12, 16, 9}, {16, 11, 8},
	{11, 15, 7}, {6, 28, 6}, {tieredSeed + 6, 16, 6}, {4, 16, 4}, {5, 6, 4}, {5, 17, 4}, {7, 15, 4}, {tieredSeed + 4, 21, 4},
	{4, 7, 3}, {4, 29, 3}, {tieredSeed + 3, 1, 3}, {tieredSeed + 3, 13, 3}, {tieredSeed + 3, 28, 3}, {tieredSeed + 12, 17, 3},
	{2, 1, 2}, {2, 5, 2}, {2, 16, 2}, {4, 16, 2}, {5, 11, 2}, {5, 17, 2}, {1, 8, 1}, {1, 17, 1}, {2, 5, 1}, {2, 16, 1},
	{4, 16, 1}, {4, 29, 1}, {tieredSeed + 1, 7, 1}, {tieredSeed + 1, 25, 1}, {tieredSeed + 7, 27, 1}, {0, 1, 0},
	{0, 5, 0}, {0, 10, 0}, {0, 12, 0}, {0, 17, 0}, {0, 18, 0}, {0, 24, 0}, {0, 26, 0}, {0, 27, 0}, {0, 28, 0},
	{3, 2, 0}, {3, 27, 0}, {15, 1, 0}, {tieredSeed, 2, 0}, {tieredSeed, 20, 0}, {tieredSeed, 26, 0},
	{keyedSeed + indexedSeed + 1, 5, 0}, {keyedSeed + indexedSeed + 1, 28, 0},
	{keyedSeed + 19, 18, 16}, {24, 10, 12}, {keyedSeed + 8, 27, 6}, {keyedSeed + tieredSeed + 3, 19, 3}, {tieredSeed + 13, 19, 2},
	{keyedSeed + tieredSeed + 2, 28, 2}, {1, 29, 1}, {0, 13, 0}, {keyedSeed, 19, 0}, {keyedSeed, 21, 0}, {keyedSeed + tieredSeed, 8, 0},
}

// siteSteps has, for each seed whose workload reaches a sync site, the numbers of the steps that
// do. It is empty for a site that only recovery reaches.
type siteSteps map[uint64][]int

// runsWithout returns the runs that may expose a skipped site: the known catches, and then a search.
func runsWithout(site string, reachedIn siteSteps) (runs []*crashRun) {
	const searchRuns = 300
	seeds, mode := slices.Sorted(maps.Keys(reachedIn)), crashAfterSkip
	if len(seeds) == 0 {
		mode = killBeforeSyncs
	}
	for _, known := range knownCatches {
		if mode == killBeforeSyncs || slices.Contains(reachedIn[known.seed], known.step) {
			runs = append(runs, &crashRun{without: site, mode: mode, seed: known.seed, crashSeed: known.crashSeed, onlyStep: known.step})
		}
	}
	for i := range searchRuns {
		seed := uint64(i)
		if len(seeds) > 0 {
			seed = seeds[i%len(seeds)]
		}
		runs = append(runs, &crashRun{without: site, mode: mode, seed: seed, crashSeed: uint64(i)})
	}
	return runs
}

// findSyncSites returns every sync site that the workloads and their recoveries reach.
func findSyncSites(t *testing.T) map[string]siteSteps {
	sitesOf := func(seed uint64, mode crashMode) map[string][]int {
		c := &crashRun{seed: seed, mode: mode, syncs: map[string][]int{}}
		require.NoError(t, c.runWithFakeTime(t), "seed %d", seed)
		return c.syncs
	}
	// Workloads without crashes are cheap, and reach most sites.
	sitesOfWorkloads := func(firstSeed, count uint64) map[string]siteSteps {
		sites := map[string]siteSteps{}
		for seed := firstSeed; seed < firstSeed+count; seed++ {
			for site, stepNumbers := range sitesOf(seed, noCrashes) {
				if sites[site] == nil {
					sites[site] = siteSteps{}
				}
				sites[site][seed] = stepNumbers
			}
		}
		return sites
	}
	local := sitesOfWorkloads(0, 100)
	recoveryModes := []crashMode{killBeforeSyncs}
	if sweep.Full() {
		recoveryModes = append(recoveryModes, crashEverywhere)
	}
	for _, mode := range recoveryModes {
		for seed := range uint64(3) {
			for site := range sitesOf(seed, mode) {
				if local[site] == nil {
					local[site] = siteSteps{}
				}
			}
		}
	}
	all := sitesOfWorkloads(tieredSeed, 50)
	for _, firstSeed := range []uint64{keyedSeed + tieredSeed, keyedSeed} {
		for site, reachedIn := range sitesOfWorkloads(firstSeed, 20) {
			if all[site] == nil || strings.Contains(site, "edit_rewrite.go") {
				all[site] = reachedIn
			}
		}
	}
	for site, reachedIn := range sitesOfWorkloads(keyedSeed+indexedSeed, 10) {
		if all[site] == nil && local[site] == nil {
			all[site] = reachedIn
		}
	}
	maps.Copy(all, local) // a site that needs no store is tested without one
	// Fewer would mean that syncSite no longer tells some apart: see syncsForOthers.
	require.GreaterOrEqual(t, len(local), 63)
	require.GreaterOrEqual(t, len(all), 77)
	return all
}

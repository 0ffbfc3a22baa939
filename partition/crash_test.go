package partition_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

var crashStates = flag.Int("crash-states", 12_000, "how many crash states TestCrash checks")

// TestCrash runs seeded workloads on the simulated disk, cuts the power before
// every operation, and checks what is left against what had been acknowledged.
func TestCrash(t *testing.T) {
	t.Parallel()
	states, crashedIn := 0, map[string]int{}
	for seed := uint64(0); states < *crashStates; seed++ {
		synctest.Test(t, func(t *testing.T) {
			c := &crashRun{seed: seed, crashedIn: crashedIn}
			require.NoError(t, c.run(), "seed %d", seed)
			states += c.states
		})
	}
	t.Logf("%d crash states, by step: %v", states, crashedIn)
	for _, s := range append(crashSteps, step{name: "create"}, step{name: "adopt"}, step{name: "recovery"}) {
		require.Positive(t, crashedIn[s.name], "crashes in %s", s.name)
	}
}

// TestEverySyncIsNeeded shows that the harness bites, and that no sync is wasted:
// with any one of them taken out, some crash breaks a promise.
func TestEverySyncIsNeeded(t *testing.T) {
	t.Parallel()
	// Workloads alone are cheap, and reach most syncs. Crashes reach those of recovery.
	const seeds, crashedSeeds, tries = 100, 3, 300
	users := map[string][]uint64{} // of each sync, the seeds whose workloads reach it
	for seed := range uint64(seeds + crashedSeeds) {
		synctest.Test(t, func(t *testing.T) {
			c := &crashRun{seed: seed % seeds, dry: seed < seeds, syncs: map[string]bool{}}
			require.NoError(t, c.run())
			for site := range c.syncs {
				if c.dry {
					users[site] = append(users[site], seed)
				} else if users[site] == nil {
					users[site] = []uint64{}
				}
			}
		})
	}
	local := maps.Clone(users)
	for seed := uint64(tieredSeed); seed < tieredSeed+seeds/2; seed++ {
		synctest.Test(t, func(t *testing.T) {
			c := &crashRun{seed: seed, dry: true, syncs: map[string]bool{}}
			require.NoError(t, c.run())
			for site := range c.syncs {
				if local[site] == nil {
					users[site] = append(users[site], seed)
				}
			}
		})
	}
	require.Greater(t, len(local), 40)
	require.Greater(t, len(users), len(local)+5)
	for _, site := range slices.Sorted(maps.Keys(users)) {
		var broken error
		try := 0
		for ; try < tries && broken == nil; try++ {
			c := &crashRun{seed: uint64(try), without: site, chanceSeed: uint64(try)}
			if seeds := users[site]; len(seeds) > 0 {
				c.seed, c.dry = seeds[try%len(seeds)], true
			}
			synctest.Test(t, func(*testing.T) { broken = c.run() })
		}
		if broken == nil {
			t.Errorf("nothing breaks without the sync at %s", site)
		} else {
			t.Logf("without %s, try %d: %.150v", site, try, broken)
		}
	}
}

// syncSite names the calling sync by its call chain, from the Partition method that wants it.
func syncSite() string {
	callers := make([]uintptr, 40)
	var chain []string
	for frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)]); ; {
		frame, more := frames.Next()
		if !more || strings.HasSuffix(frame.File, "workload_test.go") {
			return "" // the test's own
		}
		if strings.Contains(frame.Function, "seglog/tier.") {
			return "" // the store's, which has a crash test of its own
		}
		if strings.Contains(frame.Function, "seglog/") && !strings.Contains(frame.Function, "/vfs/sim.") && !strings.HasSuffix(frame.File, "_test.go") {
			chain = append(chain, fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line))
		}
		inPartition := strings.Contains(frame.Function, "seglog/partition") && !strings.HasSuffix(frame.File, "_test.go")
		if inPartition && !strings.Contains(frame.Function, "/meta.") { // meta syncs for many callers
			return strings.Join(chain, " < ")
		}
	}
}

var crashSteps = slices.Clip(append(slices.Clone(steps), step{"wait", func(w *workload) error {
	time.Sleep(w.opts.SyncInterval + time.Second) // on synctest's clock
	w.model.synced, w.model.marked = w.model.end, w.model.end
	return nil
}}))

// crashRun is one workload, and the crashes that could have ended it.
type crashRun struct {
	seed, chanceSeed uint64 // of the workload, and of the crashes
	without          string // a syncSite to skip
	dry              bool   // check only the steps that skip it
	skipped          bool

	opts      Options
	chance    *rand.Rand
	mu        sync.Mutex
	syncs     map[string]bool
	states    int
	crashedIn map[string]int
}

// moment is the disk at one instant, with what may be expected of it: the log as
// it was before the step under way, or as it is after.
type moment struct {
	disk          *sim.Disk
	step          string
	op            sim.Op
	before, after *model
	acked         int64
	inRecovery    bool // from an earlier crash in the step
}

func seededWorkload(disk *sim.Disk, seed uint64) *workload {
	opts := modes[[]string{"synced", "mapped", "synced", "mapped", "pwrite"}[seed%5]]
	return newWorkload(disk.Path(), opts, rand.New(rand.NewPCG(seed, 0)).IntN)
}

func (c *crashRun) run() (err error) {
	disk := sim.New()
	defer disk.Mount()()
	w := seededWorkload(disk, c.seed)
	c.opts, c.chance = w.opts, rand.New(rand.NewPCG(c.seed, 1+c.chanceSeed))
	next := step{"create", (*workload).open}
	if c.seed >= tieredSeed {
		if err := w.addStore(); err != nil {
			return err
		}
		if c.opts = w.opts; c.seed%4 == 3 {
			if next, err = w.fillManifest(); err != nil {
				return err
			}
		}
	} else if c.seed%4 == 3 {
		if next, err = w.imitateKafka(disk); err != nil {
			return err
		}
	}
	defer func() {
		if w.p != nil {
			_ = w.p.Close() // all that matters has been checked
		}
	}()
	for range 30 {
		before := w.model.clone()
		w.acked.Store(0)
		c.skipped = false
		moments, err := c.watch(disk, &w.acked, func() error { return next.run(w) })
		if err != nil {
			return fmt.Errorf("%s: %w", next.name, err)
		}
		w.model.synced = max(w.model.synced, w.p.SyncedOffset())
		after := w.model.clone()
		checked := !c.dry || c.skipped
		if !checked || next.name == "adopt unsynced" { // until which, Kafka had promised nothing
			moments = nil
		}
		for _, m := range moments {
			m.step, m.before, m.after = next.name, before, after
			if err := c.check(m); err != nil {
				return err
			}
		}
		if checked {
			if err := c.check(moment{disk: disk.Kill(), step: "the end of " + next.name, before: after, after: after}); err != nil {
				return err
			}
		}
		next = w.nextStep(crashSteps)
	}
	return nil
}

// watch returns a moment for each operation of do that changes the disk.
func (c *crashRun) watch(disk *sim.Disk, acked interface{ Load() int64 }, do func() error) (moments []moment, err error) {
	disk.SetHook(func(op sim.Op) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if op.Changes() && (!c.dry || c.without != "") && acked != nil {
			moments = append(moments, moment{acked: acked.Load(), disk: disk.Kill(), op: op})
		}
		if (op.Kind != sim.Sync && op.Kind != sim.SyncDir) || c.without == "" && c.syncs == nil {
			return nil
		}
		if site := syncSite(); site != "" && site == c.without {
			c.skipped = true
			return sim.ErrSkip
		} else if site != "" && c.syncs != nil {
			c.syncs[site] = true
		}
		return nil
	})
	err = do()
	synctest.Wait()
	disk.SetHook(nil)
	return moments, err
}

func (c *crashRun) check(m moment) error {
	if c.states++; c.crashedIn != nil {
		c.crashedIn[map[bool]string{false: m.step, true: "recovery"}[m.inRecovery]]++
	}
	if err := c.try(m); err != nil {
		return fmt.Errorf("in %s, before %v: %w", m.step, m.op, err)
	}
	return nil
}

// try cuts the power at a moment and, now and then, tries a kill or rot as well.
func (c *crashRun) try(m moment) error {
	lowest, beforeSync := max(m.before.synced, m.acked), m.op.Kind == sim.SyncDir || m.op.Kind == sim.Sync && strings.Contains(m.op.Path, "seglog.")
	kill := func() error { return c.recovers(m, m.disk.Kill(), max(m.before.end, m.acked), lowest, true) }
	if c.without != "" && !c.dry && !m.inRecovery {
		// Recovery's own syncs are for what a killed process left in the cache.
		if !beforeSync {
			return nil
		}
		return kill()
	}
	err := c.recovers(m, m.disk.Crash(c.chance), lowest, lowest, !m.inRecovery && c.chance.IntN(40) == 0)
	switch extra := c.chance.IntN(40); {
	case err != nil || m.inRecovery:
	case m.op == sim.Op{}:
		for place := range rotPlaces {
			err = errors.Join(err, c.survivesRot(m, lowest, place))
		}
	case extra == 0 || beforeSync && extra < 3:
		err = kill()
	case extra < 12:
		err = c.survivesRot(m, lowest, c.chance.IntN(rotPlaces))
	}
	return err
}

// allows returns the model that p agrees with.
func (m moment) allows(p *partition.Partition, lowest int64) (*model, error) {
	errAfter := m.after.holds(p, min(lowest, m.after.end))
	if errAfter == nil {
		return m.after, nil
	}
	if errBefore := m.before.holds(p, lowest); errBefore != nil {
		return nil, fmt.Errorf("not as before the step (%w), nor as after it (%w)", errBefore, errAfter)
	}
	return m.before, nil
}

type constant int64

func (c constant) Load() int64 { return int64(c) }

// imitateKafka leaves only .log files in the workload's directory, with reserved
// space at their ends, and returns the step that adopts them.
func (w *workload) imitateKafka(disk *sim.Disk) (step, error) {
	err := w.open()
	for i := 0; i < 8 && err == nil; i++ {
		err = w.append()
	}
	if err = errors.Join(err, w.p.Close()); err != nil {
		return step{}, err
	}
	adopt := step{[]string{"adopt", "adopt unsynced"}[w.choose(2)], (*workload).open}
	all, err := vfs.List(w.dir)
	for _, name := range all {
		path := filepath.Join(w.dir, name)
		data, readErr := vfs.ReadFile(path)
		err = errors.Join(err, readErr, vfs.Remove(path), vfs.SyncDir(w.dir))
		if strings.HasSuffix(name, ".log") {
			if adopt.name != "adopt" {
				disk.SetHook(func(op sim.Op) error { return map[sim.Kind]error{sim.Sync: sim.ErrSkip}[op.Kind] })
			}
			err = errors.Join(err, vfs.WriteFile(path, bytes.NewReader(append(data, make([]byte, 100)...))), vfs.SyncDir(w.dir))
			disk.SetHook(nil)
		}
	}
	w.model.synced = w.model.end
	return adopt, err
}

package partition_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// crashMode says where a crashRun crashes its workload.
type crashMode int

const (
	// crashEverywhere cuts the power before each operation that changes the disk, and after each step.
	crashEverywhere crashMode = iota
	// noCrashes only runs the workload, to find its sync sites.
	noCrashes
	// crashAfterSkip is crashEverywhere from a skipped sync to the end of that step.
	crashAfterSkip
	// killBeforeSyncs tests recovery's own syncs, which are for what a killed process left in the page
	// cache. It kills the process before each sync of a directory or a side file, and recovers. If
	// recovery skips a sync, it cuts the power before each later operation of that recovery.
	killBeforeSyncs
	// killThenCrash is killBeforeSyncs with a power cut before every operation of each recovery.
	killThenCrash
)

// crashRun is one workload, and the crashes that could have ended it.
type crashRun struct {
	seed      uint64 // decides the workload
	crashSeed uint64 // with seed, decides which unsynced writes survive each crash
	mode      crashMode
	onlyStep  int              // if not 0, the number of the one step to crash in, counting from 1
	without   string           // a syncSite to skip
	isControl bool             // crash as if that sync were skipped, but do it
	syncs     map[string][]int // if not nil, collects for each sync site the numbers of the steps that reach it
	crashedIn map[string]int   // if not nil, counts the crash states by step

	opts       Options
	stepNumber int // of the current step, or of the one that failed
	random     *rand.Rand
	mu         sync.Mutex // held in the disk's hook, which the partition's goroutines call too
	skipped    bool       // the current step or recovery has skipped a sync
}

// crashPoint is a copy of the disk just before op, or at the end of a step if op is zero.
// After a crash there, the log must match the model from before the step or from after it.
type crashPoint struct {
	disk          *sim.Disk
	step          string
	op            sim.Op
	before, after *model
	acked         int64 // the end of the appends that were acknowledged during the step
	inRecovery    bool  // op belongs to the recovery from an earlier crash in the step
}

func seededWorkload(disk *sim.Disk, seed uint64) *workload {
	opts := modes[[]string{"synced", "mapped", "synced", "mapped", "pwrite"}[seed%5]]
	return newWorkload(disk.Path(), opts, rand.New(rand.NewPCG(seed, 0)).IntN)
}

func (c *crashRun) runWithFakeTime(t *testing.T) (err error) {
	synctest.Test(t, func(*testing.T) { err = c.run() })
	return err
}

func (c *crashRun) run() error {
	disk := sim.New()
	defer disk.Mount()()
	w := seededWorkload(disk, c.seed)
	defer func() {
		if w.p != nil {
			_ = w.p.Close() // all that matters has been checked
		}
	}()
	next, err := w.prepare(disk, c.seed)
	if err != nil {
		return err
	}
	c.opts = w.opts
	const stepsPerRun = 30
	for c.stepNumber = 1; c.stepNumber <= cmp.Or(c.onlyStep, stepsPerRun); c.stepNumber++ {
		// Each step has a random source of its own, so that onlyStep repeats the crashes of a whole run.
		c.random = rand.New(rand.NewPCG(c.seed, c.crashSeed*stepsPerRun+uint64(c.stepNumber)))
		if err := c.runStep(disk, w, next); err != nil {
			return err
		}
		if w.keyed {
			next = w.nextStep(w.keyedChoices())
		} else {
			next = w.nextStep(crashSteps)
		}
	}
	return nil
}

// prepare returns the first step of a seed. Three seeds in four start by creating the log.
func (w *workload) prepare(disk *sim.Disk, seed uint64) (step, error) {
	tiered := seed&tieredSeed != 0
	if tiered {
		if err := w.addStore(); err != nil {
			return step{}, err
		}
	}
	if seed&keyedSeed != 0 {
		w.useKeys()
	}
	w.opts.KeyIndex = seed&indexedSeed != 0
	switch {
	case seed%4 != 3 || w.keyed:
		return step{"create", (*workload).open}, nil
	case tiered:
		return w.fillManifest()
	default:
		return w.imitateKafka(disk)
	}
}

// runStep runs one step to its end, and then checks the crashes that could have interrupted it.
func (c *crashRun) runStep(disk *sim.Disk, w *workload, s step) error {
	w.model.removable = nil
	before := w.model.clone()
	w.acked.Store(0)
	c.skipped = false
	points, err := c.crashPointsOf(disk, w.acked.Load, c.crashesBefore, func() error { return s.run(w) })
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	w.model.synced = max(w.model.synced, w.p.SyncedOffset())
	after := w.model.clone()
	if s.name == "adopt unsynced" { // Kafka's unsynced data is not guaranteed until adoption has finished
		points = nil
	}
	for _, point := range points {
		point.step, point.before, point.after = s.name, before, after
		if err := c.check(point); err != nil {
			return err
		}
	}
	if !c.crashesBefore(sim.Op{}) {
		return nil
	}
	return c.check(crashPoint{disk: disk.Kill(), step: "the end of " + s.name, before: after, after: after})
}

// crashesBefore reports whether the run's mode wants a crash before an operation of the workload.
func (c *crashRun) crashesBefore(op sim.Op) bool {
	if c.stepNumber < c.onlyStep {
		return false
	}
	switch c.mode {
	case crashEverywhere:
		return true
	case crashAfterSkip:
		return c.skipped
	case killBeforeSyncs, killThenCrash:
		return syncsMetadata(op)
	default:
		return false
	}
}

// syncsMetadata reports whether op syncs a directory or a side file.
func syncsMetadata(op sim.Op) bool {
	return op.Kind == sim.SyncDir || op.Kind == sim.Sync && strings.Contains(op.Path, "seglog.")
}

// crashPointsOf runs do, and returns a crash point for each wanted operation that changes the disk.
// Meanwhile it skips the sync site c.without, and adds the others to c.syncs.
func (c *crashRun) crashPointsOf(disk *sim.Disk, acked func() int64, wanted func(sim.Op) bool, do func() error) (points []crashPoint, err error) {
	namesSites := c.without != "" || c.syncs != nil
	disk.SetHook(func(op sim.Op) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if op.Changes() && wanted(op) {
			points = append(points, crashPoint{acked: acked(), disk: disk.Kill(), op: op})
		}
		isSync := op.Kind == sim.Sync || op.Kind == sim.SyncDir
		if !isSync || !namesSites {
			return nil
		}
		switch site := syncSite(); {
		case site == "":
		case site == c.without:
			c.skipped = true
			if !c.isControl {
				return sim.ErrSkip
			}
		case c.syncs != nil:
			c.syncs[site] = append(c.syncs[site], c.stepNumber)
		}
		return nil
	})
	err = do()
	synctest.Wait()
	disk.SetHook(nil)
	return points, err
}

// allCrashPoints runs do, and returns a crash point for each of its operations that changes the disk.
func allCrashPoints(disk *sim.Disk, do func() error) ([]crashPoint, error) {
	return new(crashRun).crashPointsOf(disk, func() int64 { return 0 }, func(sim.Op) bool { return true }, do)
}

// images returns the disks that a kill and three different power cuts leave at the crash point.
// Outside a full sweep, a crash point before an operation gets one of the four, at random.
func (point crashPoint) images(random *rand.Rand) []*sim.Disk {
	all := []*sim.Disk{point.disk.Kill(), point.disk.Crash(nil), point.disk.Crash(random), point.disk.Crash(random)}
	if sweep.Full() || point.op == (sim.Op{}) {
		return all
	}
	return []*sim.Disk{all[random.IntN(len(all))]}
}

func (c *crashRun) check(point crashPoint) error {
	switch {
	case c.crashedIn == nil:
	case point.inRecovery:
		c.crashedIn["recovery"]++
	default:
		c.crashedIn[point.step]++
	}
	if err := c.crashAt(point); err != nil {
		return fmt.Errorf("in %s, before %v: %w", point.step, point.op, err)
	}
	return nil
}

// crashAt checks a power cut at the crash point. At random, it also checks a second power cut
// during recovery, a kill in place of the power cut, or a flipped bit after it.
func (c *crashRun) crashAt(point crashPoint) error {
	durableEnd := max(point.before.synced, point.acked)
	kill := func() error {
		return c.checkRecovery(point, point.disk.Kill(), max(point.before.end, point.acked), durableEnd, true)
	}
	killsFirst := c.mode == killBeforeSyncs || c.mode == killThenCrash
	if killsFirst && !point.inRecovery {
		return kill()
	}
	image := point.disk.Crash(c.random)
	crashAgain := !point.inRecovery && c.random.IntN(40) == 0
	err := c.checkRecovery(point, image, durableEnd, durableEnd, crashAgain)
	extra := c.random.IntN(40)
	switch {
	case err != nil || point.inRecovery:
	case point.op == sim.Op{}:
		for target := range corruptionTargets {
			err = errors.Join(err, c.checkCorruption(point, durableEnd, target))
		}
	case extra == 0 || syncsMetadata(point.op) && extra < 3:
		err = kill()
	case extra < 12:
		err = c.checkCorruption(point, durableEnd, c.random.IntN(corruptionTargets))
	}
	return err
}

// matchingModel returns the model that p agrees with: the one from after the step, or else from before it.
func (point crashPoint) matchingModel(p *partition.Partition, lowestEnd int64) (*model, error) {
	check := func(state *model, lowestEnd int64) (*model, error) {
		state, err := point.partlyRewritten(state, p)
		if err != nil {
			return nil, err
		}
		return state, state.checkState(p, lowestEnd)
	}
	after, errAfter := check(point.after, min(lowestEnd, point.after.end))
	if errAfter == nil {
		return after, nil
	}
	before, errBefore := check(point.before, lowestEnd)
	if errBefore != nil {
		return nil, fmt.Errorf("not as before the step (%w), nor as after it (%w)", errBefore, errAfter)
	}
	return before, nil
}

// imitateKafka leaves only .log files in the workload's directory, with reserved
// space at their ends, and returns the step that adopts them.
func (w *workload) imitateKafka(disk *sim.Disk) (step, error) {
	err := w.open()
	for i := 0; i < 8 && err == nil; i++ {
		err = w.append()
	}
	err = errors.Join(err, w.p.Close())
	if err != nil {
		return step{}, err
	}
	adopt := step{[]string{"adopt", "adopt unsynced"}[w.choose(2)], (*workload).open}
	all, err := vfs.At(w.dir).List()
	for _, name := range all {
		path := filepath.Join(w.dir, name)
		data, readErr := vfs.At(path).ReadFile()
		err = errors.Join(err, readErr, vfs.At(path).Remove(), vfs.At(w.dir).SyncDir())
		if strings.HasSuffix(name, ".log") {
			if adopt.name != "adopt" {
				disk.SetHook(func(op sim.Op) error { return map[sim.Kind]error{sim.Sync: sim.ErrSkip}[op.Kind] })
			}
			err = errors.Join(err, vfs.At(path).WriteFile(bytes.NewReader(append(data, make([]byte, 100)...))), vfs.At(w.dir).SyncDir())
			disk.SetHook(nil)
		}
	}
	w.model.synced = w.model.end
	return adopt, err
}

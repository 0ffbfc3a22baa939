package partition_test

import (
	"cmp"
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
)

var crashStates = flag.Int("crash-states", 0,
	"check this many crash states in TestCrash, and a third as many in TestTierCrash, in place of the sample (12000 in a full sweep)")

// wantedCrashStates is how many states TestCrash must check, or 0 for its sample of seeds.
func wantedCrashStates() int { return cmp.Or(*crashStates, sweep.Size(0, 12_000)) }

// TestCrash runs seeded workloads on the simulated disk, cuts the power before
// every operation, and checks what is left against what had been acknowledged.
func TestCrash(t *testing.T) {
	t.Parallel()
	// The sample has each write mode, and seed 7 adopts a Kafka directory.
	s := &crashSweep{sample: []uint64{0, 1, 7, 9}, wantStates: wantedCrashStates()}
	wantSteps := []string{"create", "adopt", "recovery"}
	for _, step := range crashSteps {
		wantSteps = append(wantSteps, step.name)
	}
	s.run(t, wantSteps)
}

// crashSweep hands out the seeds of a crash test to parallel workers, and counts their crashes.
type crashSweep struct {
	// If wantStates is 0, the sweep runs the seeds in sample, which are chosen to reach every kind
	// of step between them. Otherwise it counts up from nextSeed until it has that many states.
	wantStates int
	sample     []uint64
	nextSeed   uint64

	mu        sync.Mutex
	states    int
	crashedIn map[string]int // by the name of the step
}

// run fails the test unless each of wantSteps was interrupted by a crash.
func (s *crashSweep) run(t *testing.T, wantSteps []string) {
	s.crashedIn = map[string]int{}
	t.Cleanup(func() { // after the parallel subtests
		t.Logf("%d crash states, by step: %v", s.states, s.crashedIn)
		for _, name := range wantSteps {
			if s.crashedIn[name] == 0 { // not require: FailNow in a clean-up hides the report
				t.Errorf("no crash in %s; add a seed that has this step to the sample", name)
			}
		}
	})
	for range runtime.GOMAXPROCS(0) {
		t.Run("worker", func(t *testing.T) {
			t.Parallel()
			for seed := range s.seeds {
				c := &crashRun{seed: seed, crashedIn: map[string]int{}}
				require.NoError(t, c.runWithFakeTime(t), "seed %d", seed)
				s.add(c.crashedIn)
			}
		})
	}
}

// seeds yields seeds that no other worker gets.
func (s *crashSweep) seeds(yield func(uint64) bool) {
	for {
		seed, ok := s.take()
		if !ok || !yield(seed) {
			return
		}
	}
}

func (s *crashSweep) take() (seed uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.states < s.wantStates:
		s.nextSeed++
		return s.nextSeed - 1, true
	case s.wantStates == 0 && len(s.sample) > 0:
		seed, s.sample = s.sample[0], s.sample[1:]
		return seed, true
	}
	return 0, false
}

func (s *crashSweep) add(crashedIn map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, states := range crashedIn {
		s.crashedIn[name] += states
		s.states += states
	}
}

// syncsForOthers matches the helpers that sync on behalf of several callers. Each caller is a site.
var syncsForOthers = regexp.MustCompile(`/meta\.|/engine\.\(\*\w+\)\.(syncDir|commitCold|commitSlots|writeSlots|rewriteManifest|allowGapsBelow|recordRewrite|commitRecordLocked)\b|\(\*syncer\)\.commit$`)

// syncSite names the calling sync by its call chain, from the function that wants it.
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
		if inPartition && !syncsForOthers.MatchString(frame.Function) {
			return strings.Join(chain, " < ")
		}
	}
}

var crashSteps = slices.Clip(append(slices.Clone(steps), step{"wait", func(w *workload) error {
	time.Sleep(w.opts.SyncInterval + time.Second) // on synctest's clock
	w.model.syncAll()
	return nil
}}))

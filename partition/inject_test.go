package partition_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// failures says which operations each error can come from.
var failures = map[error]func(sim.Op) bool{
	syscall.EIO:    func(sim.Op) bool { return true },
	syscall.ENOSPC: sim.Op.Changes,
	syscall.EMFILE: func(op sim.Op) bool { return op.Kind == sim.Open || op.Kind == sim.Create || op.Kind == sim.List },
	sim.ErrShort:   func(op sim.Op) bool { return op.Kind == sim.Write },
}

// TestEveryOperationFails fails each operation of each kind of step in turn. A step
// that fails must have changed nothing, or say that its outcome is unknown.
func TestEveryOperationFails(t *testing.T) {
	t.Parallel()
	tested := slices.CompactFunc(slices.Clone(steps), func(a, b step) bool { return a.name == b.name })
	tested = slices.DeleteFunc(tested, func(s step) bool { return s.name == "repair" }) // it has a test of its own
	const seeds = 5
	for seed := range seeds {
		for i, s := range tested {
			// The sample has appends with every seed, and so in every write mode, and each other step with one seed.
			inSample := s.name == "append" || i%seeds == seed
			if inSample || sweep.Full() {
				t.Run(fmt.Sprintf("seed %d, %s", seed, s.name), func(t *testing.T) {
					t.Parallel()
					failEachOperation(t, uint64(seed), s)
				})
			}
		}
	}
}

func failEachOperation(t *testing.T, seed uint64, s step) {
	for cause, applies := range failures {
		for n, hit := int64(1), true; hit; n++ {
			synctest.Test(t, func(t *testing.T) {
				var op sim.Op
				var err error
				op, hit, err = failOnce(seed, s, n, cause, applies)
				require.NoError(t, err, "%v at %v", cause, op)
			})
		}
	}
}

// failOnce runs a step in which the nth operation that applies fails with cause.
// If the step has fewer such operations, hit is false.
func failOnce(seed uint64, s step, n int64, cause error, applies func(sim.Op) bool) (failed sim.Op, hit bool, err error) {
	disk := sim.New()
	defer disk.Mount()()
	w := seededWorkload(disk, seed)
	if seed&keyedSeed != 0 {
		if _, err := w.prepare(disk, seed); err != nil {
			return failed, false, err
		}
	}
	if err := w.open(); err != nil {
		return failed, false, err
	}
	defer func() {
		_ = w.p.Close() // if it is still open
		if u := disk.Usage(); err == nil && u.Files+u.Mappings > 0 {
			err = fmt.Errorf("left open: %+v", u)
		}
	}()
	for _, prepare := range []func(*workload) error{(*workload).append, (*workload).appendTogether, (*workload).commit, (*workload).appendTogether, (*workload).append} {
		err = errors.Join(err, prepare(w))
		synctest.Wait()
	}
	if w.opts.KeyIndex { // so that the index has a file, and records that are in none
		err = errors.Join(err, w.reopen(), w.append())
		synctest.Wait()
	}
	if err != nil {
		return failed, false, err
	}

	var count atomic.Int64
	disk.SetHook(func(op sim.Op) error {
		isNth := applies(op) && count.Add(1) == n
		if isNth {
			failed = op
			return cause
		}
		return nil
	})
	point := crashPoint{step: s.name, before: w.model.clone()}
	stepErr := s.run(w)
	synctest.Wait()
	disk.SetHook(nil)
	point.after = w.model
	if err := w.resolveOutcome(point, s, stepErr); err != nil {
		return failed, false, fmt.Errorf("the step returned %w, and then: %w", stepErr, err)
	}

	// The partition must accept more records, and all that it then holds must survive a crash.
	if err := errors.Join(w.append(), w.sync(), w.model.checkState(w.p, w.model.end), w.model.checkKeys(w.p, w.model.start)); err != nil {
		return failed, false, err
	}
	image := disk.Crash(rand.New(rand.NewPCG(seed, uint64(n))))
	defer image.Mount()()
	p, err := partition.Open(image.Path("data", "log-0"), withStore(image.Path(), w.opts))
	if err == nil {
		err = errors.Join(w.model.checkState(p, w.model.end), w.model.checkBackups(image.Path(), false), p.Close())
	}
	return failed, count.Load() >= n, err
}

// resolveOutcome finds out whether a step that may have failed took effect, and sets w.model to match.
func (w *workload) resolveOutcome(point crashPoint, s step, stepErr error) (err error) {
	if errors.Is(stepErr, partition.ErrCorrupt) {
		return errors.New("it was called corruption")
	}
	unknown := errors.Is(stepErr, partition.ErrUnknownOutcome)
	switch {
	case stepErr == nil || s.name == "retain" && !unknown:
		point.before = point.after
	case s.name == "compact" || s.name == "erase": // one that fails may have rewritten some segments
	case !unknown && (s.name != "delete" || w.p.StartOffset() == point.before.start): // DeleteBefore can take effect and still report a failed unlink
		point.after = point.before
	}
	if unknown || w.p.Stats().Failed || s.name == "reopen" && stepErr != nil {
		_ = w.p.Close() // which reports the failure again
		w.p, err = partition.Open(w.dir, w.opts)
		if err != nil {
			return err
		}
	}
	w.model, err = point.matchingModel(w.p, point.before.end)
	if err != nil {
		return err
	}
	if !unknown && w.model.end != w.p.EndOffset() {
		return fmt.Errorf("the log ends at %d, not %d", w.p.EndOffset(), w.model.end)
	}
	w.model.truncate(w.p.EndOffset())
	return nil
}

func TestRepairThatFailsCanBeRunAgain(t *testing.T) {
	t.Parallel()
	base := sim.New().Use(t)
	dir := filled(t, base.Path("log"), 25)
	base.Rot(file(dir, 10, ".log"), 280, 1)
	base.Rot(file(dir, 20, ".log"), 180, 1)
	for n, hit := 1, true; hit; n++ {
		disk, dir := crash(t, base)
		var count atomic.Int64
		disk.SetHook(func(op sim.Op) error {
			return map[bool]error{true: syscall.EIO}[op.Changes() && count.Add(1) == int64(n)]
		})
		_, _ = partition.Repair(t.Context(), dir, partition.RepairOptions{})
		disk.SetHook(nil)
		hit = count.Load() >= int64(n)
		_, err := partition.Repair(t.Context(), dir, partition.RepairOptions{})
		require.NoError(t, err)
		requireGaps(t, dir, 25, partition.Range{From: 12, To: 13}, partition.Range{From: 21, To: 22})
	}
}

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
	for seed := range uint64(5) {
		for _, s := range tested {
			for cause, applies := range failures {
				for n, hit := int64(1), true; hit; n++ {
					synctest.Test(t, func(t *testing.T) {
						var op sim.Op
						var err error
						op, hit, err = failOnce(seed, s, n, cause, applies)
						require.NoError(t, err, "seed %d, %s, %v at %v", seed, s.name, cause, op)
					})
				}
			}
		}
	}
}

func failOnce(seed uint64, s step, n int64, cause error, applies func(sim.Op) bool) (failed sim.Op, hit bool, err error) {
	disk := sim.New()
	defer disk.Mount()()
	w := seededWorkload(disk, seed)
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
	if err != nil {
		return failed, false, err
	}

	var count atomic.Int64
	disk.SetHook(func(op sim.Op) error {
		if applies(op) && count.Add(1) == n {
			failed = op
			return cause
		}
		return nil
	})
	m := moment{before: w.model.clone()}
	stepErr := s.run(w)
	synctest.Wait()
	disk.SetHook(nil)
	m.after = w.model
	if err := w.settle(m, s, stepErr); err != nil {
		return failed, false, fmt.Errorf("the step returned %w, and then: %w", stepErr, err)
	}

	// The partition carries on, and all that it shows then survives a crash.
	if err := errors.Join(w.append(), w.sync(), w.model.holds(w.p, w.model.end)); err != nil {
		return failed, false, err
	}
	image := disk.Crash(rand.New(rand.NewPCG(seed, uint64(n))))
	defer image.Mount()()
	p, err := partition.Open(image.Path("data", "log-0"), w.opts)
	if err == nil {
		err = errors.Join(w.model.holds(p, w.model.end), w.model.backupsHold(image.Path(), false), p.Close())
	}
	return failed, count.Load() >= n, err
}

// settle finds out what a step that may have failed did, and leaves w in step again.
func (w *workload) settle(m moment, s step, stepErr error) (err error) {
	if errors.Is(stepErr, partition.ErrCorrupt) {
		return errors.New("it was called corruption")
	}
	unknown := errors.Is(stepErr, partition.ErrUnknownOutcome)
	switch {
	case stepErr == nil || s.name == "retain" && !unknown:
		m.before = m.after
	case !unknown && (s.name != "delete" || w.p.StartOffset() == m.before.start): // which reports a failed unlink too
		m.after = m.before
	}
	if unknown || w.p.Stats().Failed || s.name == "reopen" && stepErr != nil {
		_ = w.p.Close() // which reports the failure again
		if w.p, err = partition.Open(w.dir, w.opts); err != nil {
			return err
		}
	}
	if w.model, err = m.allows(w.p, m.before.end); err != nil {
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

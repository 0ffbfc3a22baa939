package partition_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// A seed with the bit keyedSeed has a workload on a compacted log, with a few keys.
const keyedSeed = 1 << 21

const tombstoneLife = 2 * time.Hour

// keyedSteps is what a keyed workload chooses from. It is a list of its own, so that the other
// seeds keep their steps.
var keyedSteps = []step{
	{"append", (*workload).append}, {"append", (*workload).append}, {"append", (*workload).append},
	{"append", (*workload).append}, {"append", (*workload).append}, {"append", (*workload).append},
	{"group", (*workload).appendTogether},
	{"roll", func(w *workload) error { return w.p.Roll() }},
	{"compact", (*workload).compact}, {"compact", (*workload).compact},
	{"erase", (*workload).erase},
	{"retain", (*workload).retain},
	{"delete", (*workload).deleteBefore},
	{"truncate", (*workload).truncate},
	{"alter", (*workload).alter},
	{"policy", (*workload).alterPolicy},
	{"commit", (*workload).commit},
	{"uncommit", (*workload).deleteCursor},
	{"reopen", (*workload).reopen},
	{"backup", (*workload).backup},
	{"repair", (*workload).repair},
}

// useKeys must come after addStore.
func (w *workload) useKeys() {
	w.keyed = true
	w.opts.Properties["cleanup.policy"] = "compact"
	w.opts.Properties["delete.retention.ms"] = fmt.Sprint(tombstoneLife.Milliseconds())
}

func (w *workload) compacts() bool { return w.keyed && w.model.overrides["cleanup.policy"] != "delete" }

func (w *workload) someKey() []byte {
	if !w.compacts() && w.choose(3) == 0 {
		return nil
	}
	return []byte([]string{"", "a", "b", "c", "d", "a long key"}[w.choose(6)])
}

func (w *workload) alterPolicy() error {
	policy := []string{"compact", "compact,delete", "delete"}[w.choose(3)]
	w.model.overrides["cleanup.policy"] = policy
	return w.p.Alter(map[string]string{"cleanup.policy": policy})
}

func (w *workload) compact() error {
	w.clock.Add(time.Duration(w.choose(2)) * tombstoneLife)
	if !w.compacts() {
		_, err := w.p.Compact(context.Background())
		return expect(err, partition.ErrSetting)
	}
	return w.removing(w.model.mayCompact, w.model.isSuperseded, func() (int64, error) {
		result, err := w.p.Compact(context.Background())
		return result.RemovedRecords, err
	})
}

func (w *workload) erase() error {
	key, third := w.someKey(), int64(w.choose(3))
	match := func(r Record) bool { return r.Offset%3 != third && r.Key != nil && bytes.Equal(r.Key, key) }
	return w.removing(match, match, func() (int64, error) { return w.p.Erase(context.Background(), match) })
}

func (m *model) isSuperseded(r Record) bool {
	return r.Key != nil && slices.ContainsFunc(m.records, func(newer Record) bool {
		return newer.Offset > r.Offset && newer.Key != nil && bytes.Equal(newer.Key, r.Key)
	})
}

func (m *model) mayCompact(r Record) bool {
	isHeld := slices.ContainsFunc(slices.Collect(maps.Values(m.cursors)), func(cursor int64) bool { return cursor <= r.Offset })
	return m.isSuperseded(r) || r.Key != nil && r.Value == nil && !isHeld
}

// removing runs a step that may remove some records and must remove others, and takes those that
// it did remove out of the model. run returns at least their number, or else -1.
func (w *workload) removing(may, must func(Record) bool, run func() (int64, error)) error {
	if w.opts.Tier != nil {
		clear(w.model.backups) // a backup shares the original's objects, which a rewrite deletes
	}
	live := w.model.between(w.model.start, w.model.end)
	w.model.removable = slices.DeleteFunc(live, func(r Record) bool { return !may(r) })
	required := slices.DeleteFunc(slices.Clone(w.model.removable), func(r Record) bool { return !must(r) })
	count, err := run()
	if err != nil {
		return err
	}
	before := len(w.model.records)
	if w.model.records, err = w.model.recordsLeftIn(w.p, w.model.removable); err != nil {
		return err
	}
	for _, r := range required {
		if len(w.model.between(r.Offset, r.Offset+1)) > 0 {
			return fmt.Errorf("offset %d was not removed", r.Offset)
		}
	}
	if removed := int64(before - len(w.model.records)); count >= 0 && count != removed {
		return fmt.Errorf("%d records were removed, and %d reported", removed, count)
	}
	return nil
}

// recordsLeftIn returns the model's records, with just those of removable that p has.
func (m *model) recordsLeftIn(p *partition.Partition, removable []Record) ([]Record, error) {
	found, err := collect(p, partition.Earliest)
	if err != nil {
		return nil, err
	}
	has := func(list []Record, r Record) bool {
		return slices.ContainsFunc(list, func(other Record) bool { return other.Offset == r.Offset })
	}
	left := slices.DeleteFunc(slices.Clone(m.records), func(r Record) bool { return has(removable, r) })
	for _, r := range removable {
		if has(found, r) || r.Offset < p.StartOffset() || r.Offset >= p.EndOffset() {
			left = append(left, r)
		}
	}
	slices.SortFunc(left, func(a, b Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return left, nil
}

// checkNewestValues checks that a compaction, finished or not, has changed the value of no key.
func checkNewestValues(before, after *model) error {
	newest := func(m *model) map[string]string {
		values := map[string]string{}
		for _, r := range m.between(after.start, after.end) {
			if r.Key != nil && r.Value == nil {
				delete(values, string(r.Key))
			} else if r.Key != nil {
				values[string(r.Key)] = string(r.Value)
			}
		}
		return values
	}
	if want, got := newest(before), newest(after); !maps.Equal(want, got) {
		return fmt.Errorf("the keys' values are %q; want %q", got, want)
	}
	return nil
}

// partlyRewritten returns state as p has it after a crash or a failure in a step that removes records
// one segment at a time.
func (point crashPoint) partlyRewritten(state *model, p *partition.Partition) (_ *model, err error) {
	if point.before == point.after || len(point.after.removable) == 0 {
		return state, nil
	}
	state = state.clone()
	if state.records, err = state.recordsLeftIn(p, point.after.removable); err != nil || point.step == "erase" {
		return state, err
	}
	return state, checkNewestValues(point.before, state)
}

// TestKeyedCrash is TestCrash for compaction and erasure, without a store and with one.
func TestKeyedCrash(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]*crashSweep{
		"local":  {sample: []uint64{keyedSeed + 3}, nextSeed: keyedSeed},
		"tiered": {sample: []uint64{keyedSeed + tieredSeed + 5}, nextSeed: keyedSeed + tieredSeed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.wantStates = wantedCrashStates() / 2
			s.run(t, []string{"compact", "erase", "recovery"})
		})
	}
}

// TestKeyedModel runs keyed workloads, and checks the writer and a read-only partition after each step.
func TestKeyedModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(10, 200)) {
		require.NoError(t, checkKeyedModel(keyedSeed+seed%2*tieredSeed+seed), "seed %d", seed)
	}
}

func checkKeyedModel(seed uint64) (err error) {
	disk := sim.New()
	defer disk.Mount()()
	w := seededWorkload(disk, seed)
	first, err := w.prepare(disk, seed)
	if err = cmp.Or(err, first.run(w)); err != nil {
		return err
	}
	defer func() { _ = w.p.Close() }()
	watcher, err := partition.Open(w.dir, withStore(w.root, Options{ReadOnly: true}))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, watcher.Close()) }()
	for i := range 80 {
		s, before := w.nextStep(w.keyedChoices()), w.model.clone()
		err = s.run(w)
		if err == nil && (s.name == "compact" || s.name == "retain") {
			err = checkNewestValues(before, w.model)
		}
		offset, at := w.someOffset(), w.someTime()
		for _, p := range []*partition.Partition{w.p, watcher} {
			err = errors.Join(err, w.model.checkState(p, w.model.end), w.model.checkLookups(p, offset, at))
		}
		if err != nil {
			return fmt.Errorf("step %d, %s: %w", i, s.name, err)
		}
	}
	_, err = partition.Verify(context.Background(), w.dir, partition.VerifyOptions{Tier: w.opts.Tier})
	return errors.Join(err, w.model.checkBackups(w.root, false), checkStoreCatchesUp(w.model, w.root, w.p))
}

// TestEveryOperationFailsInARewrite is TestEveryOperationFails for compaction and erasure.
func TestEveryOperationFailsInARewrite(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(1, 3)) {
		for _, s := range []step{{"compact", (*workload).compact}, {"erase", (*workload).erase}} {
			for _, tiered := range []uint64{0, tieredSeed}[:sweep.Size(1, 2)] {
				t.Run(fmt.Sprint(s.name, " ", keyedSeed+tiered+seed), func(t *testing.T) {
					t.Parallel()
					failEachOperation(t, keyedSeed+tiered+seed, s)
				})
			}
		}
	}
}

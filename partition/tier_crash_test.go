package partition_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/tier"
)

// From tieredSeed on, a workload has a store. It is a directory on the workload's
// own disk, so that a crash can also interrupt each request.
const tieredSeed = 1 << 20

// TestTierCrash is TestCrash through every step of upload, eviction and cold deletion.
func TestTierCrash(t *testing.T) {
	t.Parallel()
	s := &crashSweep{sample: []uint64{tieredSeed + 9}, nextSeed: tieredSeed, wantStates: wantedCrashStates() / 3}
	s.run(t, []string{"retain", "delete", "truncate", "backup", "recovery"})
}

// TestTierModel runs random steps over two tiers, and checks the writer and a read-only partition after each.
func TestTierModel(t *testing.T) {
	t.Parallel()
	checkProperty(t, func(rt *rapid.T) {
		disk := sim.New()
		defer disk.Mount()()
		checkTierModel(rt, disk.Path())
	})
}

func checkTierModel(rt *rapid.T, root string) {
	w := newWorkload(root, Options{}, func(n int) int { return rapid.IntRange(0, n-1).Draw(rt, "choice") })
	require.NoError(rt, errors.Join(w.addStore(), w.open()))
	defer func() { _ = w.p.Close() }()
	watcher, err := partition.Open(w.dir, withStore(w.root, Options{ReadOnly: true}))
	require.NoError(rt, err)
	defer func() { require.NoError(rt, watcher.Close()) }()
	for range 40 {
		require.NoError(rt, w.nextStep(steps).run(w))
		offset, at := w.someOffset(), w.someTime()
		for _, p := range []*partition.Partition{w.p, watcher} {
			require.NoError(rt, errors.Join(w.model.checkState(p, w.model.end), w.model.checkLookups(p, offset, at)))
		}
	}
	require.NoError(rt, checkStoreCatchesUp(w.model, w.root, w.p))
}

func (w *workload) addStore() error {
	w.opts.SegmentBytes = 600
	w.opts.Properties = map[string]string{"index.interval.bytes": "200", "retention.ms": "30h", "local.retention.bytes": "1000"}
	var err error
	w.opts.Tier, err = tier.Dir(filepath.Join(w.root, "cold"))
	return err
}

// fillManifest uploads segments until the manifest is short of room, and returns the
// retention step that has to rewrite it.
func (w *workload) fillManifest() (step, error) {
	const uploads = 25
	err := w.open()
	for i := 0; i <= uploads && err == nil; i++ {
		err = errors.Join(w.append(), w.p.Roll(), w.sync())
		if i < uploads {
			err = errors.Join(err, w.retain())
		}
	}
	return step{"retain", (*workload).retain}, err
}

// nextStep picks a step. With a store it picks retention more often, as only retention moves segments.
func (w *workload) nextStep(from []step) step {
	if w.opts.Tier != nil && w.choose(5) == 0 {
		return step{"retain", (*workload).retain}
	}
	return from[w.choose(len(from))]
}

// storeAt returns the store under root, or nil if there is none.
func storeAt(root string) tier.Store {
	if exists, _ := vfs.At(filepath.Join(root, "cold")).Exists(); !exists {
		return nil
	}
	store, _ := tier.Dir(filepath.Join(root, "cold"))
	return store
}

func withStore(root string, opts Options) Options {
	opts.Tier = storeAt(root)
	return opts
}

func tierOf(p *partition.Partition, offset int64) partition.Tier {
	for _, s := range p.Segments() {
		if s.BaseOffset <= offset && offset < s.NextOffset {
			return s.Tier
		}
	}
	return partition.TierLocal
}

// checkStoreCatchesUp checks that the remote manifest covers every evicted segment, and that after one
// retention run the store holds exactly the log's sealed segments, ready to be restored.
func checkStoreCatchesUp(state *model, root string, p *partition.Partition) error {
	ctx, store := context.Background(), storeAt(root)
	if store == nil {
		return nil
	}
	manifests, err := partition.Archives(ctx, store, p.ArchiveName())
	if err != nil {
		return err
	}
	for _, s := range p.Segments() {
		if s.Tier == partition.TierCold && (len(manifests) != 1 || manifests[0].EndOffset < s.NextOffset) {
			return fmt.Errorf("segment %d was evicted, and the store has only %v", s.BaseOffset, manifests)
		}
	}
	if _, err := p.Retain(ctx); err != nil {
		return err
	}
	state = state.clone()
	state.truncate(p.EndOffset())
	state.start = max(state.start, p.StartOffset())
	if slices.ContainsFunc(p.Settings(), func(s partition.Setting) bool { return strings.HasPrefix(s.Value, "compact") }) {
		removable := slices.DeleteFunc(slices.Clone(state.records), func(r Record) bool { return !state.mayCompact(r) })
		if state.records, err = state.recordsLeftIn(p, removable); err != nil {
			return err
		}
	}
	objects, stats := 0, p.Stats()
	for _, err := range store.List(ctx, "") {
		if err != nil {
			return err
		}
		objects++
	}
	if stats.BacklogSegments > 0 || objects != stats.ColdSegments+1 {
		return fmt.Errorf("after a retention run, the store has %d objects for %d segments, and %d wait", objects, stats.ColdSegments, stats.BacklogSegments)
	}
	dir := filepath.Join(root, "restored")
	if _, err := partition.Restore(ctx, store, p.ArchiveName(), dir); err != nil {
		return err
	}
	restored, err := partition.Open(dir, Options{ReadOnly: true, Tier: store})
	if err != nil {
		return err
	}
	got, err := collect(restored, partition.Earliest)
	segments := p.Segments()
	if want := state.between(state.start, segments[len(segments)-1].BaseOffset); err == nil && !slices.EqualFunc(got, want, sameRecord) {
		err = fmt.Errorf("a restore has %d records, not the %d that are sealed", len(got), len(want))
	}
	return errors.Join(err, restored.Close(), state.checkState(p, state.end))
}

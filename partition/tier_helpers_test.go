package partition_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/tier"
)

var errOutage = errors.New("the store is down")

// storeHook runs before each request, and again as "put done" after each put.
type storeHook func(ctx context.Context, op, name string) error

// testStore is a tier.Dir on a disk of its own, which counts requests and can be made to fail.
type testStore struct {
	tier.Store
	disk                     *sim.Disk
	hook                     atomic.Pointer[storeHook]
	requests, bytesRequested atomic.Int64
}

func newStore(t *testing.T) *testStore {
	disk := sim.New().Use(t)
	store, err := tier.Dir(disk.Path("cold"))
	require.NoError(t, err)
	return &testStore{Store: store, disk: disk}
}

func (s *testStore) on(hook storeHook) { s.hook.Store(&hook) }

func storeDown(context.Context, string, string) error { return errOutage }

func storeHangs(ctx context.Context, _, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}

func (s *testStore) run(ctx context.Context, op, name string) error {
	if op != "put done" {
		s.requests.Add(1)
	}
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, op, name)
	}
	return nil
}

func (s *testStore) Put(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	err := s.run(ctx, "put", name)
	if err == nil {
		err = s.Store.Put(ctx, name, data, size)
	}
	if err != nil {
		return err
	}
	return s.run(ctx, "put done", name)
}

func (s *testStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := s.run(ctx, "get", name); err != nil {
		return nil, err
	}
	s.bytesRequested.Add(length)
	return s.Store.Get(ctx, name, offset, length)
}

func (s *testStore) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	if err := s.run(ctx, "list", prefix); err != nil {
		return func(yield func(tier.Object, error) bool) { yield(tier.Object{}, err) }
	}
	return s.Store.List(ctx, prefix)
}

func (s *testStore) Delete(ctx context.Context, name string) error {
	if err := s.run(ctx, "delete", name); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name)
}

func isSegment(name string) bool { return strings.HasSuffix(name, ".segment") }

// segments returns the paths of the segments' objects, sorted.
func (s *testStore) segments(t *testing.T) (paths []string) {
	t.Helper()
	for o, err := range s.Store.List(t.Context(), "") {
		require.NoError(t, err)
		if isSegment(o.Name) {
			paths = append(paths, s.path(o.Name))
		}
	}
	slices.Sort(paths)
	return paths
}

func (s *testStore) path(name string) string { return s.disk.Path("cold", filepath.FromSlash(name)) }

// twoTiers is a partition of fill's records, ten to a segment, that keeps 20 on its disk.
type twoTiers struct {
	*partition.Partition
	disk  *sim.Disk
	dir   string
	opts  Options
	store *testStore
	clock *clock
}

func newTwoTiers(t *testing.T, records int) *twoTiers {
	l := &twoTiers{disk: sim.New().Use(t), store: newStore(t), clock: new(clock)}
	l.dir = l.disk.Path("log-0")
	l.opts = Options{
		SegmentBytes: 10 * batchSize, Tier: l.store, Clock: l.clock.Now,
		Properties: map[string]string{"index.interval.bytes": "250", "local.retention.bytes": "2000"},
	}
	l.Partition = open(t, l.dir, l.opts)
	fill(t, l.Partition, records)
	return l
}

// mostlyCold returns a log with offsets 0 to 79 cold, 80 to 89 in both tiers, and 90 to 99 active.
func mostlyCold(t *testing.T) *twoTiers {
	l := newTwoTiers(t, 100)
	runRetention(t, l.Partition)
	require.Equal(t, "ccccccccbl", tiers(l.Partition))
	return l
}

func (l *twoTiers) reopen(t *testing.T, opts Options) {
	l.Partition = reopen(t, l.Partition, l.dir, opts)
}

// restore returns what would be left if the disk were lost now.
func (l *twoTiers) restore(t *testing.T, name string) *partition.Partition {
	t.Helper()
	dir := sim.New().Use(t).Path("restored")
	_, err := partition.Restore(t.Context(), l.store, name, dir)
	require.NoError(t, err)
	return open(t, dir, l.opts)
}

// allCold reopens a partition with a store, and moves every record there.
func allCold(t *testing.T, p *partition.Partition, dir string) *partition.Partition {
	t.Helper()
	p = reopen(t, p, dir, Options{Tier: newStore(t), Retention: retention.Forever(), Properties: map[string]string{"local.retention.bytes": "0"}})
	require.NoError(t, p.Roll())
	runRetention(t, p)
	require.Zero(t, p.Stats().LocalBytes)
	return p
}

func runRetention(t *testing.T, p *partition.Partition) retention.Result {
	t.Helper()
	result, err := p.Retain(t.Context())
	require.NoError(t, err)
	return result
}

// tiers has the first letter of each segment's tier.
func tiers(p *partition.Partition) (letters string) {
	for _, s := range p.Segments() {
		letters += string(s.Tier[:1])
	}
	return letters
}

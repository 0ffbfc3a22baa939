package partition_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

// TestEverythingAtOnce is for the race detector. The simulated disk also catches a
// use after unmap, and counts what is left open.
func TestEverythingAtOnce(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, opts Options) {
		t.Run("simulated", func(t *testing.T) { stress(t, sim.New().Use(t).Path("log"), opts) })
		t.Run("real", func(t *testing.T) {
			dir := t.TempDir()
			stress(t, dir, opts)
			maps, _ := os.ReadFile("/proc/self/maps") // where there is one
			require.NotContains(t, string(maps), dir)
			descriptors, _ := os.ReadDir("/proc/self/fd")
			for _, d := range descriptors {
				target, _ := os.Readlink("/proc/self/fd/" + d.Name())
				require.False(t, strings.HasPrefix(target, dir), target)
			}
		})
	})
}

func stress(t *testing.T, dir string, opts Options) {
	opts.SegmentBytes, opts.Retention = 3000, retention.MaxBytes(20_000)
	opts.SyncInterval = min(opts.SyncInterval, time.Millisecond)
	opts.Properties = map[string]string{"index.interval.bytes": "200"}
	p := open(t, dir, opts)
	watcher := open(t, dir, Options{ReadOnly: true})
	ctx := t.Context()

	// With few cores, loops that never block starve the appends, and the test takes many times as long.
	yield := !sweep.Full()
	var group sync.WaitGroup
	// repeat calls do until the partition is closed. The allowed errors are those of losing a race.
	repeat := func(do func() error, allowed ...error) {
		group.Go(func() {
			for err := error(nil); !errors.Is(err, partition.ErrClosed); {
				err = do()
				if yield {
					runtime.Gosched()
				}
				ok := err == nil || errors.Is(err, partition.ErrClosed)
				for _, a := range allowed {
					ok = ok || errors.Is(err, a)
				}
				if !assert.True(t, ok, "%v", err) {
					return
				}
			}
		})
	}
	correct := func(r Record) { assert.Equal(t, value(r.Offset), r.Value) }
	// Appends trigger the rarer changes.
	triggers, appended := make(chan struct{}, 1), make(chan struct{}, 1<<16)
	for range 4 {
		repeat(func() error {
			end := p.EndOffset()
			err := p.AppendAt(end, Record{Value: value(end)}, Record{Value: value(end + 1)})
			if err == nil && len(appended) < 1<<15 {
				appended <- struct{}{}
			}
			return err
		}, partition.ErrConflict)
	}
	for _, p := range []*partition.Partition{p, watcher} {
		repeat(func() error {
			next := int64(-1)
			for r, err := range p.Follow(ctx, partition.Earliest) {
				if err != nil {
					return err
				}
				assert.True(t, next < 0 || r.Offset == next, "%d follows %d", r.Offset, next-1)
				correct(r)
				next = r.Offset + 1
			}
			return errors.New("Follow ended without an error")
		}, partition.ErrOutOfRange, partition.ErrTruncated, partition.ErrUnavailable)
		repeat(func() error {
			r, err := p.Get(ctx, p.StartOffset()+rand.Int64N(100))
			if err == nil {
				correct(r)
				_, err = p.OffsetAt(ctx, r.Time)
			}
			return err
		}, partition.ErrOutOfRange, partition.ErrUnavailable)
	}
	changes := []func() error{
		func() error { _, err := p.Retain(context.Background()); return err },
		func() error { return p.Alter(map[string]string{"segment.bytes": strconv.Itoa(1000 + rand.IntN(5000))}) },
		func() error { return p.TruncateFrom(p.EndOffset() - rand.Int64N(60)) },
		func() error { return p.DeleteBefore(p.StartOffset() + 5) },
		func() error { return p.CommitCursor("c", p.EndOffset()) },
		func() error { _, err := partition.Verify(ctx, dir, partition.VerifyOptions{}); return err },
		p.Roll, p.Sync,
	}
	for range 3 {
		repeat(func() error {
			_, open := <-triggers
			if !open {
				return partition.ErrClosed
			}
			return changes[rand.IntN(len(changes))]()
		}, partition.ErrOutOfRange, partition.ErrUnavailable)
	}

	for n := 0; n < sweep.Size(200, 1000) && !t.Failed(); n++ {
		<-appended
		if n%8 == 0 {
			select {
			case triggers <- struct{}{}:
			default:
			}
		}
	}
	require.NoError(t, errors.Join(p.Close(), watcher.Close()))
	close(triggers)
	group.Wait()
	p = open(t, dir, Options{})
	requireValues(t, readAll(t, p), p.StartOffset(), p.EndOffset())
	require.NoError(t, p.Close())
}

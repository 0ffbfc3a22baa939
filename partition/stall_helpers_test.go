package partition_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
)

// trap makes the next call of a user's code, or the next operation on a file, block or panic.
type trap struct {
	panics         bool
	armed, reached atomic.Bool
	released       chan struct{}
}

func (tr *trap) pass() {
	armed := tr.armed.Swap(false)
	if !armed {
		return
	}
	tr.reached.Store(true)
	if tr.panics {
		panic("a bug of the user's")
	}
	<-tr.released
}

// spring starts a call, and returns once that has met the trap.
func (tr *trap) spring(t *testing.T, call func() error) <-chan error {
	t.Helper()
	tr.armed.Store(true)
	result := background(call)
	require.True(t, tr.reached.Load(), "the call did not reach the trap")
	return result
}

// background starts a call, and returns when it has ended or waits. A panic becomes an error.
func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		defer func() {
			if recover() != nil {
				result <- errCallerPanicked
			}
		}()
		result <- call()
	}()
	synctest.Wait()
	return result
}

var errCallerPanicked = errors.New("the panic reached the caller")

func withTrap(t *testing.T, panics bool, test func(*testing.T, *trap)) {
	synctest.Test(t, func(t *testing.T) {
		tr := &trap{panics: panics, released: make(chan struct{})}
		defer synctest.Wait()
		defer close(tr.released)
		test(t, tr)
	})
}

func blockingAndPanicking(t *testing.T, test func(*testing.T, *trap)) {
	t.Run("blocks", func(t *testing.T) { withTrap(t, false, test) })
	t.Run("panics", func(t *testing.T) { withTrap(t, true, test) })
}

// onLog is a logger that passes each line to a function.
type onLog func(line string)

func (f onLog) Enabled(context.Context, slog.Level) bool { return true }
func (f onLog) WithAttrs([]slog.Attr) slog.Handler       { return f }
func (f onLog) WithGroup(string) slog.Handler            { return f }
func (f onLog) Handle(_ context.Context, r slog.Record) error {
	f(r.Message)
	return nil
}

func failSeals(disk *sim.Disk) {
	disk.SetHook(func(op sim.Op) error {
		if op.Changes() && strings.HasSuffix(op.Path, ".seal") {
			return syscall.EIO
		}
		return nil
	})
}

// requireUnhindered makes every call that needs neither a policy, a store nor an old segment,
// and requires that no time passes.
func requireUnhindered(t *testing.T, p *partition.Partition) {
	t.Helper()
	began, end := time.Now(), p.EndOffset()
	fill(t, p, 2)
	_, getErr := p.Get(t.Context(), end)
	_, cursorsErr := p.Cursors()
	require.NoError(t, errors.Join(
		getErr, cursorsErr, p.Sync(), p.CommitCursor("c", end), p.DeleteCursor("c"), p.Alter(map[string]string{"retention.ms": "-1"}),
		p.TruncateFrom(end+1), p.Roll(), p.DeleteBefore(p.StartOffset()),
	))
	require.Equal(t, end+1, p.Stats().EndOffset)
	require.Equal(t, end+1, p.Segments()[len(p.Segments())-1].BaseOffset)
	require.Zero(t, time.Since(began))
}

// requireCloseWakes starts a follower and the given calls, which must all wait, and then requires
// that Close returns, and ends each with ErrClosed.
func requireCloseWakes(t *testing.T, p *partition.Partition, calls ...func() error) {
	t.Helper()
	var results []<-chan error
	for _, call := range append(calls, func() error { return followToError(t.Context(), p) }) {
		result := background(call)
		require.Empty(t, result, "call %d does not wait", len(results))
		results = append(results, result)
	}
	began := time.Now()
	require.NoError(t, p.Close())
	require.LessOrEqual(t, time.Since(began), time.Second)
	for i, result := range results {
		require.ErrorIs(t, <-result, partition.ErrClosed, "call %d", i)
	}
}

func followToError(ctx context.Context, p *partition.Partition) error {
	for _, err := range p.Follow(ctx, partition.Latest) {
		if err != nil {
			return err
		}
	}
	return nil
}

func retainCall(p *partition.Partition) func() error {
	return func() error {
		_, err := p.Retain(context.Background())
		return err
	}
}

func dryRunCall(p *partition.Partition) func() error {
	return func() error {
		_, err := p.RetainDryRun(context.Background())
		return err
	}
}

func getCall(p *partition.Partition, offset int64) func() error {
	return func() error {
		_, err := p.Get(context.Background(), offset)
		return err
	}
}

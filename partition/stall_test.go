package partition_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/vfs/sim"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
)

func TestALoggerMayUseThePartition(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			var p *partition.Partition
			var once sync.Once
			opts.Logger = slog.New(onLog(func(line string) {
				once.Do(func() {
					_, err := p.Append(Record{Value: []byte(line)})
					assert.NoError(t, errors.Join(err, p.Sync(), p.CommitCursor("logged", 2)))
				})
			}))
			p = open(t, disk.Path("log"), opts)
			fill(t, p, 1)
			failSeals(disk)
			require.NoError(t, p.Roll())
			synctest.Wait()
			require.Contains(t, string(readAll(t, p)[1].Value), "seal will be written later")
		})
	})
}

func TestALoggerHoldsUpNoCall(t *testing.T) {
	inEachMode(t, func(t *testing.T, opts Options) {
		blockingAndPanicking(t, func(t *testing.T, tr *trap) {
			disk := sim.New().Use(t)
			opts.Logger = slog.New(onLog(func(string) { tr.pass() }))
			p := open(t, disk.Path("log"), opts)
			fill(t, p, 1)
			failSeals(disk)
			require.NoError(t, <-tr.spring(t, p.Roll))
			disk.SetHook(nil)
			requireUnhindered(t, p)
			requireCloseWakes(t, p)
		})
	})
}

func TestALoggerHearsOfAFailedSyncOfTheTimer(t *testing.T) {
	blockingAndPanicking(t, func(t *testing.T, tr *trap) {
		disk := sim.New().Use(t)
		p := open(t, disk.Path("log"), Options{SyncInterval: time.Second, Logger: slog.New(onLog(func(string) { tr.pass() }))})
		fill(t, p, 1)
		disk.SetHook(func(sim.Op) error { return syscall.EIO })
		tr.armed.Store(true)
		time.Sleep(2 * time.Second)
		disk.SetHook(nil)
		require.True(t, tr.reached.Load())
		require.ErrorIs(t, p.Sync(), partition.ErrFailed)
		require.ErrorIs(t, p.Close(), partition.ErrUnknownOutcome)
	})
}

func trappedPolicy(tr *trap) retention.Policy {
	return retention.Func(func(retention.Log) int {
		tr.pass()
		return 0
	})
}

func TestAPolicyHoldsUpOnlyTheCallsThatNeedIt(t *testing.T) {
	withTrap(t, false, func(t *testing.T, tr *trap) {
		dir := filled(t, sim.New().Use(t).Path("log"), 25)
		p := open(t, dir, Options{DiskBudget: 1 << 20, Retention: trappedPolicy(tr)})
		tr.spring(t, retainCall(p))
		requireUnhindered(t, p)
		requireCloseWakes(t, p, retainCall(p), dryRunCall(p), func() (err error) {
			for err == nil { // until the budget is full
				_, err = p.Append(Record{Value: make([]byte, 100_000)})
			}
			return err
		})
	})
	withTrap(t, false, func(t *testing.T, tr *trap) {
		p := open(t, filled(t, sim.New().Use(t).Path("log"), 25), Options{ReadOnly: true, Retention: trappedPolicy(tr)})
		tr.spring(t, dryRunCall(p))
		requireFilled(t, p, 0, 25)
		requireCloseWakes(t, p, dryRunCall(p))
	})
}

func TestCloseDoesNotWaitLongForThePolicyOfAnAsyncAppend(t *testing.T) {
	withTrap(t, false, func(t *testing.T, tr *trap) {
		p := open(t, sim.New().Use(t).Path("log"), Options{DiskBudget: 1 << 20, Retention: trappedPolicy(tr)})
		tr.armed.Store(true)
		var pending []*partition.Pending
		for range 30 {
			pending = append(pending, p.AppendAsync(t.Context(), Record{Value: make([]byte, 100_000)}))
		}
		synctest.Wait()
		require.True(t, tr.reached.Load())
		began := time.Now()
		require.NoError(t, p.Close())
		require.Equal(t, time.Second, time.Since(began))
		requireResult(t, pending[0], 0)
		_, err := pending[29].Wait(t.Context())
		require.ErrorIs(t, err, partition.ErrClosed)
	})
}

func TestEvictionForAnAppendDoesNotWaitForThePolicy(t *testing.T) {
	withTrap(t, false, func(t *testing.T, tr *trap) {
		p := open(t, sim.New().Use(t).Path("log"), Options{DiskBudget: 1 << 20, Tier: newStore(t), Retention: trappedPolicy(tr)})
		appendLarge := func() {
			for range 7 {
				_, err := p.Append(Record{Value: make([]byte, 100_000)})
				require.NoError(t, err)
			}
		}
		appendLarge()
		tr.spring(t, retainCall(p))
		appendLarge()
		require.Contains(t, tiers(p), "c")
	})
}

func TestAPolicyThatPanicsIsAnError(t *testing.T) {
	withTrap(t, true, func(t *testing.T, tr *trap) {
		p := open(t, filled(t, sim.New().Use(t).Path("log"), 25), Options{Retention: trappedPolicy(tr)})
		scheduled := func() (err error) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			retention.Run(ctx, 0, func(failure error) { err = failure; stop() }, p)
			return err
		}
		for _, call := range []func() error{retainCall(p), dryRunCall(p), scheduled} {
			require.ErrorContains(t, <-tr.spring(t, call), "the retention policy panicked: a bug of the user's")
			requireUnhindered(t, p)
		}
		runRetention(t, p)
	})
}

func TestAStoreHoldsUpOnlyTheCallsThatNeedIt(t *testing.T) {
	for name, test := range map[string]struct {
		op   string
		call func(*partition.Partition) func() error
	}{
		"upload":    {"put", retainCall},
		"read back": {"get", retainCall},
		"delete":    {"delete", retainCall},
		"read":      {"get", func(p *partition.Partition) func() error { return getCall(p, 5) }},
		"download":  {"get", func(p *partition.Partition) func() error { return func() error { return p.TruncateFrom(15) } }},
	} {
		t.Run(name, func(t *testing.T) {
			blockingAndPanicking(t, func(t *testing.T, tr *trap) {
				l := mostlyCold(t)
				fill(t, l.Partition, 5)
				l.store.on(func(_ context.Context, op, _ string) error {
					if op == test.op {
						tr.pass() // which ignores the context, as a dead mount does
					}
					return nil
				})
				call := test.call(l.Partition)
				result := tr.spring(t, call)
				requireUnhindered(t, l.Partition)
				if !tr.panics {
					requireCloseWakes(t, l.Partition, call)
					return
				}
				err := <-result
				require.ErrorIs(t, err, partition.ErrUnavailable)
				require.ErrorContains(t, err, "a bug of the user's")
				require.NoError(t, call())
			})
		})
	}
}

func TestAStoreThatPanicsInAReadAheadFailsNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		p := open(t, sim.New().Use(t).Path("log"), Options{Tier: store, Properties: map[string]string{"local.retention.bytes": "0"}})
		for range 200 {
			_, err := p.Append(Record{Value: make([]byte, 10_000)})
			require.NoError(t, err)
		}
		require.NoError(t, p.Roll())
		runRetention(t, p)
		var reading atomic.Bool
		var panics atomic.Int32
		reading.Store(true)
		store.on(func(context.Context, string, string) error {
			time.Sleep(time.Millisecond) // so that a read-ahead outlasts the read that started it
			if !reading.Load() {
				panics.Add(1)
				panic("a bug of the user's")
			}
			return nil
		})
		for _, err := range p.Records(t.Context(), 0) {
			require.NoError(t, err)
			reading.Store(false)
			time.Sleep(time.Second)
			reading.Store(true)
		}
		require.Positive(t, panics.Load())
	})
}

// Retain reads the clock several times, and each is tried.
func TestAClockHoldsUpOnlyItsCaller(t *testing.T) {
	for skip, reached := int32(0), true; reached; skip++ {
		blockingAndPanicking(t, func(t *testing.T, tr *trap) {
			l := mostlyCold(t)
			var countdown atomic.Int32
			l.opts.Clock = func() time.Time {
				left := countdown.Add(-1)
				if left == 0 {
					tr.armed.Store(true)
					tr.pass()
				}
				return epoch
			}
			l.reopen(t, l.opts)
			fill(t, l.Partition, 5)
			countdown.Store(skip + 1)
			result := background(retainCall(l.Partition))
			countdown.Store(0)
			reached = tr.reached.Load()
			requireUnhindered(t, l.Partition)
			if reached && tr.panics {
				require.ErrorIs(t, <-result, errCallerPanicked)
				runRetention(t, l.Partition)
			}
			require.True(t, reached || skip > 2)
			requireCloseWakes(t, l.Partition)
		})
	}
}

func TestAClockThatPanicsInOpenLeavesNothingOpen(t *testing.T) {
	disk := sim.New().Use(t)
	dir := filled(t, disk.Path("log"), 5)
	for _, readOnly := range []bool{false, true} {
		require.Panics(t, func() { open(t, dir, Options{ReadOnly: readOnly, Clock: func() time.Time { panic("a bug") }}) })
		require.Zero(t, disk.Usage().Files)
	}
	requireFilled(t, open(t, dir, Options{}), 0, 5)
}

func TestAClockDoesNotStopAWatcher(t *testing.T) {
	blockingAndPanicking(t, func(t *testing.T, tr *trap) {
		dir := sim.New().Use(t).Path()
		replace(t, file(dir, 0, ".log"), encode(t, 0, Record{Value: value(0)}))
		p := open(t, dir, Options{ReadOnly: true, Clock: func() time.Time { tr.pass(); return epoch }})
		tr.armed.Store(true)
		time.Sleep(time.Minute)
		require.True(t, tr.reached.Load(), "by the poll in the background")
		requireFilled(t, p, 0, 1)
		requireCloseWakes(t, p)
	})
}

func trapOp(disk *sim.Disk, tr *trap, kind sim.Kind, path string) {
	disk.SetHook(func(op sim.Op) error {
		if op.Kind == kind && op.Path == path {
			tr.pass()
		}
		return nil
	})
}

// refuseMappings makes every read a system call, which a hook can stall.
func refuseMappings(op sim.Op) error {
	if op.Kind == sim.Map {
		return syscall.ENOMEM
	}
	return nil
}

func TestAStalledReadHoldsUpOnlyItsReader(t *testing.T) {
	for name, stalled := range map[string]struct {
		kind   sim.Kind
		base   int64
		suffix string
	}{
		"opening an old segment": {sim.Open, 0, ".log"},
		"reading its index":      {sim.Read, 0, ".index"},
		"reading an old segment": {sim.Read, 0, ".log"},
		"reading the active one": {sim.Read, 20, ".log"},
	} {
		setup := func(t *testing.T, tr *trap, opts Options) *partition.Partition {
			disk := sim.New().Use(t)
			dir := filled(t, disk.Path("log"), 25)
			disk.SetHook(func(op sim.Op) error {
				if op.Kind == stalled.kind && op.Path == "log/"+file("", stalled.base, stalled.suffix) {
					tr.pass()
				}
				return refuseMappings(op)
			})
			opts.DiskBudget = 1 << 20
			p := open(t, dir, opts)
			tr.spring(t, getCall(p, stalled.base+1))
			return p
		}
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, opts Options) {
				withTrap(t, false, func(t *testing.T, tr *trap) {
					p := setup(t, tr, opts)
					fill(t, p, 1)
					require.NoError(t, errors.Join(p.Roll(), p.Sync()))
					requireUnhindered(t, p)
					runRetention(t, p)
					requireCloseWakes(t, p)
				})
				withTrap(t, false, func(t *testing.T, tr *trap) {
					p := setup(t, tr, opts)
					began := time.Now()
					require.NoError(t, errors.Join(p.Roll(), p.DeleteBefore(25)))
					require.Zero(t, time.Since(began))
					require.Equal(t, []int64{25}, bases(p), "the segment is dropped under its reader")
				})
			})
			if stalled.base == 20 {
				return // every call on a read-only partition needs the active segment, to find the end
			}
			withTrap(t, false, func(t *testing.T, tr *trap) {
				p := setup(t, tr, Options{ReadOnly: true})
				require.NoError(t, errors.Join(getCall(p, 15)(), dryRunCall(p)()))
				requireCloseWakes(t, p)
			})
		})
	}
}

func TestCloseWakesTheCallsBehindAStalledPoll(t *testing.T) {
	withTrap(t, false, func(t *testing.T, tr *trap) {
		disk := sim.New().Use(t)
		p := open(t, filled(t, disk.Path("log"), 25), Options{ReadOnly: true})
		trapOp(disk, tr, sim.Open, "log/seglog.checkpoint")
		tr.armed.Store(true)
		time.Sleep(time.Minute)
		require.True(t, tr.reached.Load())
		requireCloseWakes(t, p, getCall(p, 5), dryRunCall(p), func() error { return p.Backup(t.Context(), disk.Path("copy")) })

		tr.released <- struct{}{}
		synctest.Wait()
		require.Zero(t, disk.Usage().Files, "the poll releases the files when it ends")
	})
}

package topic_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"strings"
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
	"github.com/seglog/seglog/tier"
	"github.com/seglog/seglog/topic"
)

// trap makes one call of a user's code, or one read of a file, block or panic.
type trap struct {
	armed   atomic.Pointer[string]
	panics  bool
	release chan struct{}
}

func (p *trap) pass(place string) {
	if armed := p.armed.Load(); armed == nil || *armed != place || !p.armed.CompareAndSwap(armed, nil) {
		return
	}
	if p.panics {
		panic("trapped")
	}
	<-p.release
}

func (p *trap) Write(text []byte) (int, error) {
	p.pass("logger")
	return len(text), nil
}

// trappedStore ignores its context while it is trapped.
type trappedStore struct {
	tier.Store
	trap *trap
}

func (s trappedStore) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	s.trap.pass("store")
	return s.Store.Get(ctx, name, offset, length)
}

func (s trappedStore) List(ctx context.Context, prefix string) iter.Seq2[tier.Object, error] {
	s.trap.pass("store")
	return s.Store.List(ctx, prefix)
}

// trappedDir has the topics "orders" and "old", with cold segments, and a trap in every option.
type trappedDir struct {
	*topic.Dir
	t      *testing.T
	disk   *sim.Disk
	trap   *trap
	orders *topic.Topic
}

func newTrappedDir(t *testing.T, panics bool) *trappedDir {
	disk, p := sim.New().Use(t), &trap{panics: panics, release: make(chan struct{})}
	opts := tiered(t, sim.New().Use(t))
	opts.Defaults.Tier, opts.Defaults.Logger = trappedStore{opts.Defaults.Tier, p}, slog.New(slog.NewTextHandler(p, nil))
	opts.Defaults.Retention = retention.Func(func(retention.Log) int {
		p.pass("policy")
		return 0
	})
	opts.Configure = func(string, int, *partition.Options) { p.pass("configure") }
	d := open(t, disk, opts)
	coldTopic(t, d, "old")
	tp := coldTopic(t, d, "orders")
	time.Sleep(time.Second) // for the poll that follows opening a topic
	disk.SetHook(func(op sim.Op) error {
		p.pass(op.String())
		return nil
	})
	return &trappedDir{d, t, disk, p, tp}
}

const readOfTopicFile = "read data/orders.topic"

// trappedCalls has, for each call, the place where it is trapped.
var trappedCalls = map[string]struct {
	place string
	call  func(*trappedDir) error
}{
	"ResetToTime": {"store", func(d *trappedDir) error { return d.orders.Group("audit").ResetToTime(d.t.Context(), time.Unix(1, 0)) }},
	"Restore":     {"store", func(d *trappedDir) error { return errorOf(d.Restore(d.t.Context(), "other")) }},
	"Delete":      {"store", func(d *trappedDir) error { return d.Delete("old") }},
	"Poll": {"store", func(d *trappedDir) error {
		m, err := d.orders.Group("audit").Join(topic.MemberOptions{})
		for err == nil {
			_, err = m.Poll(d.t.Context())
		}
		return err
	}},
	"Retain": {"policy", func(d *trappedDir) error { return errorOf(d.Retain(d.t.Context())) }},
	"Create": {"configure", func(d *trappedDir) error { return errorOf(d.Create("other", topic.Config{Partitions: 2})) }},
	"Grow":   {"configure", func(d *trappedDir) error { return errorOf(d.orders.Grow(4, topic.GrowOptions{MoveKeys: true})) }},
	"Reopen": {"configure", func(d *trappedDir) error { return d.orders.Reopen(0) }},
	"Append": {"partitioner", func(d *trappedDir) error {
		place := func([]byte, int) int { d.trap.pass("partitioner"); return 0 }
		return errorOf(must(d.Create("other", topic.Config{Partitioner: topic.Partitioner{Name: "own", Place: place}}))(d.t).Append(keyed("k")))
	}},
	"a warning": {"logger", func(d *trappedDir) error {
		d.disk.SetHook(func(op sim.Op) error { return map[string]error{"read data/old.topic": syscall.EIO}[op.String()] })
		time.Sleep(2 * time.Second)
		d.disk.SetHook(nil)
		return nil
	}},
	"Alter":    {readOfTopicFile, func(d *trappedDir) error { return d.orders.Alter(nil, "segment.ms") }},
	"Backup":   {readOfTopicFile, func(d *trappedDir) error { return d.orders.Backup(d.t.Context(), d.disk.Path("copy")) }},
	"the poll": {readOfTopicFile, func(*trappedDir) error { time.Sleep(2 * time.Second); return nil }},
}

func TestOnlyTheCallThatNeedsSomethingWaitsForIt(t *testing.T) {
	for name, c := range trappedCalls {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newTrappedDir(t, false)
				var calls sync.WaitGroup
				defer time.Sleep(time.Second) // for what the trap has held to end
				defer calls.Wait()
				defer close(d.trap.release)
				d.trap.armed.Store(&c.place)
				calls.Go(func() { _ = c.call(d) })
				time.Sleep(3 * time.Second)
				require.Nil(t, d.trap.armed.Load(), "the trap was not reached")

				began := time.Now()
				must(d.orders.Append(keyed("first")))(t)
				must(d.Ensure("orders", topic.Config{Partitioner: topic.Jump()}))(t)
				require.NoError(t, d.orders.Alter(map[string]string{"segment.ms": "1h"}))
				require.NoError(t, d.orders.Group("billing").Reset(partition.Latest))
				join(t, d.orders, topic.MemberOptions{}).Leave()
				m := join(t, d.orders, topic.MemberOptions{})
				must(d.orders.Grow(3, topic.GrowOptions{MoveKeys: true}))(t)
				must(d.Create("new", topic.Config{}))(t)
				must(d.Topics())(t)
				require.Zero(t, time.Since(began))

				require.NoError(t, topic.Alter(d.disk.Path("data"), "new", map[string]string{"segment.ms": "7"}))
				time.Sleep(time.Second)
				require.Equal(t, "7 override", setting(t, must(d.Topic("new"))(t), "segment.ms"))

				calls.Go(func() { assert.ErrorIs(t, errorOf(m.Poll(t.Context())), partition.ErrClosed) })
				began = time.Now()
				require.NoError(t, d.Close())
				require.Less(t, time.Since(began), 5*time.Second)
			})
		})
	}
}

func TestAPanicReachesOnlyTheCaller(t *testing.T) {
	for name, c := range trappedCalls {
		if c.place == readOfTopicFile { // which runs no code of a user's
			continue
		}
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newTrappedDir(t, true)
				d.trap.armed.Store(&c.place)
				err := func() (err error) {
					defer func() {
						if value := recover(); value != nil {
							err = errors.New(value.(string))
						}
					}()
					return c.call(d)
				}()
				require.Nil(t, d.trap.armed.Load(), "the trap was not reached")
				if hasCaller := name != "a warning"; hasCaller {
					require.ErrorContains(t, err, "trapped")
				}
				must(d.orders.Append(keyed("first")))(t)
				must(d.orders.Grow(3, topic.GrowOptions{MoveKeys: true}))(t)
				must(d.Ensure("other", topic.Config{}))(t)
				require.NoError(t, d.Close())
			})
		})
	}
}

func TestAStalledChangeHoldsUpNoOtherTopicAndCloseWakesItsWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newTrappedDir(t, false)
		d.trap.armed.Store(new("sync data/orders.topic"))
		var stalled, waiters sync.WaitGroup
		stalled.Go(func() { _ = d.orders.Alter(map[string]string{"segment.ms": "1h"}) })
		synctest.Wait()

		must(must(d.Create("new", topic.Config{}))(t).Append(keyed("first")))(t)
		require.NoError(t, d.Delete("old"))
		must(d.orders.Append(value("no key")))(t)
		join(t, d.orders, topic.MemberOptions{}).Leave()

		waiters.Go(func() { assert.ErrorIs(t, errorOf(d.orders.Append(keyed("first"))), partition.ErrClosed) })
		waiters.Go(func() { assert.ErrorIs(t, d.Delete("orders"), partition.ErrClosed) })
		follower := must(d.orders.Partitions()[0].NewReader(partition.Latest, partition.ReaderOptions{Follow: true}))(t)
		waiters.Go(func() { assert.ErrorIs(t, errorOf(follower.Read(t.Context())), partition.ErrClosed) })
		synctest.Wait()
		stalled.Go(func() { assert.NoError(t, d.Close()) })
		waiters.Wait()
		require.ErrorIs(t, errorOf(topic.Open(d.disk.Path("data"), topic.Options{})), partition.ErrLocked, "a write is still under way")
		close(d.trap.release)
		stalled.Wait()
	})
}

func TestALoggerMayUseTheDir(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := sim.New().Use(t)
		var d *topic.Dir
		d = open(t, disk, topic.Options{Defaults: partition.Options{Logger: slog.New(slog.NewTextHandler(writerFunc(func(text []byte) {
			assert.NoError(t, errorOf(must(d.Ensure("orders", topic.Config{}))(t).Append(keyed(string(text)))))
		}), nil))}})
		must(d.Create("orders", topic.Config{}))(t)
		var failed atomic.Bool
		disk.SetHook(func(op sim.Op) error {
			if op.Kind == sim.Remove && strings.HasSuffix(op.Path, ".log") && !failed.Swap(true) {
				return syscall.EIO
			}
			return nil
		})
		require.NoError(t, d.Delete("orders"))
		synctest.Wait()
		require.Equal(t, []int64{1}, ends(must(d.Topic("orders"))(t)))
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(text []byte) (int, error) {
	f(text)
	return len(text), nil
}

func TestEnsureBesideAFirstKeyedAppend(t *testing.T) {
	for range 10 {
		synctest.Test(t, func(t *testing.T) {
			disk := sim.New().Use(t)
			d := open(t, disk, topic.Options{})
			disk.SetHook(func(op sim.Op) error {
				if op.Kind == sim.Sync && strings.HasSuffix(op.Path, ".topic") {
					time.Sleep(time.Millisecond)
				}
				return nil
			})
			var calls sync.WaitGroup
			for _, name := range []string{"a", "a", "a", "b", "b"} {
				calls.Go(func() {
					if tp, err := d.Ensure(name, topic.Config{}); assert.NoError(t, err) {
						assert.NoError(t, errors.Join(errorOf(tp.Append(keyed("k"))), topic.Alter(disk.Path("data"), name, nil)))
					}
				})
			}
			calls.Wait()
			require.Equal(t, []int64{3}, ends(must(d.Topic("a"))(t)))
		})
	}
}

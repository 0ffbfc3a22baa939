package raftstore_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/raftstore"
	"github.com/seglog/seglog/internal/testkit/sweep"
	"github.com/seglog/seglog/partition/partitiontest"
)

// history is a state machine that keeps every command.
type history struct {
	mu       sync.Mutex
	commands []string
}

func (h *history) list() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.commands)
}

func (h *history) Apply(e *raft.Log) any {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.commands = append(h.commands, string(e.Data))
	return nil
}

func (h *history) Snapshot() (raft.FSMSnapshot, error) { return snapshot(h.list()), nil }

func (h *history) Restore(r io.ReadCloser) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.commands = nil
	return json.NewDecoder(r).Decode(&h.commands)
}

type snapshot []string

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	return errors.Join(json.NewEncoder(sink).Encode(s), sink.Close())
}

func (snapshot) Release() {}

// watchedStore counts the shapes of DeleteRange, so that a test knows what it has exercised.
type watchedStore struct {
	*raftstore.Store
	deleted *deletions
}

type deletions struct{ prefixes, suffixes, wholeLogs atomic.Int32 }

func (s watchedStore) DeleteRange(from, to uint64) error {
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	switch {
	case from > first:
		s.deleted.suffixes.Add(1)
	case to < last:
		s.deleted.prefixes.Add(1)
	default:
		s.deleted.wholeLogs.Add(1)
	}
	return s.Store.DeleteRange(from, to)
}

// withoutPipeline avoids the in-memory transport's pipeline, which waits on a timer while it
// holds a mutex. The clock of a synctest bubble would never reach that timer.
type withoutPipeline struct{ *raft.InmemTransport }

func (withoutPipeline) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

type node struct {
	*raft.Raft
	address   raft.ServerAddress
	disk      *partitiontest.Disk
	snapshots *raft.InmemSnapshotStore
	transport *raft.InmemTransport
	store     *raftstore.Store
	history   *history
}

// cluster is three nodes in a synctest bubble, where waiting takes no real time.
type cluster struct {
	t            *testing.T
	nodes        []*node
	deleted      deletions
	proposed     int
	acknowledged []string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t}
	var members raft.Configuration
	for _, name := range []string{"a", "b", "c"} {
		n := &node{disk: partitiontest.NewDisk(t), snapshots: raft.NewInmemSnapshotStore()}
		n.address, n.transport = raft.NewInmemTransport(raft.ServerAddress(name))
		c.nodes = append(c.nodes, n)
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(name), Address: n.address})
	}
	for _, n := range c.nodes {
		c.start(n)
		require.NoError(t, n.BootstrapCluster(members).Error())
	}
	c.heal()
	t.Cleanup(func() {
		for _, n := range c.nodes {
			require.NoError(t, errors.Join(n.Shutdown().Error(), n.store.Close()))
		}
	})
	return c
}

func (c *cluster) start(n *node) {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.LogLevel = raft.ServerID(n.address), io.Discard, "off"
	config.TrailingLogs, config.SnapshotInterval = 5, 24*time.Hour // the tests take the snapshots
	var err error
	n.store, err = raftstore.Open(n.disk.Path("raft"), raftstore.Options{SegmentBytes: 2 << 10})
	require.NoError(c.t, err)
	n.history = new(history)
	n.Raft, err = raft.NewRaft(config, n.history, watchedStore{n.store, &c.deleted}, n.store, n.snapshots, withoutPipeline{n.transport})
	require.NoError(c.t, err)
}

// crash cuts the power of some nodes at one instant, and restarts them.
func (c *cluster) crash(nodes ...*node) {
	for _, n := range nodes {
		c.isolate(n)
	}
	for _, n := range nodes {
		require.NoError(c.t, n.Shutdown().Error()) // first, as Raft panics if it cannot store its term
		n.disk.PowerCut()
		_ = n.store.Close() // only ends its goroutines
		c.start(n)
	}
	c.heal()
}

func (c *cluster) isolate(n *node) {
	n.transport.DisconnectAll()
	for _, other := range c.nodes {
		other.transport.Disconnect(n.address)
	}
}

func (c *cluster) heal() {
	for _, from := range c.nodes {
		for _, to := range c.nodes {
			from.transport.Connect(to.address, to.transport)
		}
	}
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Hour); !done(); time.Sleep(200 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

func (c *cluster) leader() (leader *node) {
	c.await("a leader", func() bool {
		return slices.ContainsFunc(c.nodes, func(n *node) bool {
			leader = n
			return n.Barrier(time.Second).Error() == nil
		})
	})
	return leader
}

// propose sends count commands to a node at once, and returns how many it acknowledged.
func (c *cluster) propose(n *node, count int) (acknowledged int) {
	first, futures := c.proposed, make([]raft.ApplyFuture, count)
	for i := range futures {
		futures[i] = n.Apply(fmt.Append(nil, first+i), time.Second)
	}
	c.proposed += count
	for i, f := range futures {
		if f.Error() == nil {
			c.acknowledged = append(c.acknowledged, fmt.Sprint(first+i))
			acknowledged++
		}
	}
	return acknowledged
}

func (c *cluster) commit(count int) {
	c.await("commits", func() bool {
		count -= c.propose(c.leader(), count)
		return count == 0
	})
}

func (c *cluster) snapshot(n *node) {
	if err := n.Snapshot().Error(); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		require.NoError(c.t, err)
	}
}

// check waits for the nodes to agree, on a history that has every acknowledged command in order.
func (c *cluster) check() {
	c.t.Helper()
	c.heal()
	c.commit(1)
	var agreed []string
	c.await("the nodes to agree", func() bool {
		agreed = c.leader().history.list()
		return !slices.ContainsFunc(c.nodes, func(n *node) bool { return !slices.Equal(agreed, n.history.list()) })
	})
	require.Equal(c.t, c.acknowledged, slices.DeleteFunc(agreed, func(s string) bool { return !slices.Contains(c.acknowledged, s) }))
}

// deposeLeader leaves the leader with entries that the next leader's replace.
func (c *cluster) deposeLeader() {
	old := c.leader()
	c.isolate(old)
	synctest.Wait()
	require.Zero(c.t, c.propose(old, 5))
	c.commit(8)
}

// leaveBehind cuts a follower off until the others no longer have the entries that it needs.
func (c *cluster) leaveBehind() (behind *node) {
	behind = c.nodes[(slices.Index(c.nodes, c.leader())+1)%len(c.nodes)]
	c.isolate(behind)
	c.commit(30)
	time.Sleep(time.Second) // for the other follower to apply them
	for _, n := range c.nodes {
		if n != behind {
			c.snapshot(n)
		}
	}
	return behind
}

func TestCluster(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.commit(20)
		c.crash(c.leader())
		c.check()

		c.deposeLeader()
		c.check()
		require.Positive(t, c.deleted.suffixes.Load())

		behind := c.leaveBehind()
		c.check()
		require.Positive(t, c.deleted.prefixes.Load())
		require.Positive(t, c.deleted.wholeLogs.Load())
		c.crash(behind)
		c.check()

		c.crash(c.nodes...)
		c.check()
	})
}

func TestClusterUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(sweep.Size(2, 40)) {
		synctest.Test(t, func(t *testing.T) {
			c, chance := newCluster(t), rand.New(rand.NewPCG(seed, 0))
			for range 12 {
				c.commit(1 + chance.IntN(20))
				switch chance.IntN(4) {
				case 0:
					c.deposeLeader()
				case 1:
					c.leaveBehind()
				}
				c.crash(slices.DeleteFunc(slices.Clone(c.nodes), func(*node) bool { return chance.IntN(2) == 0 })...)
				c.check()
			}
		})
	}
}

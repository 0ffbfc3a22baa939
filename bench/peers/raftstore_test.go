package peers

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/bridge/raftstore"
)

type logStore interface {
	raft.LogStore
	io.Closer
}

// closingWAL closes raft-wal's metadata store too.
type closingWAL struct {
	raft.LogStore
	io.Closer
}

// logStores all sync every change. Only seglog checks what it reads.
var logStores = []struct {
	name string
	open func(dir string) (logStore, error)
}{
	{"seglog", func(dir string) (logStore, error) { return raftstore.Open(dir, raftstore.Options{}) }},
	{"raft-wal", func(dir string) (logStore, error) {
		l, err := openRaft(config{Dir: dir, SegmentBytes: segmentBytes, Synced: true})
		return closingWAL{l.wal, l}, err
	}},
	{"raft-boltdb", func(dir string) (logStore, error) { return raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db")) }},
}

// raftNode makes the calls that Raft would.
type raftNode struct {
	logStore
	entries     []*raft.Log // for one call
	first, last uint64
}

func (n *raftNode) store() error {
	for _, e := range n.entries {
		n.last++
		e.Index = n.last
	}
	return n.StoreLogs(n.entries)
}

func (n *raftNode) fill(b *testing.B, entries int) {
	for range max(entries/len(n.entries), 1) {
		require.NoError(b, n.store())
	}
}

// eachLogStore runs a benchmark on each store, with calls of the workload's size.
func eachLogStore(b *testing.B, name string, w workload, run func(*testing.B, *raftNode)) {
	for _, s := range logStores {
		b.Run(name+"/log="+s.name, func(b *testing.B) {
			store, err := s.open(b.TempDir())
			require.NoError(b, err)
			n := &raftNode{logStore: store, first: 1}
			for _, value := range values(w.batch, w.valueBytes) {
				n.entries = append(n.entries, &raft.Log{Term: 1, Data: value, AppendedAt: time.Now()})
			}
			run(b, n)
			require.NoError(b, store.Close())
		})
	}
}

// raftWorkloads have the fewest and the most entries that Raft stores in one call by default.
func raftWorkloads() []workload {
	return []workload{{valueBytes, 1, scaled(1024)}, {valueBytes, 64, scaled(10_240)}, {16 << 10, 64, scaled(2048)}}
}

func BenchmarkRaftStoreLogs(b *testing.B) {
	for _, w := range raftWorkloads() {
		eachLogStore(b, w.String(), w, func(b *testing.B, n *raftNode) {
			touchMemory(b)
			for b.Loop() {
				require.NoError(b, n.store())
			}
			reportRate(b, "records/s", b.N*w.batch, b.Elapsed())
		})
	}
}

// BenchmarkRaftGetLog reads forward, as Raft does to replicate and to apply, and at random.
func BenchmarkRaftGetLog(b *testing.B) {
	for _, w := range raftWorkloads() {
		for _, order := range []string{"forward", "random"} {
			eachLogStore(b, fmt.Sprintf("%v/order=%s", w, order), w, func(b *testing.B, n *raftNode) {
				n.fill(b, w.records)
				chance, i := rand.New(rand.NewPCG(1, 1)), uint64(0)
				for b.Loop() {
					if i++; order == "random" {
						i = chance.Uint64()
					}
					var e raft.Log
					if err := n.GetLog(1+i%n.last, &e); err != nil || len(e.Data) != w.valueBytes {
						b.Fatal(len(e.Data), err)
					}
				}
				reportRate(b, "records/s", b.N, b.Elapsed())
			})
		}
	}
}

// BenchmarkRaftDeleteRange times each shape with the StoreLog that follows it, since a store
// may put off some of the work until then.
func BenchmarkRaftDeleteRange(b *testing.B) {
	const batch = 64
	snapshotted := max(scaled(8192), batch) // Raft's default threshold
	for _, shape := range []struct {
		name   string
		refill int
		delete func(*raftNode) error
	}{
		{"prefix", snapshotted, func(n *raftNode) error {
			from := n.first
			n.first = n.last - batch
			return n.DeleteRange(from, n.first-1)
		}},
		{"suffix", batch, func(n *raftNode) error {
			n.last -= batch / 2
			return n.DeleteRange(n.last+1, n.last+batch/2)
		}},
		{"all", snapshotted, func(n *raftNode) error {
			from, to := n.first, n.last
			n.first, n.last = to+1001, to+1000 // as after a snapshot from the leader
			return n.DeleteRange(from, to)
		}},
	} {
		eachLogStore(b, "shape="+shape.name, workload{valueBytes: valueBytes, batch: batch}, func(b *testing.B, n *raftNode) {
			n.fill(b, 2*batch)
			var deleting, storing time.Duration
			for b.Loop() {
				n.fill(b, shape.refill)
				began := time.Now()
				err := shape.delete(n)
				deleted := time.Now()
				n.last++
				n.entries[0].Index = n.last
				require.NoError(b, errors.Join(err, n.StoreLog(n.entries[0])))
				deleting, storing = deleting+deleted.Sub(began), storing+time.Since(deleted)
			}
			reportRate(b, "calls/s", b.N, deleting)
			reportRate(b, "with-next-store/s", b.N, deleting+storing)
		})
	}
}

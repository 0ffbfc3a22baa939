package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/seglog/seglog/bridge/raftstore"
)

const (
	maxEventBytes = 1 << 20
	queueTimeout  = 5 * time.Second
)

// node keeps its events in the Raft log itself, and so takes no snapshots. A service that builds
// state from its events would snapshot that state, and Raft would then delete the old entries.
type node struct {
	raft      *raft.Raft
	store     *raftstore.Store
	committed lastEvent
}

// lastEvent is the state machine: the index of the last event that a majority has. The entries
// after it may still be replaced.
type lastEvent struct{ index atomic.Uint64 }

func (l *lastEvent) Apply(entry *raft.Log) any {
	l.index.Store(entry.Index)
	return nil
}

func (*lastEvent) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (*lastEvent) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

func startNode(dir string, id raft.ServerID, servers []raft.Server, transport raft.Transport, logs io.Writer) (*node, error) {
	store, err := raftstore.Open(dir, raftstore.Options{})
	if err != nil {
		return nil, err
	}
	config := raft.DefaultConfig()
	config.LocalID, config.SnapshotThreshold = id, math.MaxUint64
	config.LogOutput, config.LogLevel = logs, "info"
	n := &node{store: store}
	n.raft, err = raft.NewRaft(config, &n.committed, store, store, raft.NewDiscardSnapshotStore(), transport)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	err = n.raft.BootstrapCluster(raft.Configuration{Servers: servers}).Error()
	if err != nil && !errors.Is(err, raft.ErrCantBootstrap) { // which means that it has run before
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *node) close() error { return errors.Join(n.raft.Shutdown().Error(), n.store.Close()) }

func (n *node) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /events", n.append)
	mux.HandleFunc("GET /events", n.list)
	return mux
}

// append answers with the event's index, once a majority has synced it.
func (n *node) append(w http.ResponseWriter, r *http.Request) {
	event, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxEventBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	stored := n.raft.Apply(event, queueTimeout)
	if err := stored.Error(); err != nil {
		n.refuse(w, r, err)
		return
	}
	fmt.Fprintln(w, stored.Index())
}

// list writes each event on a line, after its index.
func (n *node) list(w http.ResponseWriter, r *http.Request) {
	// After a barrier, the state machine has every event that any leader has acknowledged.
	if err := n.raft.Barrier(queueTimeout).Error(); err != nil {
		n.refuse(w, r, err)
		return
	}
	for index, last := uint64(1), n.committed.index.Load(); index <= last; index++ {
		var entry raft.Log
		if err := n.store.GetLog(index, &entry); err != nil {
			fmt.Fprintln(w, "error:", err)
			return
		}
		if entry.Type == raft.LogCommand { // the others are Raft's own
			fmt.Fprintf(w, "%d %q\n", index, entry.Data)
		}
	}
}

// refuse redirects only a request that Raft never took, since any other could be stored twice.
func (n *node) refuse(w http.ResponseWriter, r *http.Request, err error) {
	_, leader := n.raft.LeaderWithID()
	if errors.Is(err, raft.ErrNotLeader) && leader != "" {
		http.Redirect(w, r, "http://"+string(leader)+r.URL.Path, http.StatusTemporaryRedirect)
		return
	}
	http.Error(w, err.Error(), http.StatusServiceUnavailable)
}

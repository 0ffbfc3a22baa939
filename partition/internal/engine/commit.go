package engine

import (
	"runtime"
	"sync"
	"time"
)

// groupCommit lets concurrent appends share one write and one sync. The first append to
// arrive is the leader. It commits the whole queue, tells each request that it is done,
// and makes the first of those that arrived meanwhile the next leader.
type groupCommit struct {
	mu        sync.Mutex
	queue     []*request
	hasLeader bool

	// Only the leader uses these.
	spare    []*request
	expected int // how many writers were seen at the end of the last commit
}

// commit returns once r is synced or has failed.
func (g *groupCommit) commit(r *request, s *syncer) {
	isLeader := g.join(r)
	if isLeader {
		group := g.gather()
		s.commitGroup(group)
		g.finish(group, r)
	}
}

// join queues r. It returns true when r is to lead, and false when another leader has
// committed r.
func (g *groupCommit) join(r *request) bool {
	g.mu.Lock()
	g.queue = append(g.queue, r)
	hadLeader := g.hasLeader
	g.hasLeader = true
	g.mu.Unlock()
	if hadLeader {
		return <-r.lead
	}
	return true
}

// gather takes the queue. The writers that the last commit released are probably about to
// append again, so it waits briefly for them. Otherwise the writers would split into two
// groups that take turns. A lone writer never waits.
func (g *groupCommit) gather() []*request {
	const timeout = 100 * time.Microsecond
	const maxYields = 2000 // because a fake clock stands still
	if g.waiting() < g.expected {
		began := time.Now()
		for range maxYields {
			if g.waiting() >= g.expected || time.Since(began) >= timeout {
				break
			}
			runtime.Gosched()
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	group := g.queue
	g.queue = g.spare
	return group
}

func (g *groupCommit) waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.queue)
}

func (g *groupCommit) finish(group []*request, leader *request) {
	g.expected = len(group) + g.waiting()
	for _, r := range group {
		if r != leader {
			r.lead <- false
		}
	}
	clear(group)
	g.spare = group[:0]
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hasLeader = len(g.queue) > 0
	if g.hasLeader {
		g.queue[0].lead <- true
	}
}

package partition

import (
	"errors"
	"runtime"
	"sync"
	"time"
)

// groupCommit lets concurrent appends share one write and one sync. The first
// to arrive leads: it commits the whole queue, tells each request that it is
// done, and hands the lead to the first of those that came meanwhile.
type groupCommit struct {
	mu      sync.Mutex
	queue   []*request
	leading bool

	// These belong to the leader.
	spare    []*request
	expected int // writers seen at the end of the last commit
}

// commit is the write path when every append is synced.
func (p *Partition) commit(r *request) {
	g := &p.commits
	if !g.join(r) {
		return
	}
	group := g.gather()
	p.commitGroup(group)
	g.finish(group, r)
}

// join returns true when r is to lead, and false when it is done.
func (g *groupCommit) join(r *request) bool {
	g.mu.Lock()
	g.queue = append(g.queue, r)
	follow := g.leading
	g.leading = true
	g.mu.Unlock()
	return !follow || <-r.turn
}

// gather takes the queue. The writers that the last commit released are likely
// on their way back, and without a short wait for them the writers would split
// into two groups that take turns. A lone writer never waits.
func (g *groupCommit) gather() []*request {
	const patience, maxYields = 100 * time.Microsecond, 2000 // a fake clock stands still
	if g.waiting() < g.expected {
		began := time.Now()
		for i := 0; i < maxYields && g.waiting() < g.expected && time.Since(began) < patience; i++ {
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
			r.turn <- false
		}
	}
	clear(group)
	g.spare = group[:0]
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.leading = len(g.queue) > 0; g.leading {
		g.queue[0].turn <- true
	}
}

func (p *Partition) commitGroup(group []*request) {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	p.tail.mu.Lock()
	for rest := group; len(rest) > 0; {
		rest = rest[p.writeLocked(rest):]
	}
	work := p.takeWorkLocked(syncData)
	p.tail.mu.Unlock()

	err := p.writable()
	if err == nil {
		err = p.flushLocked(work)
	}
	if err == nil {
		p.reveal(work.end.Offset)
		return
	}
	if !errors.Is(err, ErrClosed) {
		err = p.fail(err) // also if every append was refused, as one may have rolled first
	}
	for _, r := range group {
		if r.err == nil {
			r.err = err
		}
	}
}

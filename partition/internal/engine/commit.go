package engine

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxQueued bounds the memory of the asynchronous requests in the queue. As much again can be in
// the group that is being committed.
const maxQueued = 4 << 20

// groupCommit lets concurrent requests share one write and one sync, in the order in which they
// were queued. A leader commits the whole queue, tells each request that it is done, and hands
// over to the first of those that arrived meanwhile.
//
// The caller of an attached request waits for it whatever happens, and leads when its turn comes.
// The caller of a detached one may have gone, so a new goroutine leads in its place.
type groupCommit struct {
	run      func(group []*request) // sets the result of each request
	detached atomic.Bool            // lastDone is not nil

	mu          sync.Mutex
	queue       []*request
	hasLeader   bool
	arena       arena
	queuedBytes int
	takenBytes  int           // queuedBytes of the last group
	taken       chan struct{} // if not nil, it is closed when the leader takes the queue
	queueDone   chan struct{} // if not nil, it is closed when the present queue has been committed
	lastDone    chan struct{} // the latest queueDone, until it is closed

	// Only the leader uses these.
	spare    []*request
	expected int // how many callers were seen waiting at the end of the last commit
}

// commit queues an attached request, and returns once it has its result.
func (g *groupCommit) commit(r *request) {
	g.mu.Lock()
	g.queue = append(g.queue, r)
	hadLeader := g.hasLeader
	g.hasLeader = true
	g.mu.Unlock()
	isLeader := true
	if hadLeader {
		isLeader = <-r.lead
	}
	if isLeader {
		g.lead(r)
	}
}

// start queues a detached request with a copy of batch, and sets r.done. If the request is
// asynchronous, start first waits for room in the queue.
func (g *groupCommit) start(ctx context.Context, r *request, batch []byte) error {
	g.mu.Lock()
	for r.async && g.queuedBytes >= maxQueued {
		if g.taken == nil {
			g.taken = make(chan struct{})
		}
		taken := g.taken
		g.mu.Unlock()
		select {
		case <-taken:
		case <-ctx.Done():
			return ctx.Err()
		}
		g.mu.Lock()
	}
	defer g.mu.Unlock()
	if g.queueDone == nil {
		g.queueDone = make(chan struct{})
		g.lastDone = g.queueDone
		g.detached.Store(true)
	}
	if r.async {
		busy := max(g.queuedBytes, g.takenBytes) > chunkSize/8
		r.batch = g.arena.copy(batch, busy)
		g.queuedBytes += len(r.batch) + requestSize
	} else { // it may be withdrawn, and no bound covers the space that it would leave in a chunk
		r.batch = slices.Clone(batch)
	}
	r.done = g.queueDone
	g.queue = append(g.queue, r)
	if !g.hasLeader {
		g.hasLeader = true
		go g.lead(nil)
	}
	return nil
}

// withdraw removes a detached request, unless a leader has taken it.
func (g *groupCommit) withdraw(r *request) (removed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(g.queue, r)
	if i >= 0 {
		g.queue = slices.Delete(g.queue, i, i+1)
	}
	return i >= 0
}

// drain returns once the detached requests that were queued before the call have their results.
func (g *groupCommit) drain() {
	if !g.detached.Load() {
		return
	}
	g.mu.Lock()
	done := g.lastDone
	g.mu.Unlock()
	if done != nil {
		<-done
	}
}

// lead commits one group. own is the leader's request. If it has none, it goes on for as long as
// there is work and no attached request is next.
func (g *groupCommit) lead(own *request) {
	for {
		group, batches, done := g.gather()
		if len(group) > 0 {
			g.run(group)
		}
		batches.release()
		needsLeader := g.finish(group, done, own)
		if !needsLeader {
			return
		}
		if own != nil {
			go g.lead(nil)
			return
		}
	}
}

// gather takes the queue. The callers that the last commit released are probably about to
// come again, so it waits briefly for them. Otherwise they would split into two groups that
// take turns. A lone caller never waits.
func (g *groupCommit) gather() (group []*request, batches arena, done chan struct{}) {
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
	group, batches, done, g.takenBytes = g.queue, g.arena, g.queueDone, g.queuedBytes
	g.queue, g.arena, g.queueDone, g.queuedBytes = g.spare, arena{}, nil, 0
	if g.taken != nil {
		close(g.taken)
		g.taken = nil
	}
	return group, batches, done
}

func (g *groupCommit) waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.queue)
}

// finish releases the callers of a group. It reports whether there is more work, which no
// attached request has been told to lead.
func (g *groupCommit) finish(group []*request, done chan struct{}, own *request) (needsLeader bool) {
	queued, released := g.waiting(), 0
	for _, r := range group {
		if !r.async {
			released++
		}
		if r.done != nil {
			r.batch, r.at.after = nil, nil // the caller may keep the request for long
		} else if r != own {
			r.lead <- false
		}
	}
	if done != nil {
		close(done)
	}
	g.expected = 0
	if released > 0 {
		g.expected = released + queued
	}
	clear(group)
	g.spare = group[:0]

	g.mu.Lock()
	defer g.mu.Unlock()
	if done != nil && done == g.lastDone {
		g.lastDone = nil
		g.detached.Store(false)
	}
	g.hasLeader = len(g.queue) > 0 || g.queueDone != nil
	if !g.hasLeader && done != nil { // a burst may have made them long
		g.queue, g.spare = nil, nil
	}
	if len(g.queue) > 0 && g.queue[0].done == nil {
		g.queue[0].lead <- true
		return false
	}
	return g.hasLeader
}

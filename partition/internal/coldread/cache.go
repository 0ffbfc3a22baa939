package coldread

import (
	"container/list"
	"context"
	"slices"
	"sort"
	"sync"
)

// cacheBytes bounds what the process keeps of cold objects. Only the extents that
// readers are waiting for or copying from can take it beyond that.
const cacheBytes = 64 << 20

var cache = extentCache{objects: map[object][]*extent{}}

// object is one that a Source reads.
type object struct {
	source *Source
	name   string
}

// extent is a range of an object, which is being fetched or has arrived.
type extent struct {
	object   object
	at, end  int64
	done     chan struct{}
	cancel   context.CancelFunc
	pins     int           // the cache's lock guards pins, position, arrived and idle
	position *list.Element // nil once it has left the cache
	arrived  bool
	idle     bool // not pinned since the last sweep

	// The fetch writes these, and readers wait for done before they use them.
	data        []byte // shorter than the range if the object ends early
	offsetBytes int64  // in an extent of indexes, the size of the offset index; in others, -1
	err         error
}

func (x *extent) cost() int64 { return x.end - x.at + 512 }

// extentCache keeps the extents that were used last.
type extentCache struct {
	mu             sync.Mutex
	objects        map[object][]*extent // in order, with no overlap
	recent         list.List            // of *extent, last used first
	bytes, pending int64
}

// span asks for byte at of an object. If no extent has that byte, the range [from, end) is
// fetched, less any part at either end that other extents have.
type span struct {
	from, at, end int64
	speculative   bool // a read-ahead, to be skipped if many fetches are under way
}

// pin returns the extent that has a byte of an object, which stays until unpin. If
// it is new, the caller must fill it and call finish.
func (c *extentCache) pin(o object, s span, cancel context.CancelFunc) (x *extent, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.objects[o]
	i := sort.Search(len(all), func(i int) bool { return all[i].end > s.at })
	if i < len(all) && all[i].at <= s.at {
		all[i].pins++
		all[i].idle = false
		c.recent.MoveToFront(all[i].position)
		return all[i], false
	}
	if s.speculative && c.pending > cacheBytes/2 {
		return nil, false
	}
	x = &extent{object: o, at: s.from, end: s.end, done: make(chan struct{}), cancel: cancel, pins: 2} // one is for finish
	if i > 0 {
		x.at = max(x.at, all[i-1].end)
	}
	if i < len(all) {
		x.end = min(x.end, all[i].at)
	}
	c.objects[o] = slices.Insert(all, i, x)
	x.position = c.recent.PushFront(x)
	c.bytes += x.cost()
	c.pending += x.cost()
	for e := c.recent.Back(); e != nil && c.bytes > cacheBytes; {
		old := e.Value.(*extent)
		e = e.Prev()
		if old.pins == 0 {
			c.removeLocked(old)
			// Reuse the buffer, unless it holds indexes: segments keep referring to those.
			if old.offsetBytes < 0 && int64(cap(old.data)) == x.end-x.at {
				x.data = old.data
			}
		}
	}
	return x, true
}

func (c *extentCache) unpin(x *extent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	x.pins--
}

// finish wakes those who wait for an extent. An extent that failed leaves the cache.
func (c *extentCache) finish(x *extent) {
	c.mu.Lock()
	x.pins--
	x.arrived = true
	c.pending -= x.cost()
	if x.err != nil {
		c.removeLocked(x)
	}
	c.mu.Unlock()
	close(x.done)
}

func (c *extentCache) removeLocked(x *extent) {
	if x.position == nil {
		return
	}
	c.recent.Remove(x.position)
	x.position = nil
	c.bytes -= x.cost()
	all := c.objects[x.object]
	i := sort.Search(len(all), func(i int) bool { return all[i].end > x.at })
	c.objects[x.object] = slices.Delete(all, i, i+1)
	if len(all) == 1 {
		delete(c.objects, x.object)
	}
}

// each calls visit, under the lock, for every extent of a source.
func (c *extentCache) each(s *Source, visit func(*extent)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for e := c.recent.Front(); e != nil; {
		x := e.Value.(*extent)
		e = e.Next()
		if x.object.source == s {
			visit(x)
		}
	}
}

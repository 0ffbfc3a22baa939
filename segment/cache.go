package segment

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// maxScanned is how many finished segments stay open after reads in order. Those seldom come back,
// so the rest of the limit is kept for point lookups.
const maxScanned = 64

var cache fileCache

// fileCache has the finished segments that are open in the process. Each takes a descriptor and three
// mappings or, read-only, three descriptors.
type fileCache struct {
	limit             atomic.Int64 // 0 for the default
	scanned, lookedUp openSegments // by the kind of read that opened them
}

// SetMaxOpen is partition.SetMaxOpenSegments.
func SetMaxOpen(n int) (previous int) {
	if n > 0 {
		n = max(n, 2) // one for each kind of read
	}
	previous = int(cache.limit.Swap(int64(max(n, 0))))
	cache.trim()
	return previous
}

// limits divides the limit between the two kinds of read.
func (c *fileCache) limits() (scanned, lookedUp int) {
	total := int(c.limit.Load())
	if total == 0 {
		total = int(min(max(descriptorLimit()/8, 16), 1024))
	}
	scanned = min(maxScanned, (total+1)/2)
	return scanned, total - scanned
}

func (c *fileCache) add(s *Segment, lookup bool) {
	if lookup {
		c.lookedUp.add(s)
	} else {
		c.scanned.add(s)
	}
	c.trim()
}

func (c *fileCache) remove(s *Segment) {
	c.scanned.remove(s)
	c.lookedUp.remove(s)
}

func (c *fileCache) trim() { c.shrink(c.limits()) }

func (c *fileCache) shrink(scanned, lookedUp int) {
	c.scanned.shrink(scanned)
	c.lookedUp.shrink(lookedUp)
}

// openSegments closes the files of finished segments that have not been read recently.
// It never waits for a segment's lock, so it may be called with one held.
type openSegments struct {
	mu    sync.Mutex
	queue []*Segment // oldest first
}

func (c *openSegments) add(s *Segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, s)
}

func (c *openSegments) remove(s *Segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.queue, s); i >= 0 {
		c.queue = slices.Delete(c.queue, i, i+1)
	}
}

// shrink evicts segments until at most limit are open, by the second-chance algorithm: a
// segment that was read since it was last considered goes to the back of the queue. So
// does one that is being read now, so more than limit may stay open.
func (c *openSegments) shrink(limit int) {
	var idle []*Segment
	c.mu.Lock()
	for tries := 2 * len(c.queue); len(c.queue) > limit && tries > 0; tries-- {
		s := c.queue[0]
		c.queue = slices.Delete(c.queue, 0, 1)
		locked := !s.used.Swap(false) && s.lockToEvict()
		if !locked {
			c.queue = append(c.queue, s)
			continue
		}
		idle = append(idle, s)
	}
	c.mu.Unlock()
	for _, s := range idle {
		_ = s.evictLocked() // a finished segment has no unsynced writes to lose
		s.mu.Unlock()
		s.evicting.Unlock()
	}
}

// lockToEvict takes s.evicting and s.mu, unless the segment is busy or is being closed. So the
// goroutine of another partition, which may be in another synctest bubble, never finishes a Close.
func (s *Segment) lockToEvict() bool {
	locked := s.evicting.TryLock()
	if !locked {
		return false
	}
	locked = !s.closed() && s.mu.TryLock()
	if !locked {
		s.evicting.Unlock()
	}
	return locked
}

// withDescriptors runs open. If that fails for lack of file descriptors, it empties the
// cache and runs open once more.
func (c *fileCache) withDescriptors(open func() error) error {
	err := open()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		c.shrink(0, 0)
		return open()
	}
	return err
}

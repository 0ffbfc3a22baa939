package segment

import (
	"errors"
	"slices"
	"sync"
	"syscall"
)

// maxOpen is how many finished segments the process keeps open. Each takes a
// descriptor and three mappings or, read-only, three descriptors.
const maxOpen = 64

var cache openSegments

// openSegments closes the files of finished segments that have not been read lately.
// It never waits for a segment's lock, so it may be called with one held.
type openSegments struct {
	mu    sync.Mutex
	queue []*Segment // oldest first
}

func (c *openSegments) admit(s *Segment) {
	c.mu.Lock()
	c.queue = append(c.queue, s)
	c.mu.Unlock()
	c.shrink(maxOpen)
}

func (c *openSegments) forget(s *Segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.queue, s); i >= 0 {
		c.queue = slices.Delete(c.queue, i, i+1)
	}
}

// shrink gives a segment that was used a second chance, and spares one that is in use.
func (c *openSegments) shrink(limit int) {
	var idle []*Segment
	c.mu.Lock()
	for tries := 2 * len(c.queue); len(c.queue) > limit && tries > 0; tries-- {
		s := c.queue[0]
		c.queue = slices.Delete(c.queue, 0, 1)
		if s.used.Swap(false) || !s.mu.TryLock() {
			c.queue = append(c.queue, s)
			continue
		}
		idle = append(idle, s)
	}
	c.mu.Unlock()
	for _, s := range idle {
		_ = s.evictLocked() // all that was written to them is synced
		s.mu.Unlock()
	}
}

// withRoom runs open, and again with the cache emptied if descriptors ran out.
func (c *openSegments) withRoom(open func() error) error {
	err := open()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		c.shrink(0)
		return open()
	}
	return err
}

// acquire returns the open files, which stay open until release.
func (s *Segment) acquire() (*files, error) {
	for {
		s.mu.RLock()
		if s.files != nil {
			if !s.used.Load() {
				s.used.Store(true)
			}
			return s.files, nil
		}
		s.mu.RUnlock()
		before := s.seal.Load()
		if err := s.Load(); err != nil {
			return nil, err
		}
		// A reader may mend a seal, but only the partition knows when the first is due.
		if before != nil && before.saved {
			_, _ = s.save() // rebuilt indexes serve from memory if they cannot be saved
		}
	}
}

func (s *Segment) release() { s.mu.RUnlock() }

// Load opens a finished segment, and rebuilds its indexes in memory if they need it.
func (s *Segment) Load() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if s.files != nil {
		return nil
	}
	err := cache.withRoom(func() (err error) {
		s.files, err = s.open()
		return err
	})
	if err == nil {
		cache.admit(s)
	}
	return err
}

// evict closes the files until the next read.
func (s *Segment) evict() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	cache.forget(s)
	return s.evictLocked()
}

// evictLocked closes them under the lock, so that Close cannot return first.
func (s *Segment) evictLocked() error {
	f := s.files
	s.files = nil
	return f.close()
}

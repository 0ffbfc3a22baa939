package segment

import (
	"errors"
	"time"

	"github.com/seglog/seglog/log"
)

// closeTimeout is how long Close waits for the reads under way. It waits at all because
// Windows cannot remove or shorten a file that one of them has mapped.
const closeTimeout = time.Second

// closing is a Close that may be waiting for reads.
type closing struct {
	writer   *log.Writer // nil unless the segment was active
	deadline time.Time
	done     chan struct{}
	err      error // set before done is closed
}

func (c *closing) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// StartClose makes later reads fail, and reports whether the files are released already. If not,
// the last read that is under way releases them. Either way the segment writes nothing more.
func (s *Segment) StartClose() (done bool) {
	s.saving.Lock()
	s.evicting.Lock()
	s.closing.CompareAndSwap(nil, &closing{writer: s.writer, deadline: time.Now().Add(closeTimeout), done: make(chan struct{})})
	s.evicting.Unlock()
	s.saving.Unlock()
	s.finishClosing()
	return s.closing.Load().isDone()
}

// Close releases the files, without syncing them. If a read is stuck, as on a failing disk, Close
// returns a second after the first StartClose, and that read releases the files when it ends.
func (s *Segment) Close() error {
	done := s.StartClose()
	c := s.closing.Load()
	if done {
		return c.err
	}
	select {
	case <-c.done:
		return c.err
	case <-time.After(time.Until(c.deadline)):
		return nil
	}
}

func (s *Segment) closed() bool { return s.closing.Load() != nil }

// release and unlock let go of s.mu in such a way that its last holder finishes a Close.
func (s *Segment) release() {
	s.mu.RUnlock()
	s.finishClosing()
}

func (s *Segment) unlock() {
	s.mu.Unlock()
	s.finishClosing()
}

func (s *Segment) finishClosing() {
	c := s.closing.Load()
	locked := c != nil && s.mu.TryLock()
	if !locked {
		return
	}
	defer s.mu.Unlock()
	if c.isDone() {
		return
	}
	defer close(c.done)
	f := s.files
	s.files = nil
	cache.remove(s)
	if c.writer != nil && f != nil {
		c.err = errors.Join(c.writer.Close(), f.offsets.Close(), f.times.Close())
	} else {
		c.err = f.close()
	}
}

package engine

import "time"

// The active .log preallocates space in proportion to the write rate, a few seconds' worth.
// When a burst ends, nothing would use that space for a long time. So while the segment has
// more than the minimum, a timer compares it with what was appended since the last check.

const (
	preallocationCheckInterval = 2 * time.Second
	// keptPreallocation is what the slowest writer has, and is never given back.
	keptPreallocation = 128 << 10
	// Space is given back if it would last for more than this many intervals.
	maxIntervalsAhead = 32
)

// preallocationWatch is guarded by tail.mu.
type preallocationWatch struct {
	check    delayedCall
	appended int64 // tail.appended.Bytes when the check was scheduled
}

func (t *tail) watchPreallocationLocked() {
	w := &t.preallocation
	if !w.check.pending.Load() && t.active.Preallocated() > keptPreallocation {
		w.appended = t.appended.Bytes
		w.check.schedule(preallocationCheckInterval)
	}
}

func (t *tail) checkPreallocation() {
	t.Warn("preallocated space stays until the next append", t.shrinkIfQuiet())
}

func (t *tail) shrinkIfQuiet() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	rescheduled := t.preallocation.check.pending.Load() // by an append that got the lock first
	if t.writable() != nil || rescheduled {
		return nil
	}
	recent := t.appended.Bytes - t.preallocation.appended
	if t.active.Preallocated() <= max(keptPreallocation, maxIntervalsAhead*recent) {
		t.watchPreallocationLocked()
		return nil
	}
	// Trimming a file that was shortened from outside would pad it with zeros, and hide the loss.
	if err := t.checkPresenceLocked(); err != nil {
		return err
	}
	return t.active.Shrink()
}

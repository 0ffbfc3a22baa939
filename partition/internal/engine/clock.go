package engine

import (
	"sync/atomic"
	"time"
)

// cachedClock gives the same answers as Options.NowMillis at half the cost. time.Now reads
// both the wall clock and the monotonic one, but the monotonic one alone can tell that the
// millisecond has not changed.
type cachedClock struct {
	readAt   time.Time
	validFor time.Duration
	ms       int64
}

func (c *cachedClock) nowMillis(opts *Options) int64 {
	if opts.Clock != nil {
		return opts.NowMillis()
	}
	if c.validFor <= 0 || time.Since(c.readAt) >= c.validFor {
		const margin = time.Microsecond // for the time between time.Now's two readings
		c.readAt = time.Now()
		c.ms = c.readAt.UnixMilli()
		c.validFor = time.Millisecond - time.Duration(c.readAt.Nanosecond())%time.Millisecond - margin
	}
	return c.ms
}

// delayedCall runs a function once after one or more calls to schedule. It has no
// goroutine while it waits.
type delayedCall struct {
	timer   *time.Timer
	pending atomic.Bool
}

func (d *delayedCall) init(f func()) {
	d.timer = time.AfterFunc(time.Hour, func() {
		d.pending.Store(false)
		f()
	})
	d.timer.Stop()
}

// schedule makes the function start within delay. It needs one caller at a time.
func (d *delayedCall) schedule(delay time.Duration) {
	if !d.pending.Load() {
		d.pending.Store(true)
		d.timer.Reset(delay)
	}
}

func (d *delayedCall) stop() { d.timer.Stop() }

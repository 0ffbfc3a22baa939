// Package pace spaces out the polls of a loop that waits for something outside the program.
//
// Such things happen in real time. Under a fake clock, as in a user's test with testing/synctest,
// a week passes in an instant, and a million polls in that instant would find nothing. So the
// waits grow for as long as they take next to no real time. Under the real clock they never do.
package pace

import (
	"syscall"
	"time"
)

const (
	// A wait that grows is longer than the last by this fraction, and so stays small beside the time that has passed.
	growth  = 64
	maxWait = time.Hour
)

// Pacer is not safe for concurrent use.
type Pacer struct {
	interval, wait time.Duration
	steady         int // how many waits in a row must be too quick before any grows
	quick          int // the waits in a row that took under half the interval
	last           time.Duration
}

// New returns a Pacer for a loop that polls at an interval. Even under a fake clock, it keeps to
// that for the time given by steady.
func New(interval, steady time.Duration) *Pacer {
	return &Pacer{interval: interval, wait: interval, steady: int(steady / interval)}
}

// Next returns how long to wait now. It is called once for each poll.
func (p *Pacer) Next() time.Duration {
	now := realTime()
	p.quick++
	if now-p.last >= p.interval/2 {
		p.Reset()
	} else if p.quick > p.steady {
		p.wait = min(p.wait+p.wait/growth, maxWait)
	}
	p.last = now
	return p.wait
}

// Reset returns to the interval.
func (p *Pacer) Reset() { p.wait, p.quick = p.interval, 0 }

// realTime asks the system, because package time has the fake clock.
func realTime() time.Duration {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now) // fails only for a bad address
	return time.Duration(now.Nano())
}

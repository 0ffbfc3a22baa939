// Package pace spaces out the polls of a loop that waits for something outside the program.
//
// Such things happen in real time. Under a fake clock, as in a user's test with testing/synctest,
// a week passes in an instant, and a million polls in that instant would find nothing. So the
// waits grow. Under the real clock they never do.
package pace

import (
	"time"
)

const (
	// A wait that grows is longer than the last by this fraction, and so stays small beside the time that has passed.
	growth  = 32
	maxWait = time.Hour
)

// Pacer is not safe for concurrent use.
type Pacer struct {
	interval, wait time.Duration
	steady         int // how many waits there are before any grows
	waits          int // since the last Reset
}

// New returns a Pacer for a loop that polls at an interval. Even under a fake clock, it keeps to
// that for the time given by steady.
func New(interval, steady time.Duration) *Pacer {
	return &Pacer{interval: interval, wait: interval, steady: int(steady / interval)}
}

// Next returns how long to wait now. It is called once for each poll.
func (p *Pacer) Next() time.Duration {
	p.waits++
	if p.waits > p.steady && FakeClock() {
		p.wait = min(p.wait+p.wait/growth, maxWait)
	}
	return p.wait
}

// Reset returns to the interval.
func (p *Pacer) Reset() { p.wait, p.waits = p.interval, 0 }

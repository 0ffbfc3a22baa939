package snapshot

import (
	"math"
	"sync/atomic"
)

// Epoch is the life of a log from one truncation to the next. Each links to the one after
// it, so a reader that holds an old Epoch can find out what was removed since.
type Epoch struct {
	Number uint64

	end         atomic.Int64
	truncatedAt int64 // the truncation point that ended the epoch before
	next        atomic.Pointer[Epoch]
}

// Next begins the epoch that follows e, after a truncation at truncatedAt. e is nil for
// the first epoch of an open log.
func (e *Epoch) Next(number uint64, truncatedAt, end int64) *Epoch {
	next := &Epoch{Number: number, truncatedAt: truncatedAt}
	next.end.Store(end)
	if e != nil {
		e.next.Store(next)
	}
	return next
}

// UnchangedBelow returns the offset below which e and a later epoch have the same records.
func (e *Epoch) UnchangedBelow(later *Epoch) int64 {
	lowest := int64(math.MaxInt64)
	for e != later {
		e = e.next.Load()
		lowest = min(lowest, e.truncatedAt)
	}
	return lowest
}

package partition

import (
	"context"
	"math"
	"sort"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/segment"
)

// view is the log as readers see it. It never changes: a roll, a drop, an
// eviction, a truncation and Close each publish a new one, under tail.mu, before
// they close any segment. So a read that fails on an old view tries again on the new.
type view struct {
	segments []*segment.Segment // the local ones, oldest first, with no holes; the last is active
	start    int64
	history  *history
	cutting  bool // the files have yet to catch up with a truncation
	closed   bool

	// uploaded runs from the start, and at least up to the first local segment.
	uploaded    cold.Entries
	home        cold.Prefix
	hasManifest bool
}

func (v *view) end() int64 { return v.history.end.Load() }

func (v *view) active() *segment.Segment { return v.segments[len(v.segments)-1] }

// find returns the place of the local segment that covers an offset, or 0 if that is cold.
func (v *view) find(offset int64) int {
	return max(0, sort.Search(len(v.segments), func(i int) bool { return v.segments[i].Base() > offset })-1)
}

func (v *view) outOfRange(offset int64) error {
	return &RangeError{Offset: offset, StartOffset: v.start, EndOffset: v.end()}
}

// history is the life of the log between two truncations. Within one, an offset
// always means the same record.
type history struct {
	generation uint64
	end        atomic.Int64
	cut        int64 // where the truncation that began it cut the one before
	next       atomic.Pointer[history]
}

// succeed begins the history that follows h, which may be nil.
func (h *history) succeed(generation uint64, cut, end int64) *history {
	next := &history{generation: generation, cut: cut}
	next.end.Store(end)
	if h != nil {
		h.next.Store(next)
	}
	return next
}

// sharedWith returns the offset below which h and a later history agree.
func (h *history) sharedWith(later *history) int64 {
	shared := int64(math.MaxInt64)
	for h != later {
		h = h.next.Load()
		shared = min(shared, h.cut)
	}
	return shared
}

// updateViewLocked publishes a changed copy of the view.
func (p *Partition) updateViewLocked(change func(*view)) {
	v := *p.view.Load()
	change(&v)
	p.view.Store(&v)
	p.changed.raise()
}

// reveal lets readers see the records below end.
func (p *Partition) reveal(end int64) {
	p.view.Load().history.end.Store(end)
	p.changed.raise()
}

// signal wakes the readers that wait for a change. With none waiting, raising it
// costs one load.
type signal struct{ waiting atomic.Pointer[chan struct{}] }

func (s *signal) raise() {
	if s.waiting.Load() != nil {
		if waiting := s.waiting.Swap(nil); waiting != nil {
			close(*waiting)
		}
	}
}

// next returns a channel that the next raise closes.
func (s *signal) next() <-chan struct{} {
	for {
		if waiting := s.waiting.Load(); waiting != nil {
			return *waiting
		}
		fresh := make(chan struct{})
		s.waiting.CompareAndSwap(nil, &fresh)
	}
}

// await returns when the log may have grown past offset, v is out of date, or ctx ends.
func (p *Partition) await(ctx context.Context, v *view, offset int64) {
	changed := p.changed.next()
	if p.view.Load() != v || v.end() > offset {
		return
	}
	var poll <-chan time.Time
	if p.opts.ReadOnly {
		poll = time.After(pollInterval)
	}
	select {
	case <-changed:
	case <-poll:
	case <-ctx.Done():
	}
}

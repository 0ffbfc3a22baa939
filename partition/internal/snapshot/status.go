package snapshot

import (
	"math/bits"
	"time"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// Progress is the part of a log's state that changes without a new snapshot.
type Progress struct {
	// Last describes the segment that the log ends in, as it was when the end last moved.
	// The segment itself can be further on, with batches that wait for their sync.
	Last segment.Info
	// Synced is one past the last offset that survives power loss.
	Synced int64
	// LastWrite is the latest time that the clock has shown at a write, in milliseconds.
	LastWrite int64

	Appended               Appended
	Syncs                  int64
	SyncMicros, GroupSizes Histogram
}

// Appended counts what was appended since Open.
type Appended struct{ Batches, Records, Bytes int64 }

// Histogram counts values by powers of two.
type Histogram struct {
	Counts [26]int64
	Sum    int64
}

func (h *Histogram) add(value int64) {
	h.Counts[min(bits.Len64(uint64(max(value, 1)-1)), len(h.Counts)-1)]++
	h.Sum += value
}

// CountSync counts a sync of the active segment, after which all of appended is durable.
func (p *Progress) CountSync(took time.Duration, appended Appended) {
	p.Syncs++
	p.SyncMicros.add(took.Microseconds())
	if group := appended.Batches - p.GroupSizes.Sum; group > 0 {
		p.GroupSizes.add(group)
	}
}

// Status is a log at one instant, so that its numbers agree with each other.
type Status struct {
	// Snapshot has no segment that starts beyond the end. Its End may have moved on, so use
	// that of the Status.
	*Snapshot
	Progress
}

// Status returns the log as it is now. It waits for no I/O.
func (c *Current) Status() Status {
	c.mu.Lock()
	s, progress := *c.Load(), c.progress
	c.mu.Unlock()
	// A group of appends can roll the log before its sync lets readers see any of them.
	visible := s.Find(progress.Last.Next) + 1
	s.Rolls -= int64(len(s.Segments) - visible)
	s.Segments = s.Segments[:visible]
	return Status{&s, progress}
}

// End is one past the last offset that readers may see.
func (s *Status) End() int64 { return s.Last.Next }

// Infos yields the segments of both tiers, oldest first, without what lies beyond the end.
func (s *Status) Infos(yield func(segment.Info) bool) {
	for info := range s.Snapshot.Infos {
		switch {
		case info.Base == s.Last.Base:
			info = s.Last
		case info.Base > s.Last.Base:
			info = segment.Info{Base: info.Base, Next: info.Base, MaxTime: log.NoTime, WrittenAt: s.Last.WrittenAt}
		}
		if !yield(info) {
			return
		}
	}
}

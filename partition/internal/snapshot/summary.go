package snapshot

import (
	"slices"
	"sort"
	"sync"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// Summary answers questions about the segments before the active one, in both tiers, without
// visiting each. It numbers them from 0, oldest first, and never changes.
type Summary struct {
	described []retention.Segment
	totals    []total
}

// total is of one segment and all those before it, which may include some that were dropped.
type total struct {
	bytes, maxTime int64
	behindBelow    int64 // the end of the last segment that has ClockBehind
}

// summaryCache is shared by the snapshots that differ only by segments dropped from the
// front, evicted, or added at the end. So each segment is visited once.
type summaryCache struct {
	mu     sync.Mutex
	latest Summary
}

// inheritSummary decides whether s, a changed copy of old, keeps its cache.
func (s *Snapshot) inheritSummary(old *Snapshot) {
	if s.summary == nil || s.Rewrites != old.Rewrites || !continues(s.Segments, old.Segments) || !continues(s.Uploaded, old.Uploaded) {
		s.summary = new(summaryCache)
	}
}

// continues reports whether next is old, with elements dropped only from the front and added
// only at the end. A published slice is never changed in place, so only a copy needs comparing.
func continues[T comparable](next, old []T) bool {
	if len(next) == 0 || len(old) == 0 || sameArray(next, old) {
		return true
	}
	i := slices.Index(old, next[0])
	return i >= 0 && len(next) >= len(old)-i && slices.Equal(next[:len(old)-i], old[i:])
}

func sameArray[T any](a, b []T) bool {
	return &a[:cap(a)][cap(a)-1] == &b[:cap(b)][cap(b)-1]
}

// Summary returns the summary of s.
func (s *Snapshot) Summary() Summary {
	c := s.summary
	if c == nil { // s was not published
		c = new(summaryCache)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = c.latest.from(s, s.FirstBase())
	n := len(s.Evicted()) + len(s.Segments) - 1
	for i := c.latest.Len(); i < n; i++ {
		c.latest.add(s.Info(i))
	}
	return Summary{c.latest.described[:n:n], c.latest.totals[:n:n]}
}

// from returns the part of m that holds for s, whose first segment starts at base.
func (m Summary) from(s *Snapshot, base int64) Summary {
	i := m.Below(base)
	if i == m.Len() || m.described[i].BaseOffset != base {
		return Summary{}
	}
	if maxTimeWasDropped := m.totals[i].maxTime > max(s.Info(0).MaxTime, log.NoTime); maxTimeWasDropped {
		return Summary{}
	}
	return Summary{m.described[i:], m.totals[i:]}
}

func (m *Summary) add(info segment.Info) {
	t := total{maxTime: log.NoTime}
	if n := m.Len(); n > 0 {
		t = m.totals[n-1]
	}
	t.bytes, t.maxTime = t.bytes+info.Size, max(t.maxTime, info.MaxTime)
	if info.ClockBehind {
		t.behindBelow = info.Next
	}
	m.described, m.totals = append(m.described, Describe(info)), append(m.totals, t)
}

// Len is the number of segments, and so the number that the active one would have.
func (m Summary) Len() int { return len(m.totals) }

// Below returns how many segments lie wholly below an offset.
func (m Summary) Below(offset int64) int {
	return sort.Search(m.Len(), func(i int) bool { return m.described[i].NextOffset > offset })
}

// Before returns how many segments come before the first that has a time at or after ms.
func (m Summary) Before(ms int64) int {
	return sort.Search(m.Len(), func(i int) bool { return m.totals[i].maxTime >= ms })
}

// BytesFrom returns the size of the segments from number i on.
func (m Summary) BytesFrom(i int) int64 {
	if i >= m.Len() {
		return 0
	}
	return m.described[i].Bytes + m.totals[m.Len()-1].bytes - m.totals[i].bytes
}

// Describe converts a segment's description to the public form.
func Describe(info segment.Info) retention.Segment {
	return retention.Segment{
		BaseOffset: info.Base, NextOffset: info.Next, Bytes: info.Size,
		MaxTime: log.Time(info.MaxTime), WrittenAt: log.Time(info.WrittenAt),
	}
}

package partition

import (
	"slices"
	"time"

	"github.com/seglog/seglog/retention"
)

// evict gives up the published local copies that are past the local limits, or in
// the way of an append of so many bytes. It makes no request.
func (p *Partition) evict(need int64) (evicted int, err error) {
	if p.opts.Tier == nil {
		return 0, nil
	}
	now := p.clock()
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	n := p.evictable(now, need)
	if n == 0 || p.cold.disowned.Load() {
		return 0, nil
	}
	if err := p.evictLocked(n); err != nil {
		return 0, err
	}
	return n, p.unlinkDroppedLocked()
}

// evictable returns how many of the oldest local segments evict would give up.
func (p *Partition) evictable(now time.Time, need int64) int {
	v := p.view.Load()
	published := v.segments[:v.find(p.coldMarks().Published)]
	l := retention.Log{Now: now, OverBudget: p.overBudget(published, need)}
	for i, s := range v.segments {
		if l.Bytes += s.End().Byte; i < len(published) {
			l.Sealed = append(l.Sealed, forRetention(s.Info(), now.UnixMilli()))
		}
	}
	age, bytes := p.settings.current().Local()
	return retention.Any(retention.MaxAge(age), retention.MaxBytes(bytes), retention.MakeRoom()).Expired(l)
}

// evictLocked sends readers of the first n local segments to the store. It needs upkeep.mu.
func (p *Partition) evictLocked(n int) error {
	local, marks := p.view.Load().segments, p.coldMarks()
	marks.LocalStart = local[n].Base()
	gone := slices.Clip(p.upkeep.dropped)
	for _, s := range local[:n] {
		gone = append(gone, dropped{base: s.Base(), space: footprint(s)})
	}
	err := p.commitColdLocked(marks, func(v *view) {
		v.segments = slices.Clone(v.segments[n:])
		p.upkeep.dropped, p.budget.dropped = gone, spaceOf(gone)
	})
	if err != nil {
		return err
	}
	p.warn("an evicted segment did not close", closeSegments(local[:n], nil))
	return nil
}

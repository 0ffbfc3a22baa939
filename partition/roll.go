package partition

import (
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
)

// Roll seals the active segment and starts a new one, unless it is empty. Under
// a SyncInterval the sealing runs in the background; Sync and Retain wait for it.
func (p *Partition) Roll() error {
	return p.opError("roll", p.rollIf(func() bool { return true }))
}

// rollIf rolls if due, which it calls under tail.mu, says so.
func (p *Partition) rollIf(due func() bool) error {
	p.tail.mu.Lock()
	err := p.writable()
	roll := err == nil && due()
	if roll {
		err = p.rollLocked(0)
	}
	p.tail.mu.Unlock()
	if roll && err == nil && p.opts.SyncInterval == 0 {
		return p.flush(sealRolled)
	}
	return err
}

// rollLocked makes a new segment active, and leaves every sync to the next flush.
// pace is the old one's if it filled up. After a failure the old one is
// still active.
func (p *Partition) rollLocked(pace int64) error {
	t := &p.tail
	base := t.active.End().Offset
	if base == t.active.Base() {
		return nil
	}
	next, err := p.dir.Create(base, pace)
	if err != nil {
		return err
	}
	t.rolled, t.active, t.firstAppend = append(t.rolled, t.active), next, log.NoTime
	p.budget.forget()
	p.counters.rolls.Add(1)
	p.syncer.unsealed.Add(1)
	p.updateViewLocked(func(v *view) { v.segments = append(v.segments, next) })
	if p.opts.SyncInterval > 0 {
		p.syncer.background.Go(func() { _ = p.flush(sealRolled) }) // a failure is kept for the next call
	}
	return nil
}

// isOld reports whether segment.ms calls for a roll.
func (t *tail) isOld(now int64, c *config) bool {
	return t.firstAppend != log.NoTime && now-t.firstAppend > c.Values[settings.SegmentMs]
}

// rollIsDueLocked reports whether a pass starts with a roll: if the active segment
// is old, or takes space although all its records are deleted.
func (p *Partition) rollIsDueLocked(now time.Time) bool {
	v := p.view.Load()
	end := v.active().End()
	return p.tail.isOld(now.UnixMilli(), p.settings.current()) || end.Offset <= v.start && end.Offset > v.active().Base()
}

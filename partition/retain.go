package partition

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// upkeep is the state of dropping segments.
type upkeep struct {
	pass      gate         // held for a pass, and the only lock held while a policy runs
	overtaken atomic.Int64 // passes that gave up because the log changed under the policy

	mu      sync.Mutex // held to move the start, and to unlink
	dropped []dropped  // out of the log but still on the disk, oldest first
}

// Retain makes one pass of upkeep: it rolls the active segment if that is older
// than segment.ms or wholly deleted, and drops the oldest sealed segments that the
// policy gives up. It needs no free space. The result holds also when there is an error.
//
// With Options.Tier, it first uploads the sealed segments and gives up the local
// copies that are past the local limits, and the policy sees both tiers as one log.
// Trouble with the store is ErrUnavailable, and a later pass catches up.
func (p *Partition) Retain(ctx context.Context) (retention.Result, error) {
	if p.opts.Tier != nil {
		result, err := p.retainTiered(ctx)
		return result, p.opError("retain", err)
	}
	result, err := p.retain(ctx, 0)
	return result, p.opError("retain", err)
}

// RetainDryRun returns what Retain would drop now, and changes nothing. It works
// on a read-only partition too.
func (p *Partition) RetainDryRun(ctx context.Context) (retention.Result, error) {
	err := p.upkeep.pass.enter(ctx)
	if err == nil {
		defer p.upkeep.pass.leave()
		_, err = p.readView(ctx)
	}
	if err != nil {
		return retention.Result{}, p.opError("retain", err)
	}
	now := p.clock()
	p.tail.mu.Lock()
	v := p.view.Load()
	sealed := len(v.segments) - 1
	if p.rollIsDueLocked(now) {
		sealed++
	}
	p.tail.mu.Unlock()
	result, err := p.decide(v, sealed, now, 0)
	return result, p.opError("retain", err)
}

// RetentionInterval is log.retention.check.interval.ms, which retention.Run
// follows when it has no interval of its own.
func (p *Partition) RetentionInterval() time.Duration {
	return p.settings.current().Duration(settings.CheckIntervalMs)
}

// retain makes a pass for the sake of an append of so many bytes, or of none. It
// makes no request to a store.
func (p *Partition) retain(ctx context.Context, need int64) (retention.Result, error) {
	if err := p.upkeep.pass.enter(ctx); err != nil {
		return retention.Result{}, err
	}
	defer p.upkeep.pass.leave()
	if err := p.mayRetain(ctx); err != nil {
		return retention.Result{}, err
	}
	now := p.clock()
	rollErr := p.rollIfDue(now)
	p.remeasureAsides()
	evicted, evictErr := p.evict(need)
	result, err := p.expire(ctx, now, need)
	result.Evicted = evicted
	return result, errors.Join(rollErr, evictErr, err)
}

// mayRetain says why a pass must not start, or returns nil.
func (p *Partition) mayRetain(ctx context.Context) error {
	if err := errors.Join(ctx.Err(), p.writable()); err != nil {
		return err
	}
	_, err := p.policy()
	return err
}

func (p *Partition) rollIfDue(now time.Time) error {
	return p.rollIf(func() bool { return p.rollIsDueLocked(now) })
}

// expire drops what the policy gives up.
func (p *Partition) expire(ctx context.Context, now time.Time, need int64) (retention.Result, error) {
	v := p.view.Load()
	if err := p.flush(sealRolled); err != nil {
		return retention.Result{}, err
	}
	rewinds := p.cursors.rewinds.Load()
	result, err := p.decide(v, len(v.segments)-1, now, need)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return retention.Result{}, err
	}

	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	p.cursors.mu.Lock()
	current := p.view.Load()
	if current.history != v.history || p.cursors.rewinds.Load() != rewinds {
		p.cursors.mu.Unlock()
		p.upkeep.overtaken.Add(1)
		return retention.Result{}, nil // the policy judged records that are gone, or that a consumer now wants
	}
	start := current.start
	if n := len(result.Dropped); n > 0 {
		start = max(start, result.Dropped[n-1].NextOffset)
	}
	err = p.moveStartLocked(start)
	if p.cursors.mu.Unlock(); err != nil {
		return retention.Result{}, err
	}
	for len(result.Dropped) > 0 && result.Dropped[0].BaseOffset < current.firstBase() {
		result.Bytes -= result.Dropped[0].Bytes // DeleteBefore came first
		result.Dropped = result.Dropped[1:]
	}
	err = p.unlinkDroppedLocked()
	p.save(v.segments[v.find(start) : len(v.segments)-1]) // any that had no room before
	return result, err
}

func (p *Partition) policy() (retention.Policy, error) {
	switch {
	case p.opts.Retention != nil:
		return p.opts.Retention, nil
	case p.opts.Guest && p.settings.current().stored.policy:
		return nil, ErrOwnerPolicy
	}
	return retention.Configured(), nil
}

// decide asks the policy about the first segments of v.
func (p *Partition) decide(v *view, sealed int, now time.Time, need int64) (retention.Result, error) {
	policy, err := p.policy()
	if err != nil {
		return retention.Result{}, err
	}
	c := p.settings.current()
	l := retention.Log{
		Now: now, MaxAge: c.Duration(settings.RetentionMs), MaxBytes: c.Values[settings.RetentionBytes],
	}
	if !p.tiered(v) { // or else it would cost all that is cold to drop one local segment
		l.OverBudget = p.overBudget(v.segments[:sealed], need)
	}
	for _, e := range v.coldOnly() {
		l.Sealed, l.Bytes = append(l.Sealed, forRetention(e.Info, now.UnixMilli())), l.Bytes+e.Size
	}
	if l.Cursors, err = p.cursorOffsets(); err != nil {
		return retention.Result{}, err
	}
	for i, s := range v.segments {
		info := s.Info()
		if l.Bytes += info.Size; i < sealed {
			l.Sealed = append(l.Sealed, forRetention(info, now.UnixMilli()))
		}
	}
	deleted := retention.Below(func() int64 { return v.start }) // while it was still active
	return retention.Decide(retention.Any(deleted, policy), l), nil
}

func forRetention(info segment.Info, now int64) retention.Segment {
	// Records dated by a clock that had stepped back are newer than they look, once
	// the clock has caught up. If it never does, it was wrong before, not after.
	if info.ClockBehind && info.WrittenAt <= now {
		info.MaxTime = max(info.MaxTime, info.WrittenAt)
	}
	return describe(info)
}

func describe(info segment.Info) retention.Segment {
	return retention.Segment{
		BaseOffset: info.Base, NextOffset: info.Next, Bytes: info.Size,
		MaxTime: log.Time(info.MaxTime), WrittenAt: log.Time(info.WrittenAt),
	}
}

package partition

import (
	"context"
	"errors"
	"slices"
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

// gate is a lock that a caller can give up waiting for.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

type dropped struct{ base, space int64 }

// Retain makes one pass of upkeep: it rolls the active segment if that is older
// than segment.ms or wholly deleted, and drops the oldest sealed segments that the policy gives up.
// It needs no free space. The result holds also when there is an error.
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
	if err := errors.Join(ctx.Err(), p.writable()); err != nil {
		return retention.Result{}, err
	}
	if _, err := p.policy(); err != nil {
		return retention.Result{}, err
	}
	now := p.clock()
	rollErr := p.rollIf(func() bool { return p.rollIsDueLocked(now) })
	p.remeasureAsides()
	evicted, evictErr := p.evict(need)
	result, err := p.expire(ctx, now, need)
	result.Evicted = evicted
	return result, errors.Join(rollErr, evictErr, err)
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

// DeleteBefore makes offset the start of the log, even in the middle of a batch,
// and unlinks the sealed segments that lie wholly below it. It is durable when it
// returns, and needs no free space. An offset at or below the start changes
// nothing; one that is negative or past the end is ErrOutOfRange.
//
// If it removes uploaded records it tells the store, and waits up to two seconds for
// that. Their objects go in the next Retain.
func (p *Partition) DeleteBefore(offset int64) error {
	before := p.view.Load()
	err := p.deleteBefore(offset)
	if err == nil && offset > before.start && len(before.uploaded) > 0 {
		p.announce()
	}
	return p.opError("delete from", err)
}

func (p *Partition) deleteBefore(offset int64) error {
	p.upkeep.mu.Lock()
	defer p.upkeep.mu.Unlock()
	err := p.writable()
	if v := p.view.Load(); err == nil && (offset < 0 || offset > v.end()) {
		err = v.outOfRange(offset)
	} else if err == nil {
		err = p.moveStartLocked(max(offset, v.start))
	}
	if err == nil {
		err = p.unlinkDroppedLocked()
	}
	return err
}

// moveStartLocked records a start, and takes the segments below it out of the
// log. It needs upkeep.mu.
func (p *Partition) moveStartLocked(start int64) error {
	if v := p.view.Load(); start > v.start {
		if err := p.needStore(v, v.start); err != nil {
			return err
		}
	}
	sealedBelow, err := p.commitStart(start)
	if err != nil {
		return err
	}
	old := p.view.Load()
	gone := old.segments[:old.find(min(start, sealedBelow))]
	if start == old.start && len(gone) == 0 {
		return nil
	}
	for _, s := range gone {
		p.upkeep.dropped = append(p.upkeep.dropped, dropped{base: s.Base(), space: footprint(s)})
		p.counters.dropped(s.Info().Size)
	}
	for _, e := range old.coldOnly().Below(start) {
		p.counters.dropped(e.Size)
	}
	p.tail.mu.Lock()
	p.updateViewLocked(func(v *view) {
		v.start, v.segments, v.uploaded = start, slices.Clone(v.segments[len(gone):]), v.uploaded.From(start)
	})
	p.budget.dropped = spaceOf(p.upkeep.dropped)
	p.tail.mu.Unlock()
	p.warn("a dropped segment did not close", closeSegments(gone, nil))
	p.expireTornTailsLocked(start)
	return nil
}

// commitStart returns the base of the first segment that is not sealed.
func (p *Partition) commitStart(start int64) (int64, error) {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	f, depth := &p.syncer.file, sealRolled
	if start > f.checkpoint.Mark.Offset {
		depth = syncData
	}
	if err := p.flushTailLocked(depth); err != nil {
		return 0, err
	}
	if c := f.checkpoint; start > c.Start {
		c.Start = start
		if err := f.commit(c); err != nil {
			return 0, p.fail(err)
		}
	}
	return f.checkpoint.Mark.Segment, nil
}

// unlinkDroppedLocked needs upkeep.mu. What it cannot unlink waits for the next
// call. It needs no sync: after a crash, Open unlinks what lies below the start.
func (p *Partition) unlinkDroppedLocked() (err error) {
	if len(p.upkeep.dropped) == 0 {
		return nil
	}
	p.upkeep.dropped = slices.DeleteFunc(p.upkeep.dropped, func(d dropped) bool {
		removeErr := p.dir.Remove(d.base)
		err = errors.Join(err, removeErr)
		return removeErr == nil
	})
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	p.budget.dropped = spaceOf(p.upkeep.dropped)
	return err
}

func spaceOf(list []dropped) (space int64) {
	for _, d := range list {
		space += d.space
	}
	return space
}

package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/retention"
)

// ErrLogChanged means that a decision was made on a snapshot that no longer holds. It never
// reaches a user.
var ErrLogChanged = errors.New("the log changed meanwhile")

// retainer carries out what package expiry decides.
type retainer struct {
	*env
	editor  *editor
	cursors *cursorStore
	syncer  *syncer
	tail    *tail

	// CompactForRoom, if set before the first append, is called for one that is over the disk budget.
	CompactForRoom func(hasRoom func() bool) error

	mu        ctxmutex.Mutex // held for a run, and the only lock held while the policy runs
	conflicts atomic.Int64   // counts the runs that dropped nothing because of ErrLogChanged
}

// Retain makes one retention run: it rolls if that is due, evicts, and drops what the policy
// says. The result holds also with an error.
func (r *retainer) Retain(ctx context.Context) (retention.Result, error) { return r.run(ctx, 0) }

// RetainDryRun returns what Retain would drop now.
func (r *retainer) RetainDryRun(ctx context.Context) (retention.Result, error) {
	if err := r.mu.Lock(ctx); err != nil {
		return retention.Result{}, err
	}
	defer r.mu.Unlock()
	if _, err := r.current.LoadOpen(ctx); err != nil {
		return retention.Result{}, err
	}
	state := r.tail.state(r.Now(), 0)
	return r.opts.Retention.Decide(state, r.cursors.Cursors, state.RollIsDue())
}

// SealForUpload makes the checks and the roll that Retain starts with, and waits until every
// rolled segment is sealed.
func (r *retainer) SealForUpload(ctx context.Context) error {
	if err := r.mayRun(ctx); err != nil {
		return err
	}
	// If a full disk refuses the roll, Retain tries again after the uploads, and reports it.
	_ = r.syncer.rollIf(expiry.State.RollIsDue, r.Now())
	return r.syncer.flush(sealRolled)
}

// Evictable returns how many local segments Evict would remove.
func (r *retainer) Evictable() int { return r.evictable(r.Now(), 0) }

// Evict removes the published local segments that are past the local limits.
func (r *retainer) Evict() (int, error) { return r.evict(0) }

// run is Retain that also tries to make room for need bytes.
func (r *retainer) run(ctx context.Context, need int64) (retention.Result, error) {
	if err := r.mu.Lock(ctx); err != nil {
		return retention.Result{}, err
	}
	defer r.mu.Unlock()
	if err := r.mayRun(ctx); err != nil {
		return retention.Result{}, err
	}
	now := r.Now()
	r.tail.noteClock(now.UnixMilli())
	rollErr := r.syncer.rollIf(expiry.State.RollIsDue, now)
	_ = r.editor.Edit(func(tx *Tx) error { // if the log is not writable, expire says so
		tx.quarantine.ForgetDeleted()
		r.tail.account(tx.countFiles)
		return nil
	})
	evicted, evictErr := r.evict(need)
	result, err := r.expire(ctx, now, need)
	result.Evicted = evicted
	return result, errors.Join(rollErr, evictErr, err)
}

func (r *retainer) mayRun(ctx context.Context) error {
	if err := errors.Join(ctx.Err(), r.writable()); err != nil {
		return err
	}
	r.lock.NoteRetention()
	return r.opts.Retention.Check(r.Config())
}

func (r *retainer) evictable(now time.Time, need int64) int {
	published := r.syncer.Checkpoint().Cold.Published
	return r.tail.state(now, need).Evictable(published)
}

func (r *retainer) evict(need int64) (evicted int, err error) {
	if !r.opts.Retention.HasStore {
		return 0, nil
	}
	now := r.Now()
	err = r.editor.Edit(func(tx *Tx) (err error) {
		if n := r.evictable(now, need); n > 0 && !tx.evictionPaused {
			evicted, err = tx.EvictBelow(tx.Snapshot().Segments[n].Base())
		}
		return err
	})
	return evicted, err
}

// expire asks the policy, and drops the segments that it names.
func (r *retainer) expire(ctx context.Context, now time.Time, need int64) (result retention.Result, err error) {
	judged := r.current.Load() // after the flush, all its segments but the last are sealed
	if err := r.syncer.flush(sealRolled); err != nil {
		return result, err
	}
	rewinds := r.cursors.rewinds.Load()
	state := r.tail.state(now, need)
	state.Snapshot = judged
	decided, err := r.opts.Retention.Decide(state, r.cursors.Cursors, false)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return result, err
	}

	err = r.editor.Edit(func(tx *Tx) error {
		before := tx.Snapshot()
		if before.Epoch != judged.Epoch {
			return ErrLogChanged
		}
		start := before.Start
		if n := len(decided.Dropped); n > 0 {
			start = max(start, decided.Dropped[n-1].NextOffset)
		}
		if err := r.cursors.unlessRewound(rewinds, func() error { return tx.moveStart(start) }); err != nil {
			return err
		}
		result = decided
		for len(result.Dropped) > 0 && result.Dropped[0].BaseOffset < before.FirstBase() { // DeleteBefore removed it first
			result.Bytes -= result.Dropped[0].Bytes
			result.Dropped = result.Dropped[1:]
		}
		err := tx.unlinkDropped()
		r.syncer.retrySaves()
		return err
	})
	// The policy judged records that were since truncated, or that a consumer now wants.
	if errors.Is(err, ErrLogChanged) {
		r.conflicts.Add(1)
		return result, nil
	}
	return result, err
}

// makeRoom runs retention for an append of size bytes that was over the disk budget when the
// local log started at localStart. It returns nil if the append should try again.
func (r *retainer) makeRoom(size, localStart int64) error {
	activity := func() int64 { return r.tail.appendedBatches() + r.conflicts.Load() }
	before := activity()
	// Eviction needs no policy, so it does not wait for a run whose policy is slow.
	evicted, _ := r.evict(size) // the run below meets any error again
	if evicted > 0 {
		return nil
	}
	// Compaction comes before the policy, which may drop the only value of a key.
	var compactErr error
	if r.CompactForRoom != nil && r.Config().Compacts() {
		hasRoom := func() bool { return r.tail.state(time.Time{}, size).Shortfall <= 0 }
		compactErr = r.CompactForRoom(hasRoom)
		if hasRoom() {
			return nil
		}
	}
	_, runErr := r.run(context.Background(), size)
	state := r.tail.state(time.Time{}, size)
	if err := r.writable(); err != nil {
		return err
	}
	// Only a run over an unchanged log shows that no room can be made. Otherwise other appends
	// may have taken the room, the run may have been aborted, or more may be ready to drop.
	changed := activity() != before || r.current.Load().LocalStart() != localStart
	if state.Shortfall <= 0 || changed {
		return nil
	}
	remedy := "the retention policy frees no more; consume or delete records, raise the budget, or add retention.MakeRoom to the policy"
	if r.opts.Retention.Tiered(state.Snapshot) {
		remedy = "the segments on the disk are not uploaded yet; run Retain with the store in reach, or raise the budget"
	} else if !state.Config.Deletes() {
		remedy = "compaction frees no more; delete keys, or raise the budget"
	}
	return errors.Join(fmt.Errorf("%w: a batch of %d bytes would pass disk.budget.bytes, which is %d, by %d, and %s",
		errs.ErrFull, size, state.Config.Values[settings.DiskBudgetBytes], state.Shortfall, remedy), compactErr, runErr)
}

package expiry

import (
	"slices"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
)

// State is a log as a retention run finds it.
type State struct {
	Snapshot    *snapshot.Snapshot
	Config      *meta.Config
	Now         time.Time
	FirstAppend int64 // the time of the active segment's first append, or log.NoTime
	LastWrite   int64 // the latest time that the clock has shown at a write
	// Need is the size of the append that the run must make room for, or 0. Shortfall is
	// the space that the disk budget lacks for it.
	Need, Shortfall int64
}

// RollIsDue reports whether the run starts with a roll: the active segment is older than
// segment.ms, or takes space although all its records are deleted.
func (s State) RollIsDue() bool {
	active := s.Snapshot.Active()
	end := active.End().Offset
	allDeleted := active.Base() < end && end <= s.Snapshot.Start
	return allDeleted || s.Config.SegmentIsOld(s.FirstAppend, s.Now.UnixMilli())
}

// Evictable returns how many of the oldest local segments are past the local limits or the
// disk budget. Only segments below the offset published count.
func (s State) Evictable(published int64) int {
	n := s.Snapshot.Find(published)
	l := s.log(len(s.Snapshot.Evicted()), false)
	l.Sealed, l.OverBudget = l.Sealed[:n], s.overBudget(n)
	age, bytes := s.Config.Local()
	return retention.Any(retention.MaxAge(age), retention.MaxBytes(bytes), retention.MakeRoom()).Expired(l)
}

// overBudget returns how many of the first n local segments must go to cover the shortfall.
// For an append it returns 0 if all n would not be enough, as dropping them would not help.
func (s State) overBudget(n int) int {
	short := s.Shortfall
	for i, seg := range s.Snapshot.Segments[:n] {
		if short <= 0 {
			return i
		}
		short -= budget.Freed(s.Config, seg)
	}
	if short > 0 && s.Need > 0 {
		return 0
	}
	return n
}

// log returns the log as a policy sees it, without the given number of oldest segments.
// withActive is as for Decide.
func (s State) log(skip int, withActive bool) retention.Log {
	sealed, active := s.Snapshot.ForPolicy(s.LastWrite, s.Now.UnixMilli())
	if withActive {
		sealed = append(slices.Clip(sealed), active)
	}
	return retention.Log{
		Now: s.Now, Sealed: sealed[skip:],
		Bytes:  s.Snapshot.Summary().BytesFrom(skip) + s.Snapshot.Active().Info().Size,
		MaxAge: s.Config.Duration(settings.RetentionMs), MaxBytes: s.Config.Values[settings.RetentionBytes],
	}
}

// Rules are the options of a partition that bear on retention.
type Rules struct {
	Policy          retention.Policy // nil for the limits in the settings
	Guest, HasStore bool
}

// Check returns ErrOwnerPolicy if the log's owner has a retention policy in its code and
// this guest has none. The settings alone might then drop records that the owner keeps.
func (r Rules) Check(c *meta.Config) error {
	if r.Policy == nil && r.Guest && c.Stored.OwnerHasPolicy && c.Deletes() {
		return errs.ErrOwnerPolicy
	}
	return nil
}

// Tiered reports whether the partition has a store, or has ever used one.
func (r Rules) Tiered(s *snapshot.Snapshot) bool { return r.HasStore || s.HasManifest }

// Decide asks the policy which segments of both tiers go. If withActive is set, the active
// segment counts as sealed, as it will be after the roll that a dry run does not make.
func (r Rules) Decide(s State, readCursors func() (map[string]int64, error), withActive bool) (retention.Result, error) {
	if err := r.Check(s.Config); err != nil {
		return retention.Result{}, err
	}
	l, policy := s.log(0, withActive), retention.Configured()
	if !s.Config.Deletes() { // a dropped segment could have the only value of a key
		policy = retention.Forever()
	} else if r.Policy != nil { // the settings alone never depend on a cursor
		cursors, err := readCursors()
		if err != nil {
			return retention.Result{}, err
		}
		l.Cursors, policy = cursors, r.Policy
	}
	sealed := len(s.Snapshot.Segments) - 1
	if withActive {
		sealed++
	}
	// A tiered log makes room by eviction. To drop one local segment, it would have to drop
	// every evicted segment first.
	if !r.Tiered(s.Snapshot) {
		l.OverBudget = s.overBudget(sealed)
	}
	// DeleteBefore leaves the active segment in place, even if it deletes all its records.
	deleted := retention.Below(func() int64 { return s.Snapshot.Start })
	// Any gives a policy of the user's its own copy of l.Sealed, which other calls share.
	return decide(retention.Any(deleted, policy), l)
}

func decide(policy retention.Policy, l retention.Log) (_ retention.Result, err error) {
	defer errs.Recover("the retention policy", &err)
	return retention.Decide(policy, l), nil
}

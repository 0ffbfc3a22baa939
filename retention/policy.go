// Package retention decides which of a log's oldest segments to delete, and schedules
// the retention runs that delete them. A retention run is one call of a Target's Retain.
//
// Policies compose:
//
//	retention.All(retention.MaxAge(7*24*time.Hour), retention.Consumed()) // seven days, but only once consumed
//	retention.Any(retention.Consumed(), retention.MaxBytes(10<<30))       // once consumed, or at 10 GiB
//
// A policy sees only sealed segments, and chooses how many of the oldest to drop. So no
// policy can drop the active segment or leave a gap in the log.
//
// The package touches no file and has no lock. Its policies are immutable, so partitions
// can share one, provided that any function it was given is safe for concurrent use.
package retention

import (
	"slices"
	"strings"
	"time"
)

// Segment is a sealed segment, as a policy sees it.
type Segment struct {
	// The segment covers the offsets from BaseOffset up to, but not including, NextOffset.
	// Bytes is the size of its .log file.
	BaseOffset, NextOffset, Bytes int64
	// MaxTime is the largest timestamp of its records, or zero if none has one. WrittenAt
	// is the partition's clock at the segment's last append, and never decreases from one
	// segment to the next.
	MaxTime, WrittenAt time.Time
}

// Time is the time from which the segment's age is measured. It is MaxTime, unless that
// is zero or later than WrittenAt, and then it is WrittenAt. So a record with a timestamp
// far in the future cannot keep its segment from expiring.
func (s Segment) Time() time.Time {
	postdated := !s.WrittenAt.IsZero() && s.MaxTime.After(s.WrittenAt)
	if s.MaxTime.IsZero() || postdated {
		return s.WrittenAt
	}
	return s.MaxTime
}

// Log describes a partition at the start of a retention run.
type Log struct {
	Now time.Time
	// Sealed is oldest first, and never holds the active segment.
	Sealed []Segment
	// Bytes counts all .log data, the active segment's too.
	Bytes int64
	// MaxAge and MaxBytes are the current retention.ms and retention.bytes.
	// Negative means no limit.
	MaxAge   time.Duration
	MaxBytes int64
	// Cursors are the partition's committed cursors, by name.
	Cursors map[string]int64
	// OverBudget is how many of the oldest segments must be dropped for the partition to
	// stay within its disk budget.
	OverBudget int
}

// Policy decides what a retention run drops. Expired returns how many of the oldest
// segments to drop. A result outside 0 to len(Sealed) is clamped to that range.
type Policy interface{ Expired(Log) int }

// Func makes a function a Policy.
type Func func(Log) int

// Expired calls f.
func (f Func) Expired(l Log) int { return f(l) }

// rule is a Policy that returns a Reason for each segment to drop.
type rule func(Log) []Reason

func (r rule) Expired(l Log) int { return len(r(l)) }

func reasons(p Policy, l Log) []Reason {
	switch p := p.(type) {
	case nil:
		return nil
	case rule:
		return p(l)
	}
	l.Sealed = slices.Clone(l.Sealed) // p may modify the slice, which other policies also read
	return slices.Repeat([]Reason{ByPolicy}, min(max(p.Expired(l), 0), len(l.Sealed)))
}

// dropWhile drops the oldest segments for as long as expired returns true. left is the
// size of the log before s is dropped.
func dropWhile(l Log, why Reason, expired func(s Segment, left int64) bool) (dropped []Reason) {
	left := l.Bytes
	for _, s := range l.Sealed {
		if !expired(s, left) {
			break
		}
		dropped = append(dropped, why)
		left -= s.Bytes
	}
	return dropped
}

// Configured applies the current retention.ms and retention.bytes at each run, and drops
// a segment if either limit says to. The defaults are 7 days and no size limit.
func Configured() Policy {
	return rule(func(l Log) []Reason { return reasons(Any(MaxAge(l.MaxAge), MaxBytes(l.MaxBytes)), l) })
}

// Forever drops nothing.
func Forever() Policy { return Any() }

// MaxAge drops a segment once its Time is more than d ago. Negative d drops nothing.
func MaxAge(d time.Duration) Policy {
	return rule(func(l Log) []Reason {
		return dropWhile(l, ByAge, func(s Segment, _ int64) bool { return d >= 0 && l.Now.Sub(s.Time()) > d })
	})
}

// MaxWriteAge drops a segment once its last write is more than d ago, whatever
// times its records carry. Negative d drops nothing.
func MaxWriteAge(d time.Duration) Policy {
	return rule(func(l Log) []Reason {
		return dropWhile(l, ByAge, func(s Segment, _ int64) bool { return d >= 0 && l.Now.Sub(s.WrittenAt) > d })
	})
}

// MaxBytes drops segments until the log is at or under n bytes, or only the active segment
// is left. Negative n drops nothing.
func MaxBytes(n int64) Policy {
	return rule(func(l Log) []Reason {
		return dropWhile(l, BySize, func(_ Segment, left int64) bool { return n >= 0 && left > n })
	})
}

// KeepBytes drops a segment only if at least n bytes remain without it, as Kafka's
// retention.bytes does. Negative n drops nothing.
func KeepBytes(n int64) Policy {
	return rule(func(l Log) []Reason {
		return dropWhile(l, BySize, func(s Segment, left int64) bool { return n >= 0 && left-s.Bytes >= n })
	})
}

// MakeRoom drops the oldest segments when the disk budget has no room for an
// append. If the policy does not include MakeRoom, such an append is refused.
func MakeRoom() Policy {
	return rule(func(l Log) []Reason {
		return slices.Repeat([]Reason{ByBudget}, min(max(l.OverBudget, 0), len(l.Sealed)))
	})
}

// Below drops the segments that lie wholly below the result of offset, which it calls at
// each retention run. A nil offset drops nothing.
func Below(offset func() int64) Policy {
	return rule(func(l Log) []Reason {
		if offset == nil {
			return nil
		}
		return below(l, offset())
	})
}

// Consumed drops the segments that every named cursor has passed. With no names, it uses
// all of the partition's cursors. It drops nothing while a named cursor does not exist,
// or the partition has no cursor.
func Consumed(cursors ...string) Policy {
	cursors = slices.Clone(cursors)
	return rule(func(l Log) []Reason {
		var offsets []int64
		for name, offset := range l.Cursors {
			if len(cursors) == 0 || slices.Contains(cursors, name) {
				offsets = append(offsets, offset)
			}
		}
		absent := func(name string) bool { _, ok := l.Cursors[name]; return !ok }
		if len(offsets) == 0 || slices.ContainsFunc(cursors, absent) {
			return nil
		}
		return below(l, slices.Min(offsets))
	})
}

func below(l Log, offset int64) []Reason {
	return dropWhile(l, ByOffset, func(s Segment, _ int64) bool { return s.NextOffset <= offset })
}

// Any drops as much as whichever policy drops most. With none it drops nothing.
func Any(policies ...Policy) Policy {
	policies = slices.Clone(policies)
	return rule(func(l Log) (dropped []Reason) {
		for _, p := range policies {
			if more := reasons(p, l); len(more) > len(dropped) {
				dropped = append(dropped, more[len(dropped):]...)
			}
		}
		return dropped
	})
}

// All drops only what every policy would drop. With none it drops nothing.
func All(policies ...Policy) Policy {
	policies = slices.Clone(policies)
	return rule(func(l Log) (dropped []Reason) {
		for n, p := range policies {
			also := reasons(p, l)
			if n == 0 {
				dropped = also
			}
			dropped = dropped[:min(len(dropped), len(also))]
			for i, why := range dropped {
				if !strings.Contains(string(why), string(also[i])) {
					dropped[i] += " and " + also[i]
				}
			}
		}
		return dropped
	})
}

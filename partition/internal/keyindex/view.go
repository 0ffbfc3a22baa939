package keyindex

import (
	"cmp"
	"math"
	"slices"

	"github.com/seglog/seglog/partition/internal/snapshot"
)

// query asks for the offsets in [from, to) that have an entry with a hash.
type query struct {
	hash        uint64
	from, to    int64
	newestFirst bool
}

// source is a run or the table.
type source interface {
	// find appends the first offsets that answer q to an empty slice. If it leaves the slice
	// with room, there are no more.
	find(q query, offsets []int64) ([]int64, error)
}

// part is the range of offsets for which a run is used.
type part struct {
	run      *run
	from, to int64
}

// isWhole reports whether all of the run is used.
func (p part) isWhole() bool { return p.from == p.run.From && p.to == p.run.To }

// view is the index at one time, for one epoch of the log.
type view struct {
	epoch  *snapshot.Epoch
	secret secret
	parts  []part // in order, with no overlap
	table  *table // after the parts

	rewrites uint64 // the table has no record that was removed before the snapshot with these Rewrites
	loadedAt int64  // the end of the log when the directory was last listed
}

// runsEnd is the offset after the last part.
func (v *view) runsEnd() int64 {
	if len(v.parts) == 0 {
		return 0
	}
	return v.parts[len(v.parts)-1].to
}

// at returns the source that covers an offset, and its range. The source is nil for a hole. A nil
// view is one hole.
func (v *view) at(offset int64) (_ source, from, to int64) {
	if v == nil {
		return nil, 0, math.MaxInt64
	}
	switch end := v.table.end.Load(); {
	case offset >= end:
		return nil, end, math.MaxInt64
	case offset >= v.table.from:
		return v.table, v.table.from, end
	}
	to = v.table.from
	for _, p := range slices.Backward(v.parts) {
		if offset >= p.to {
			return nil, p.to, to
		} else if offset >= p.from {
			return p.run, p.from, p.to
		}
		to = p.from
	}
	return nil, 0, to
}

// prefetch lets the cache misses of a search from an offset overlap, as it asks the runs one by one.
func (v *view) prefetch(hash uint64, from int64) {
	if v == nil {
		return
	}
	for _, p := range v.parts {
		if p.to > from {
			p.run.prefetch(hash)
		}
	}
}

// within returns what parts have of the offsets in [from, to).
func within(parts []part, from, to int64) (kept []part) {
	for _, p := range parts {
		if p.from, p.to = max(p.from, from), min(p.to, to); p.from < p.to {
			kept = append(kept, p)
		}
	}
	return kept
}

// overlay returns parts with top in place of whatever covered its range.
func overlay(parts []part, top part) []part {
	return slices.Concat(within(parts, 0, top.from), []part{top}, within(parts, top.to, math.MaxInt64))
}

// arrange chooses among parts that may overlap, as those that a crash in a merge leaves do. It
// prefers the run that was read from the log later, and then the longer one.
func arrange(candidates []part) (parts []part) {
	slices.SortFunc(candidates, func(a, b part) int {
		return cmp.Or(cmp.Compare(a.run.Rewrites, b.run.Rewrites), cmp.Compare(a.run.Epoch, b.run.Epoch), cmp.Compare(a.to-a.from, b.to-b.from))
	})
	for _, p := range candidates {
		parts = overlay(parts, p)
	}
	return parts
}

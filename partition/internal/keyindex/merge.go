package keyindex

import (
	"context"
	"slices"
)

const (
	// A part is merged with the parts after it once they have this many times its entries. So
	// each entry is written again each time the index grows about fourfold.
	mergeRatio = 3
	maxInputs  = 16
	// maxEpochAge is how many truncations old a run may be before it is written again. The
	// checkpoint remembers the points of eight.
	maxEpochAge = 4
)

// mergeRule says which merges are wanted.
type mergeRule struct {
	maxEntries int64 // in one merge
	exact      bool  // each run of which only a part is used is written again
}

func (ix *Index) mergeIsDue() bool {
	v := ix.view.Load()
	return v != nil && len(mergeRule{maxEntries: maxEntries}.choose(v.parts, v.epoch.Number)) > 0
}

// mergeLocked merges runs for as long as that is due.
func (ix *Index) mergeLocked(ctx context.Context, rule mergeRule) error {
	for {
		v := ix.change(nil)
		if v == nil || ix.engine.Failed() {
			return nil
		}
		inputs := rule.choose(v.parts, v.epoch.Number)
		if len(inputs) == 0 {
			return nil
		}
		var entries int64
		for _, p := range inputs {
			entries += p.run.Entries
		}
		planned := header{From: inputs[0].from, To: inputs[len(inputs)-1].to, Rewrites: inputs[0].run.Rewrites}.plan(entries)
		if err := ix.addRunLocked(v, planned, func(w *runWriter) error { return ix.merge(ctx, inputs, w) }); err != nil {
			return err
		}
	}
}

// choose returns consecutive parts that should become one run, or none.
func (rule mergeRule) choose(parts []part, epoch uint64) []part {
	weight := func(p part) int64 { return max(p.run.Entries, runOffsets/16) } // small runs count as equal
	for i, first := range parts {
		end, after := i+1, int64(0)
		for ; end < min(len(parts), i+maxInputs); end++ {
			p := parts[end]
			if p.from != parts[end-1].to || p.run.Rewrites != first.run.Rewrites || weight(first)+after+weight(p) > rule.maxEntries {
				break
			}
			after += weight(p)
		}
		isMostlyUnused := first.to-first.from < (first.run.To-first.run.From)/2
		switch {
		case weight(first) > rule.maxEntries:
		case after >= mergeRatio*weight(first):
			return parts[i:end]
		case isMostlyUnused, epoch-first.run.Epoch >= maxEpochAge, rule.exact && !first.isWhole():
			return parts[i : i+1]
		}
	}
	return nil
}

// merge adds the entries of inputs to w.
func (ix *Index) merge(ctx context.Context, inputs []part, w *runWriter) error {
	cursors := make([]cursor, len(inputs))
	for i, p := range inputs {
		cursors[i].part = p
	}
	for ctx.Err() == nil {
		for i := range cursors {
			if err := cursors[i].refill(); err != nil {
				ix.drop(cursors[i].run, err)
				return err
			}
		}
		cursors = slices.DeleteFunc(cursors, func(c cursor) bool { return len(c.entries) == 0 })
		if len(cursors) == 0 {
			return nil
		}
		drainOne(cursors, w)
	}
	return ctx.Err()
}

// drainOne adds entries in order until a cursor has none left in memory.
func drainOne(cursors []cursor, w *runWriter) {
	var heads [maxInputs]uint64
	for i := range cursors {
		heads[i] = cursors[i].entries[0].hash
	}
	for {
		least, leastHash := 0, heads[0] // on a tie the earlier part wins, whose offsets are lower
		for i, hash := range heads[:len(cursors)] {
			if hash < leastHash {
				least, leastHash = i, hash
			}
		}
		c := &cursors[least]
		w.add(c.entries[0])
		if c.entries = c.entries[1:]; len(c.entries) == 0 {
			return
		}
		heads[least] = c.entries[0].hash
	}
}

// cursor reads the entries of a part in order.
type cursor struct {
	part
	entries   []entry // read, and not yet used
	buffer    []entry
	nextBlock int64
}

// refill reads more entries if the cursor has none in memory.
func (c *cursor) refill() (err error) {
	const blocksPerRead = 128
	for ; len(c.entries) == 0 && c.nextBlock < c.run.blocks(); c.nextBlock += blocksPerRead {
		if c.buffer, err = c.run.readBlocks(c.buffer[:0], c.nextBlock, blocksPerRead); err != nil {
			return err
		}
		c.entries = c.buffer
		if !c.isWhole() {
			c.entries = slices.DeleteFunc(c.entries, func(e entry) bool { return e.offset < c.from || e.offset >= c.to })
		}
	}
	return nil
}

package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seglog/seglog/partition"
)

// Group is a named set of consumers that share a topic's partitions. Its positions
// are the partitions' cursors of that name, and it exists for as long as they do.
type Group struct {
	topic *Topic
	name  string

	// topic.mu guards these.
	members []*Member // oldest first
	claims  []*claim  // each partition's latest
}

// Group returns the group with a name: up to 255 bytes of text. Nothing is stored
// until a member joins or the group is reset.
func (t *Topic) Group(name string) *Group {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.groups[name] == nil {
		t.groups[name] = &Group{topic: t, name: name}
	}
	return t.groups[name]
}

// Groups returns the names of the groups that have positions, sorted.
func (t *Topic) Groups() ([]string, error) {
	var names []string
	for _, p := range t.state.Load().partitions {
		cursors, err := p.Cursors()
		if err != nil {
			return nil, err
		}
		for _, c := range cursors {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Position is a group's place in one partition.
type Position struct {
	Partition int
	// Offset is the next to consume. It is below StartOffset if retention overtook it.
	Offset                 int64
	StartOffset, EndOffset int64
	// Lag is how many offsets of the partition are yet to be consumed.
	Lag int64
}

// Positions returns the group's committed place in each partition, or ErrNotFound.
// It works on a read-only topic too.
func (g *Group) Positions() ([]Position, error) {
	positions, missing, err := g.positions()
	if err == nil && len(missing) == len(positions) {
		err = g.errNoGroup()
	}
	if err != nil {
		return nil, opError("describe group", g.name, err)
	}
	return positions, nil
}

// positions also says which partitions have no cursor. They count from their start.
func (g *Group) positions() (all []Position, missing []int, err error) {
	for n, p := range g.topic.state.Load().partitions {
		offset, err := p.Cursor(g.name)
		start, end := p.StartOffset(), p.EndOffset()
		if errors.Is(err, partition.ErrNotFound) {
			offset, missing = start, append(missing, n)
		} else if err != nil {
			return nil, nil, err
		}
		all = append(all, Position{Partition: n, Offset: offset, StartOffset: start, EndOffset: end, Lag: max(0, end-max(offset, start))})
	}
	return all, missing, nil
}

func (g *Group) errNoGroup() error { return fmt.Errorf("%w on topic %q", ErrNotFound, g.topic.name) }

// Reset moves the group to an offset, which may be partition.Earliest or
// partition.Latest, in the partitions named or else in all. An offset that one of
// them lacks is partition.ErrOutOfRange, and moves none. The group must have no
// members. Each partition's move is atomic; if Reset is interrupted, run it again.
func (g *Group) Reset(from int64, partitions ...int) error {
	return g.reset(partitions, func(p *partition.Partition) (int64, error) {
		switch start, end := p.StartOffset(), p.EndOffset(); {
		case from == partition.Earliest:
			return start, nil
		case from == partition.Latest:
			return end, nil
		case from < start || from > end:
			return 0, &partition.RangeError{Offset: from, StartOffset: start, EndOffset: end}
		}
		return from, nil
	})
}

// ResetToTime is Reset to each partition's first record dated at or after t, or to
// its end if it has none.
func (g *Group) ResetToTime(ctx context.Context, t time.Time, partitions ...int) error {
	return g.reset(partitions, func(p *partition.Partition) (int64, error) { return p.OffsetAt(ctx, t) })
}

func (g *Group) reset(numbers []int, target func(*partition.Partition) (int64, error)) error {
	return g.whileEmpty("reset group", func(all []*partition.Partition) error {
		if len(numbers) == 0 {
			for n := range all {
				numbers = append(numbers, n)
			}
		}
		offsets := make([]int64, len(numbers))
		for i, n := range numbers {
			p, err := g.topic.Partition(n)
			if err != nil {
				return err
			}
			if offsets[i], err = target(p); err != nil {
				return fmt.Errorf("%s: %w", partitionName(g.topic.name, n), err)
			}
		}
		return inParallel(0, len(numbers), func(i int) error { return all[numbers[i]].CommitCursor(g.name, offsets[i]) })
	})
}

// Delete removes the group's positions, or returns ErrNotFound. The group must have no members.
func (g *Group) Delete() error {
	return g.whileEmpty("delete group", func(all []*partition.Partition) error {
		result := g.errNoGroup()
		for _, p := range all {
			if err := p.DeleteCursor(g.name); err == nil {
				result = nil
			} else if !errors.Is(err, partition.ErrNotFound) {
				return err
			}
		}
		return result
	})
}

func (g *Group) whileEmpty(op string, work func([]*partition.Partition) error) error {
	t := g.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.writableLocked()
	if err == nil && len(g.members) > 0 {
		err = ErrGroupActive
	}
	if err == nil {
		err = work(t.state.Load().partitions)
	}
	return opError(op, g.name, err)
}

// startLocked gives the group a position in every partition. Only a group that has
// none at all may start at the end.
func (g *Group) startLocked(reset partition.OffsetReset) error {
	positions, missing, err := g.positions()
	if err != nil {
		return err
	}
	isNew := len(missing) == len(positions)
	if isNew && reset == partition.ResetNone {
		return fmt.Errorf("%w, and auto.offset.reset is none; reset it first", g.errNoGroup())
	}
	all := g.topic.state.Load().partitions
	return inParallel(0, len(missing), func(i int) error {
		at := positions[missing[i]]
		if isNew && reset == partition.ResetLatest {
			at.Offset = at.EndOffset
		}
		return all[at.Partition].CommitCursor(g.name, at.Offset)
	})
}

// rebalanceLocked spreads the partitions evenly, moving as few as it can.
func (g *Group) rebalanceLocked() {
	if len(g.members) == 0 {
		return
	}
	all := g.topic.state.Load().partitions
	g.claims = append(g.claims, make([]*claim, len(all)-len(g.claims))...)
	owned := map[*Member][]int{}
	byLoad := func(a, b *Member) int { return len(owned[a]) - len(owned[b]) }
	var free []int
	for n, c := range g.claims {
		if c != nil && slices.Contains(g.members, c.owner) {
			owned[c.owner] = append(owned[c.owner], n)
		} else {
			free = append(free, n)
		}
	}
	for _, n := range free {
		least := slices.MinFunc(g.members, byLoad)
		owned[least] = append(owned[least], n)
	}
	for {
		least, most := slices.MinFunc(g.members, byLoad), slices.MaxFunc(g.members, byLoad)
		if byLoad(most, least) <= 1 {
			break
		}
		last := len(owned[most]) - 1
		owned[least], owned[most] = append(owned[least], owned[most][last]), owned[most][:last]
	}
	for m, numbers := range owned {
		for _, n := range numbers {
			if old := g.claims[n]; old == nil || old.owner != m {
				g.claims[n] = startClaim(m, n, all[n], old)
			}
		}
	}
}

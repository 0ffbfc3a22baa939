package topic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/seglog/seglog/partition"
)

// Group is a named set of consumers that share a topic's partitions. Its committed
// offset in each partition is the partition's cursor with the group's name. The group
// exists for as long as any of those cursors does.
type Group struct {
	topic *Topic
	name  string

	// topic.mu guards these.
	members     []*Member     // oldest first
	assignments []*assignment // by partition; the latest, whose member may have left
}

// Group returns the group with the given name, which is up to 255 bytes of text.
// Nothing is stored until a member joins or the group is reset.
func (t *Topic) Group(name string) *Group {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.groups[name] == nil {
		t.groups[name] = &Group{topic: t, name: name}
	}
	return t.groups[name]
}

// Groups returns the names of the groups that have committed offsets, sorted. These are
// the names of all the partitions' cursors.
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

// Position is a group's committed offset in one partition.
type Position struct {
	Partition int
	// Offset is the next offset to consume. It is below StartOffset if retention deleted
	// records that the group had not committed.
	Offset                 int64
	StartOffset, EndOffset int64
	// Lag is how many offsets still in the partition are yet to be consumed.
	Lag int64
}

// Positions returns the group's Position in each partition, or ErrNotFound if the group
// does not exist. It works on a read-only topic too.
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

// positions returns a Position for every partition. missing lists the partitions that
// have no cursor for the group; their Offset is their start offset.
func (g *Group) positions() (all []Position, missing []int, err error) {
	for n, p := range g.topic.state.Load().partitions {
		offset, err := p.Cursor(g.name)
		start, end := p.StartOffset(), p.EndOffset()
		if errors.Is(err, partition.ErrNotFound) {
			offset = start
			missing = append(missing, n)
		} else if err != nil {
			return nil, nil, err
		}
		all = append(all, Position{Partition: n, Offset: offset, StartOffset: start, EndOffset: end, Lag: max(0, end-max(offset, start))})
	}
	return all, missing, nil
}

func (g *Group) errNoGroup() error { return fmt.Errorf("%w on topic %q", ErrNotFound, g.topic.name) }

// Reset sets the group's committed offset to from, which may be partition.Earliest or
// partition.Latest, in the partitions named or else in all. If from is out of range in
// any of them, the error is partition.ErrOutOfRange and nothing changes. If the group
// has members, the error is ErrGroupActive.
//
// Reset is atomic in each partition, but not across them. If it is interrupted, run it
// again.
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
	return g.withoutMembers("reset group", func(all []*partition.Partition) error {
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
			offsets[i], err = target(p)
			if err != nil {
				return fmt.Errorf("%s: %w", partitionName(g.topic.name, n), err)
			}
		}
		return inParallel(0, len(numbers), func(i int) error { return all[numbers[i]].CommitCursor(g.name, offsets[i]) })
	})
}

// Delete removes the group's committed offsets. It returns ErrNotFound if there are
// none, and ErrGroupActive if the group has members.
func (g *Group) Delete() error {
	return g.withoutMembers("delete group", func(all []*partition.Partition) error {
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

func (g *Group) withoutMembers(op string, work func([]*partition.Partition) error) error {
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

// createCursorsLocked commits a cursor in every partition that has none for the group.
// ResetLatest applies only to a new group, one with no cursor at all. An existing group
// starts at the start of such a partition, so that it skips no record.
func (g *Group) createCursorsLocked(reset partition.OffsetReset) error {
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

// rebalanceLocked spreads the partitions evenly over the members, and moves as few as
// it can.
func (g *Group) rebalanceLocked() {
	if len(g.members) == 0 {
		return
	}
	all := g.topic.state.Load().partitions
	g.assignments = append(g.assignments, make([]*assignment, len(all)-len(g.assignments))...)
	owned := map[*Member][]int{}
	byLoad := func(a, b *Member) int { return len(owned[a]) - len(owned[b]) }
	var free []int
	for n, a := range g.assignments {
		if a != nil && slices.Contains(g.members, a.owner) {
			owned[a.owner] = append(owned[a.owner], n)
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
		owned[least] = append(owned[least], owned[most][last])
		owned[most] = owned[most][:last]
	}
	for m, numbers := range owned {
		for _, n := range numbers {
			if old := g.assignments[n]; old == nil || old.owner != m {
				g.assignments[n] = startAssignment(m, n, all[n], old)
			}
		}
	}
}

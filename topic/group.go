package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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

	// The topic's roster guards these.
	balance balance
	members int // including those that are leaving, and may still be committing
}

// Group returns the group with the given name, which is up to 255 bytes of text.
// Nothing is stored until a member joins or the group is reset.
func (t *Topic) Group(name string) *Group { return t.roster.group(name) }

// Groups returns the names of the groups that have committed offsets, sorted. These are
// the names of all the partitions' cursors.
func (t *Topic) Groups() ([]string, error) {
	names := map[string]bool{}
	for _, p := range t.state.Load().opened() {
		cursors, err := p.Cursors()
		if err != nil {
			return nil, err
		}
		for _, c := range cursors {
			names[c.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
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
	for n, p := range g.topic.state.Load().opened() {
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
// Reset is atomic in each partition, but not across them. After an error every offset is as it
// was, unless the error is partition.ErrUnknownOutcome. After that or a crash, run it again.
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

// reset finds the offsets under no lock, since target may have to ask the store.
func (g *Group) reset(numbers []int, target func(*partition.Partition) (int64, error)) error {
	t := g.topic
	offsets, wholeTopic := map[int]int64{}, len(numbers) == 0
	err := g.checkIdle()
	for done := false; err == nil && !done; {
		for n := len(numbers); wholeTopic && n < len(t.state.Load().partitions); n++ {
			numbers = append(numbers, n)
		}
		if err = g.findOffsets(offsets, numbers, target); err != nil {
			break
		}
		err = g.withoutMembers(func() error {
			done = !wholeTopic || len(numbers) == len(t.state.Load().partitions)
			if !done { // the topic has grown meanwhile
				return nil
			}
			return g.setCursorsLocked(offsets)
		})
	}
	return opError("reset group", g.name, err)
}

func (g *Group) findOffsets(offsets map[int]int64, numbers []int, target func(*partition.Partition) (int64, error)) error {
	for _, n := range numbers {
		p, err := g.topic.Partition(n)
		if err != nil {
			return err
		}
		if offsets[n], err = target(p); err != nil {
			return fmt.Errorf("%s: %w", partitionName(g.topic.name, n), err)
		}
	}
	return nil
}

// Delete removes the group's committed offsets, or after an error none of them, as in Reset. It
// returns ErrNotFound if there are none, and ErrGroupActive if the group has members.
func (g *Group) Delete() error {
	return opError("delete group", g.name, g.withoutMembers(func() error {
		positions, missing, err := g.positions()
		if err != nil {
			return err
		} else if len(missing) == len(positions) {
			return g.errNoGroup()
		}
		offsets := map[int]int64{}
		for _, at := range positions {
			offsets[at.Partition] = noCursor
		}
		return g.setCursorsLocked(offsets)
	}))
}

// checkIdle fails unless the topic is writable and the group has no members.
func (g *Group) checkIdle() error {
	if err := cmp.Or(g.topic.writable(), g.checkUnclaimed()); err != nil || !g.topic.roster.hasMembers(g.name) {
		return err
	}
	return ErrGroupActive
}

func (g *Group) checkUnclaimed() error {
	if _, claimed := g.topic.dir.claims.Load(g.name); claimed {
		return ErrGroupActive
	}
	return nil
}

// withoutMembers runs work under Topic.cursors, which a group's first member needs to join.
func (g *Group) withoutMembers(work func() error) error {
	return g.topic.withCursors(func() error {
		if err := g.checkIdle(); err != nil {
			return err
		}
		return work()
	})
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
	offsets := map[int]int64{}
	for _, n := range missing {
		offsets[n] = positions[n].Offset
		if isNew && reset == partition.ResetLatest {
			offsets[n] = positions[n].EndOffset
		}
	}
	return g.setCursorsLocked(offsets)
}

// noCursor stands for the offset of a cursor that does not exist.
const noCursor int64 = -1

// setCursorsLocked gives the group these offsets, by partition. After a failure it puts the old ones back.
func (g *Group) setCursorsLocked(offsets map[int]int64) error {
	partitions := g.topic.state.Load().partitions
	numbers, old := slices.Sorted(maps.Keys(offsets)), make([]int64, len(offsets))
	changed := make([]bool, len(offsets))
	err := inParallel(0, len(numbers), func(i int) (err error) {
		p := partitions[numbers[i]]
		if old[i], err = g.cursorIn(p); err != nil {
			return err
		}
		err = g.setCursor(p, offsets[numbers[i]])
		changed[i] = err == nil
		return err
	})
	if err == nil {
		return nil
	}
	return afterUndo(err, forEach(0, len(numbers), func(i int) error {
		if !changed[i] {
			return nil
		}
		return g.setCursor(partitions[numbers[i]], old[i])
	}))
}

func (g *Group) cursorIn(p *partition.Partition) (int64, error) {
	offset, err := p.Cursor(g.name)
	if errors.Is(err, partition.ErrNotFound) {
		return noCursor, nil
	}
	return offset, err
}

func (g *Group) setCursor(p *partition.Partition, offset int64) error {
	if offset != noCursor {
		return p.CommitCursor(g.name, offset)
	} else if err := p.DeleteCursor(g.name); !errors.Is(err, partition.ErrNotFound) {
		return err
	}
	return nil
}

// waitForMembers waits for the fetch goroutines of a topic whose context has ended.
func (t *Topic) waitForMembers() {
	if members := t.roster.members(); len(members) > 0 {
		waitBriefly(func() {
			for _, m := range members {
				m.fetchers.Wait()
			}
		})
	}
}

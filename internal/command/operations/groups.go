package operations

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/topic"
)

// GroupRequest names a group, in some topics or else in all.
type GroupRequest struct {
	Group  string
	Topics []string
}

// each runs work on the topics where the group has committed offsets, and fails if
// there are none. If mayBeNew is set, it also runs on the topics that are named.
func (r GroupRequest) each(d *topic.Dir, mayBeNew bool, work func(*topic.Topic) error) error {
	found := false
	err := inspect.EachReadable(d, r.Topics, func(t *topic.Topic) error {
		names, err := t.Groups()
		selected := slices.Contains(names, r.Group) || mayBeNew && len(r.Topics) > 0
		if err != nil || !selected {
			return err
		}
		found = true
		return work(t)
	})
	if err == nil && !found {
		return fmt.Errorf("group %q %w; see groups list", r.Group, topic.ErrNotFound)
	}
	return err
}

// Position is a group's position in one partition.
type Position struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
	Start     int64  `json:"start_offset"`
	End       int64  `json:"end_offset"`
	Lag       int64  `json:"lag"`
	Missed    int64  `json:"missed"`
}

// DescribeGroup returns a group's positions. It needs no lock, and so is no Operation.
func DescribeGroup(d *topic.Dir, r GroupRequest) (rows []Position, err error) {
	err = r.each(d, false, func(t *topic.Topic) (err error) {
		rows, err = appendPositions(rows, t, r.Group)
		return err
	})
	return rows, err
}

func appendPositions(rows []Position, t *topic.Topic, group string) ([]Position, error) {
	positions, err := t.Group(group).Positions()
	for _, p := range positions {
		rows = append(rows, Position{group, t.Name(), p.Partition, p.Offset, p.StartOffset, p.EndOffset, p.Lag, max(0, p.StartOffset-p.Offset)})
	}
	return rows, err
}

// ResetGroup has the new positions as its result.
var ResetGroup = Operation[ResetRequest, None, []Position]{"groups reset", resetGroup}

// ResetRequest moves a group to Time if that is given, and otherwise to Offset.
type ResetRequest struct {
	GroupRequest
	Partitions []int
	Offset     int64
	Time       Optional[time.Time]
}

func resetGroup(ctx context.Context, d *topic.Dir, r ResetRequest, _ Output[None]) (rows []Position, err error) {
	err = r.each(d, true, func(t *topic.Topic) (err error) {
		if r.Time.Given {
			err = t.Group(r.Group).ResetToTime(ctx, r.Time.Value, r.Partitions...)
		} else {
			err = t.Group(r.Group).Reset(r.Offset, r.Partitions...)
		}
		if err == nil {
			rows, err = appendPositions(rows, t, r.Group)
		}
		return err
	})
	return rows, err
}

// DeleteGroup says in notes what it deleted.
var DeleteGroup = Operation[GroupRequest, None, None]{"groups delete", deleteGroup}

func deleteGroup(_ context.Context, d *topic.Dir, r GroupRequest, out Output[None]) (None, error) {
	return None{}, r.each(d, false, func(t *topic.Topic) error {
		err := t.Group(r.Group).Delete()
		if err == nil {
			out.notef("deleted group %s from topic %s", r.Group, t.Name())
		}
		return err
	})
}

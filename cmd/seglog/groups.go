package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// groups is the commands about consumer groups. A group's name spans topics.
type groups struct {
	*app
	topics []string
}

func groupsCommand(a *app) *cobra.Command {
	g := &groups{app: a}
	c := parent("groups", "List, describe, reset and delete consumer groups",
		leaf("list", "List the groups", 0, 0, g.list),
		leaf("describe GROUP", "Show a group's position and lag in each partition", 1, 1, g.describe),
		g.resetCommand(),
		leaf("delete GROUP", "Forget a group's positions", 1, 1, g.remove),
	)
	c.PersistentFlags().StringSliceVar(&g.topics, "topic", nil, "only the topic with this `NAME`")
	return c
}

func (g *groups) list(context.Context, []string) error {
	var all []string
	err := g.eachTopic(reading, g.topics, func(t *topic.Topic) error {
		names, err := t.Groups()
		all = append(all, names...)
		return err
	})
	slices.Sort(all)
	g.showNames(slices.Compact(all))
	return err
}

// each runs work on the topics where the group has committed offsets, and fails if
// there are none. If mayBeNew is set, it also runs on the topics that --topic names.
func (g *groups) each(need access, name string, mayBeNew bool, work func(*topic.Topic) error) error {
	found := false
	err := g.eachTopic(need, g.topics, func(t *topic.Topic) error {
		names, err := t.Groups()
		selected := slices.Contains(names, name) || mayBeNew && len(g.topics) > 0
		if err != nil || !selected {
			return err
		}
		found = true
		return work(t)
	})
	if err == nil && !found {
		return fmt.Errorf("group %q %w; see groups list", name, topic.ErrNotFound)
	}
	return err
}

type positionRow struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
	Start     int64  `json:"start_offset"`
	End       int64  `json:"end_offset"`
	Lag       int64  `json:"lag"`
	Missed    int64  `json:"missed"`
}

func (g *groups) describe(_ context.Context, args []string) error {
	return g.report(reading, args[0], func(*topic.Group) error { return nil })
}

// report applies change to the group in each topic, and then shows the group's positions.
func (g *groups) report(need access, name string, change func(*topic.Group) error) error {
	var rows []positionRow
	err := g.each(need, name, need == writing, func(t *topic.Topic) error {
		if err := change(t.Group(name)); err != nil {
			return err
		}
		positions, err := t.Group(name).Positions()
		for _, p := range positions {
			rows = append(rows, positionRow{name, t.Name(), p.Partition, p.Offset, p.StartOffset, p.EndOffset, p.Lag, max(0, p.StartOffset-p.Offset)})
		}
		return err
	})
	show(g.app, rows, "TOPIC\tPARTITION\tOFFSET\tEND\tLAG\tMISSED", func(r positionRow) []string {
		return []string{r.Topic, number(r.Partition), number(r.Offset), number(r.End), number(r.Lag), number(r.Missed)}
	})
	return err
}

func (g *groups) resetCommand() *cobra.Command {
	var (
		earliest, latest bool
		offset           option[int64]
		datetime         option[time.Time]
		only             option[int]
	)
	c := leaf("reset GROUP", "Move a group; with --topic, also a new one", 1, 1, func(ctx context.Context, args []string) error {
		var partitions []int
		if only.given {
			partitions = []int{only.value}
		}
		return g.report(writing, args[0], func(group *topic.Group) error {
			switch {
			case earliest:
				return group.Reset(partition.Earliest, partitions...)
			case latest:
				return group.Reset(partition.Latest, partitions...)
			case offset.given:
				return group.Reset(offset.value, partitions...)
			case datetime.given:
				return group.ResetToTime(ctx, datetime.value, partitions...)
			}
			return errors.New("say where to move the group")
		})
	})
	c.Flags().BoolVar(&earliest, "to-earliest", false, "to the start")
	c.Flags().BoolVar(&latest, "to-latest", false, "to the end")
	offset.add(c, "to-offset", "OFFSET", parseOffset, "to this offset")
	datetime.add(c, "to-datetime", "TIME", g.parseDateOrAge, "to the first record dated this long ago (2h), or at this date (2025-03-31 14:30)")
	only.add(c, "partition", "N", atLeast(0), "only in this partition")
	targets := []string{"to-earliest", "to-latest", "to-offset", "to-datetime"}
	c.MarkFlagsOneRequired(targets...)
	c.MarkFlagsMutuallyExclusive(targets...)
	return c
}

func (g *groups) remove(_ context.Context, args []string) error {
	return g.each(writing, args[0], false, func(t *topic.Topic) error {
		err := t.Group(args[0]).Delete()
		if err == nil {
			g.note("deleted group %s from topic %s", args[0], t.Name())
		}
		return err
	})
}

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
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

func (g *groups) describe(_ context.Context, args []string) error {
	var rows []operations.Position
	err := g.withDir(reading, func(d *topic.Dir) (err error) {
		rows, err = operations.DescribeGroup(d, g.named(args[0]))
		return err
	})
	g.showPositions(rows)
	return err
}

func (g *groups) named(name string) operations.GroupRequest {
	return operations.GroupRequest{Group: name, Topics: g.topics}
}

func (g *groups) showPositions(rows []operations.Position) {
	show(g.app, rows, "TOPIC\tPARTITION\tOFFSET\tEND\tLAG\tMISSED", func(r operations.Position) []string {
		return []string{r.Topic, number(r.Partition), number(r.Offset), number(r.End), number(r.Lag), number(r.Missed)}
	})
}

func (g *groups) resetCommand() *cobra.Command {
	var (
		earliest, latest bool
		offset           option[int64]
		datetime         option[time.Time]
		only             option[int]
	)
	c := leaf("reset GROUP", "Move a group; with --topic, also a new one", 1, 1, func(ctx context.Context, args []string) error {
		request := operations.ResetRequest{GroupRequest: g.named(args[0]), Offset: offset.value, Time: datetime.optional()}
		if only.given {
			request.Partitions = []int{only.value}
		}
		switch {
		case earliest:
			request.Offset = partition.Earliest
		case latest:
			request.Offset = partition.Latest
		case !offset.given && !datetime.given:
			return errors.New("say where to move the group")
		}
		rows, err := call(ctx, g.app, writing, operations.ResetGroup, request)
		g.showPositions(rows)
		return err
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

func (g *groups) remove(ctx context.Context, args []string) error {
	_, err := call(ctx, g.app, writing, operations.DeleteGroup, g.named(args[0]))
	return err
}

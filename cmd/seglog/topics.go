package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/topic"
)

func topicsCommand(a *app) *cobra.Command {
	return parent("topics", "Create, list, describe, grow and delete topics",
		createTopicCommand(a),
		leaf("list", "List the topics", 0, 0, a.listTopics),
		leaf("describe [TOPIC...]", "Show each partition's offsets and size", 0, unlimited, a.describeTopics),
		growTopicCommand(a),
		deleteTopicCommand(a),
	)
}

func createTopicCommand(a *app) *cobra.Command {
	var (
		partitions  option[int]
		partitioner option[topic.Partitioner]
		given       overrides
		ifNotExists bool
	)
	c := leaf("create TOPIC", "Create a topic", 1, 1, func(ctx context.Context, args []string) error {
		file, err := given.read()
		if err != nil {
			return err
		}
		a.noteFile(file)
		created, err := call(ctx, a, creating, operations.CreateTopic, operations.CreateRequest{
			Topic: args[0], Partitions: cmp.Or(partitions.value, file.Partitions), Partitioner: partitioner.value.Name, Overrides: file.Settings, IfNotExists: ifNotExists,
		})
		if created > 0 {
			a.note("created topic %s with %s", args[0], counted(created, "partition"))
		}
		return err
	})
	partitions.add(c, "partitions", "N", atLeast(1), "how many partitions (default 1, or the file's num.partitions)")
	partitioner.add(c, "partitioner", "NAME", parsePartitioner, "murmur2, as Kafka (the default), or jump, which moves fewer keys on growing")
	given.add(c, "config")
	c.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "do nothing if the topic exists")
	return c
}

func parsePartitioner(name string) (topic.Partitioner, error) {
	for _, p := range operations.Partitioners {
		if strings.EqualFold(name, p.Name) {
			return p, nil
		}
	}
	return topic.Partitioner{}, errors.New("write murmur2 or jump")
}

func (a *app) listTopics(context.Context, []string) error {
	return a.withDir(reading, func(d *topic.Dir) error {
		names, err := d.Topics()
		a.showNames(names)
		return err
	})
}

// showNames writes one name a line, with no header.
func (a *app) showNames(names []string) {
	if a.json {
		showJSON(a, append([]string{}, names...))
		return
	}
	for _, name := range names {
		a.printf("%s\n", escaped(name))
	}
}

type topicRow struct {
	Topic       string            `json:"topic"`
	Partitioner string            `json:"partitioner"`
	Keyed       bool              `json:"keyed"`
	KeysMoved   bool              `json:"keys_moved"`
	Compacted   bool              `json:"compacted"`
	Overrides   map[string]string `json:"overrides"`
	Partitions  []partitionRow    `json:"partitions"`
}

type partitionRow struct {
	Partition int   `json:"partition"`
	Start     int64 `json:"start_offset"`
	End       int64 `json:"end_offset"`
	Segments  int   `json:"segments"`
	Bytes     int64 `json:"bytes"`
	// Error is why the running service takes no writes for the partition, or empty.
	Error nullable `json:"error"`
	// Dirty and CompactionError are as in partition.Stats.
	Dirty           int64    `json:"dirty_bytes"`
	CompactionError nullable `json:"compaction_error"`
}

func (a *app) describeTopics(_ context.Context, names []string) error {
	rows := []topicRow{}
	describe := func(t *topic.Topic) error {
		row, err := describeTopic(t)
		rows = append(rows, row)
		return err
	}
	err := a.withDir(reading, func(d *topic.Dir) error { return inspect.EachTopic(d, names, describe) })
	if a.json {
		showJSON(a, rows)
		return err
	}
	for i, row := range rows {
		if i > 0 {
			a.printf("\n")
		}
		a.showTopic(row)
	}
	return err
}

func (a *app) showTopic(row topicRow) {
	a.printf("%s: %s, keys by %s", row.Topic, counted(len(row.Partitions), "partition"), escaped(row.Partitioner))
	if row.KeysMoved {
		a.printf(" (some have moved)")
	}
	for _, p := range settings.Properties(row.Overrides) {
		a.printf(", %s=%s", p.Name, p.Value)
	}
	a.printf("\n")
	header := "PARTITION\tSTART\tEND\tSEGMENTS\tSIZE"
	if row.Compacted {
		header += "\tDIRTY"
	}
	show(a, row.Partitions, header, func(p partitionRow) []string {
		cells := []string{number(p.Partition), number(p.Start), number(p.End), number(p.Segments), formatBytes(p.Bytes)}
		if row.Compacted {
			cells = append(cells, formatBytes(p.Dirty))
		}
		return cells
	})
	for _, p := range row.Partitions {
		if p.Error != "" {
			a.printf("partition %d has failed: %s\n", p.Partition, escaped(string(p.Error)))
		}
		if p.CompactionError != "" {
			a.printf("compaction of partition %d is stuck: %s\n", p.Partition, escaped(string(p.CompactionError)))
		}
	}
}

// describeTopic has a row for each partition that opened. The error is that of those that should have.
func describeTopic(t *topic.Topic) (row topicRow, unreadable error) {
	d := t.Describe()
	row = topicRow{
		Topic: d.Name, Partitioner: d.Partitioner, Keyed: d.Keyed, KeysMoved: d.KeysMoved, Compacted: inspect.IsCompacted(t),
		Overrides: map[string]string{}, Partitions: []partitionRow{},
	}
	maps.Copy(row.Overrides, d.Overrides)
	for n, s := range d.Partitions {
		p := partitionRow{n, s.StartOffset, s.EndOffset, s.Segments, s.Bytes, "", s.DirtyBytes, nullable(s.CompactionError)}
		switch err := d.Errors[n]; {
		case err == nil:
			row.Partitions = append(row.Partitions, p)
		case s.Failed:
			p.Error = nullable(err.Error())
			row.Partitions = append(row.Partitions, p)
		case !errors.Is(err, topic.ErrNotFound):
			unreadable = errors.Join(unreadable, fmt.Errorf("partition %d of topic %s: %w", n, d.Name, err))
		}
	}
	return row, unreadable
}

func growTopicCommand(a *app) *cobra.Command {
	var partitions option[int]
	var moveKeys bool
	c := leaf("alter TOPIC --partitions N", "Add partitions", 1, 1, func(ctx context.Context, args []string) error {
		moved, err := call(ctx, a, writing, operations.GrowTopic, operations.GrowRequest{Topic: args[0], Partitions: partitions.value, MoveKeys: moveKeys})
		if err != nil {
			return err
		}
		a.note("topic %s has %d partitions", args[0], partitions.value)
		if moved > 0 {
			a.note("%.4g%% of its keys go to another partition from now on", 100*moved)
		}
		return nil
	})
	partitions.add(c, "partitions", "N", atLeast(1), "the new number of partitions")
	c.Flags().BoolVar(&moveKeys, "move-keys", false, "accept that keys which move lose their order, and can no longer be looked up")
	requireFlags(c, "partitions")
	return c
}

func deleteTopicCommand(a *app) *cobra.Command {
	var ifExists bool
	c := leaf("delete TOPIC", "Delete a topic, with its records and its groups", 1, 1, func(ctx context.Context, args []string) error {
		deleted, err := call(ctx, a, writing, operations.DeleteTopic, operations.DeleteRequest{Topic: args[0], IfExists: ifExists})
		if deleted {
			a.note("deleted topic %s", args[0])
		}
		return err
	})
	c.Flags().BoolVar(&ifExists, "if-exists", false, "do nothing if there is no such topic")
	return c
}

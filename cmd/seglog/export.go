package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/cmd/seglog/internal/export"
	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/topic"
)

func exportCommand(a *app) *cobra.Command {
	var as string
	c := leaf("export TOPIC LOG_DIR", "Put a topic's records, at the same offsets, in the log directory of a stopped Kafka broker", 2, 2,
		func(ctx context.Context, args []string) error {
			// Take the writer's lock, or a record appended during the export would be left out.
			return a.withTopic(writing, args[0], func(t *topic.Topic) error { return a.export(ctx, t, args[1], cmp.Or(as, t.Name())) })
		})
	c.Flags().StringVar(&as, "to-topic", "", "the topic's `NAME` in Kafka, if it is another")
	return c
}

func (a *app) export(ctx context.Context, t *topic.Topic, logDir, name string) error {
	if strings.ContainsAny(name, `/\`) {
		return fmt.Errorf("%q: %w", name, topic.ErrName)
	}
	sources := t.Partitions()
	var total int64
	for _, p := range sources {
		total += p.Stats().Bytes
	}
	var done atomic.Int64
	stop := a.progress(func() string { return "exported " + formatBytes(done.Load()) + " of " + formatBytes(total) })
	err := export.Topic(ctx, logDir, name, sources, func(bytes int64) { done.Add(bytes) })
	stop()
	if errors.Is(err, export.ErrNoTopic) {
		return fmt.Errorf("%w\nstart the broker, create the topic with every partition on it, and stop it again:\n"+
			"  kafka-topics.sh --create --topic %s --partitions %d --replication-factor 1 --config retention.ms=-1 --bootstrap-server HOST:PORT",
			err, name, len(sources))
	} else if err != nil {
		return err
	}

	a.note("exported %s of %s, %s, to %s; start the broker", counted(len(sources), "partition"), t.Name(), formatBytes(total), logDir)
	if inspect.IsCompacted(t) {
		a.note("the topic is compacted here; set cleanup.policy in Kafka too, or its retention may drop a key's only value")
	}
	if used := t.Describe().Partitioner; used != topic.Murmur2().Name {
		a.note("its keys were placed by %s, and Kafka's producers will place them elsewhere unless given that partitioner", used)
	}
	if groups, err := t.Groups(); len(groups) > 0 || err != nil {
		a.note("the positions of %s stay here; set them in Kafka from seglog groups describe", strings.Join(groups, ", "))
		return err
	}
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func backupCommand(a *app) *cobra.Command {
	return leaf("backup [PATH] DESTINATION", "Copy a partition, a topic or the data directory, also beside a running service", 1, 2, a.backup)
}

func (a *app) backup(ctx context.Context, args []string) error {
	to := args[len(args)-1]
	found, err := a.resolve(args[:len(args)-1])
	if err != nil {
		return err
	} else if len(args) == 1 && slices.Contains(found.topics, to) {
		return fmt.Errorf("%s is a topic; add a destination, or write ./%[1]s to copy every topic there", to)
	}
	copyOne := func(name string, backup func(context.Context, string) error, partitions ...*partition.Partition) error {
		stop := a.progress(func() string { return "copying " + name })
		err := backup(ctx, to)
		stop()
		if err == nil {
			a.note("copied %s to %s", name, to)
			a.noteEvicted(partitions...)
		}
		return err
	}
	if found.dataDir != "" {
		a.dir = found.dataDir
		return a.eachTopic(reading, found.only, func(t *topic.Topic) error { return copyOne("topic "+t.Name(), t.Backup, inspect.PresentList(t)...) })
	}
	p, err := partition.Open(found.partitions[0], partition.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	return errors.Join(copyOne(found.partitions[0], p.Backup, p), p.Close())
}

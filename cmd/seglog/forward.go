package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/bridge/kafka"
	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// forwarder sends a topic to Kafka. Committing its cursor needs the writer's lock.
// No other process can append while it holds that, so it stops at the end of the log.
type forwarder struct {
	*app
	cluster    cluster
	opts       kafka.Options
	setAside   string
	skipMissed bool
}

func forwardCommand(a *app) *cobra.Command {
	f := &forwarder{app: a, opts: kafka.Options{StopAtEnd: true}}
	c := leaf("forward TOPIC", "Send to a Kafka cluster the records that it has not acknowledged yet", 1, 1, f.run)
	f.cluster.addFlags(c)
	flags := c.Flags()
	flags.StringVar(&f.opts.Topic, "to-topic", "", "the topic's `NAME` in Kafka, if it is another")
	flags.StringVar(&f.opts.Cursor, "group", "", "keep the position under this `NAME`, one for each cluster (default kafka, or kafka.NAME with --to-topic)")
	flags.BoolVar(&f.opts.ByKey, "by-key", false, "place keyed records as Kafka's producer would, not by their partition here")
	flags.BoolVar(&f.opts.Origin, "origin", false, "add the header "+kafka.OriginHeader+", by which a consumer can drop duplicates")
	flags.StringVar(&f.setAside, "set-aside", "", "move a record that Kafka refuses to this local `TOPIC`, and go on")
	flags.BoolVar(&f.skipMissed, "skip-missed", false, "go on if retention dropped records before they were sent")
	return c
}

func (f *forwarder) run(ctx context.Context, args []string) error {
	if f.setAside == args[0] {
		return errors.New("--set-aside must name another topic, or its records would be sent again")
	}
	client, err := f.cluster.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	return f.withDir(writing, func(d *topic.Dir) error {
		t, err := d.Topic(args[0])
		if err != nil {
			return err
		}
		if err := f.configure(d); err != nil {
			return err
		}
		before, unit := f.lag(t), "record"
		if inspect.IsCompacted(t) { // many offsets then have no record
			unit = "offset"
		}
		stop := f.progress(func() string { return counted(f.lag(t), unit) + " to go" })
		err = kafka.Forward(ctx, client, t, f.opts)
		stop()
		f.note("got through %s; %s to go", counted(before-f.lag(t), unit), withCommas(f.lag(t)))
		return f.advise(err)
	})
}

func (f *forwarder) configure(d *topic.Dir) error {
	f.opts.Logger = slog.New(noteHandler{slog.DiscardHandler, f.app})
	if f.skipMissed {
		f.opts.OnMissed = func(n int, missed partition.Range) {
			f.note("partition %d: retention dropped offsets %d to %d before they were sent", n, missed.From, missed.To-1)
		}
	}
	if f.setAside == "" {
		return nil
	}
	deadLetters, err := d.Topic(f.setAside)
	if errors.Is(err, topic.ErrNotFound) {
		deadLetters, err = d.Create(f.setAside, topic.Config{Overrides: map[string]string{"retention.ms": "-1", "max.message.bytes": "256MiB"}})
	}
	f.opts.SetAside = func(r *kafka.RejectedError) error {
		_, err := deadLetters.Append(r.Record)
		return err
	}
	return err
}

// lag counts the offsets that are yet to be sent.
func (f *forwarder) lag(t *topic.Topic) (sum int64) {
	for _, p := range t.Partitions() {
		offset, _ := p.Cursor(f.opts.CursorFor(t.Name())) // 0 if the cursor does not exist yet
		sum += p.EndOffset() - max(offset, p.StartOffset())
	}
	return sum
}

// advise adds to err the flag that gets past it, if there is one.
func (f *forwarder) advise(err error) error {
	if _, rejected := errors.AsType[*kafka.RejectedError](err); rejected && f.setAside == "" {
		return fmt.Errorf("%w\nchange the topic's settings in Kafka, or go on with --set-aside TOPIC", err)
	} else if errors.Is(err, partition.ErrOutOfRange) {
		return fmt.Errorf("%w\nretention dropped records before they were sent; go on with --skip-missed", err)
	}
	return err
}

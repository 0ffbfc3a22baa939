package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
)

// consumer prints records.
type consumer struct {
	*app
	fromBeginning, follow  bool
	offset                 option[int64]
	since                  option[time.Time]
	partition, maxMessages option[int]
	last                   option[int]
	group                  string
	key                    []byte // nil for every record

	format  recordFormat
	printed atomic.Int64
}

func consumeCommand(a *app) *cobra.Command {
	r := &consumer{app: a, format: recordFormat{app: a}}
	var parser keyParser
	var keys []string
	c := leaf("consume TOPIC", "Print records up to the end of the log, or follow it", 1, 1, func(ctx context.Context, args []string) (err error) {
		r.format.separator = parseSeparator(r.format.separator)
		r.key, err = parser.parseOne(keys)
		if err != nil {
			return err
		}
		return r.run(ctx, args[0])
	})
	flags := c.Flags()
	flags.BoolVar(&r.fromBeginning, "from-beginning", false, "start at the earliest record; the default, unless following")
	r.offset.add(c, "offset", "OFFSET", parseOffset, "start at this offset of --partition, or at earliest or latest")
	r.since.add(c, "since", "TIME", a.parseDateOrAge, "start at the first record dated this long ago (2h), or at this date (2025-03-31 14:30)")
	r.last.add(c, "last", "N", atLeast(1), "start at the last N records of each partition")
	r.partition.add(c, "partition", "N", atLeast(0), "read only this partition")
	flags.StringVar(&r.group, "group", "", "start at the position of the group with this `NAME`, and commit what is printed")
	flags.BoolVarP(&r.follow, "follow", "f", false, "wait at the end for more")
	r.maxMessages.add(c, "max-messages", "N", atLeast(1), "stop after this many records")
	flags.StringVar(&r.format.separator, "key-separator", "", "print each key and this `TEXT` before the value; \\t is a tab")
	flags.StringVar(&r.format.nullMarker, "null-marker", "", "print this `TEXT` for a null value, as of a tombstone")
	flags.StringArrayVar(&keys, "key", nil, "print only the records with this `KEY`")
	parser.addFlag(c)
	c.MarkFlagsMutuallyExclusive("group", "key")
	c.MarkFlagsMutuallyExclusive("from-beginning", "offset", "since", "last")
	c.MarkFlagsMutuallyExclusive("group", "offset")
	c.MarkFlagsMutuallyExclusive("group", "since")
	c.MarkFlagsMutuallyExclusive("group", "last")
	return c
}

func (c *consumer) run(ctx context.Context, name string) error {
	need := reading
	if c.group != "" {
		need = writing
	}
	request := operations.ConsumeRequest{
		Topic: name, Group: c.group, FromBeginning: c.fromBeginning, Follow: c.follow, Offset: c.offset.optional(), Since: c.since.optional(),
		Partition: c.partition.optional(), MaxMessages: c.maxMessages.optional(), Last: c.last.optional(),
		Key: operations.Optional[string]{Value: string(c.key), Given: c.key != nil},
	}
	if !c.terminal.out && !c.follow {
		defer c.progress(func() string { return "read " + counted(c.printed.Load(), "record") })()
	}
	return c.withTarget(need, func(on operations.Target) error {
		_, err := operations.Consume.Call(ctx, on, request, output(c.app, c.print))
		if n := c.format.blankTombstones; n > 0 {
			c.note("printed %s with an empty value; --null-marker or --json shows which", counted(n, "tombstone"))
		}
		if c.follow && ctx.Err() != nil && !errors.Is(err, operations.ErrNoAnswer) { // an interrupt is the normal way to stop following
			return nil
		}
		return err
	})
}

// print is called for one delivery at a time.
func (c *consumer) print(d operations.Delivery) error {
	for i := range d.Records {
		_, _ = c.out.Write(c.format.append(c.out.AvailableBuffer(), d.Partition, &d.Records[i]))
	}
	c.printed.Add(int64(len(d.Records)))
	return c.out.Flush()
}

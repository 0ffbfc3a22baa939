package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/partition"
)

// eraser is the flags of erase, and its output.
type eraser struct {
	*app
	parser    keyParser
	keys      []string
	keyFile   option[string]
	offset    option[int64]
	partition option[int]
	dryRun    bool
}

func eraseCommand(a *app) *cobra.Command {
	e := &eraser{app: a}
	c := leaf("erase TOPIC", "Permanently remove the records of some keys, or one record, from both tiers", 1, 1, e.run)
	c.Long = c.Short + `.

Every other record keeps its offset. If the command is interrupted, run it again.

WARNING: this cannot be undone; try --dry-run first. It does not reach backups,
quarantine files, objects inherited from another log, a versioned bucket's old
versions, or what was forwarded to Kafka.`
	c.Flags().StringArrayVar(&e.keys, "key", nil, "erase every record with this `KEY`; repeat the flag for more")
	e.keyFile.add(c, "key-file", "FILE", func(path string) (string, error) { return path, nil }, "erase every record with a key in this file, one to a line; - is standard input")
	e.parser.addFlag(c)
	e.offset.add(c, "offset", "OFFSET", parseRecordOffset, "erase the record at this offset of --partition")
	e.partition.add(c, "partition", "N", atLeast(0), "only in this partition")
	c.Flags().BoolVar(&e.dryRun, "dry-run", false, "only count what would be erased")
	c.MarkFlagsOneRequired("key", "key-file", "offset")
	for _, name := range []string{"key", "key-file", "key-base64"} {
		c.MarkFlagsMutuallyExclusive("offset", name)
	}
	return c
}

func parseRecordOffset(text string) (int64, error) {
	offset, err := parseOffset(text)
	if err != nil || offset == partition.Earliest || offset == partition.Latest {
		return 0, errors.New("write an offset of 0 or more")
	}
	return offset, nil
}

func (e *eraser) run(ctx context.Context, args []string) error {
	keys, err := e.readKeys()
	if err != nil {
		return err
	}
	need, verb := previewing, "would erase"
	if !e.dryRun {
		need, verb = writing, "erased"
	}
	request := operations.EraseRequest{Topic: args[0], Keys: keys, Offset: e.offset.optional(), Partition: e.partition.optional(), DryRun: e.dryRun}
	erased, err := callWithProgress(ctx, e.app, need, operations.Erase, request, func(at operations.Erasing) string {
		return fmt.Sprintf("partition %d: at offset %s of %s", at.Partition, withCommas(at.Offset), withCommas(at.End))
	})
	rows := erased.Rows
	show(e.app, rows, "TOPIC\tPARTITION\tRECORDS", func(r operations.ErasedRow) []string {
		return []string{r.Topic, number(r.Partition), number(r.Removed)}
	})
	_ = e.out.Flush() // so that the summary follows the table
	var total int64
	for _, r := range rows {
		total += r.Removed
	}
	if err == nil || total > 0 {
		e.note("%s %s", verb, counted(total, "record"))
	}
	switch unseen := erased.Unseen; {
	case err != nil && len(rows) > 0 && e.dryRun:
		e.note("the count is not complete, so erase may remove more")
	case err != nil && len(rows) > 0:
		e.note("the erasure is not complete; run it again")
	case err == nil && e.offset.given && total == 0:
		e.note("found no record at offset %d", e.offset.value)
	case err == nil && len(unseen) > 0:
		e.note("found no record for %s, such as %s; keys must match byte for byte", counted(len(unseen), "key"), preview([]byte(unseen[0])))
	}
	return err
}

func (e *eraser) readKeys() ([][]byte, error) {
	keys, err := e.parser.parseAll(e.keys)
	if err != nil || !e.keyFile.given {
		return keys, err
	}
	in := e.in
	if e.keyFile.value != "-" {
		file, err := os.Open(e.keyFile.value)
		if err != nil {
			return nil, fmt.Errorf("--key-file: %w", err)
		}
		defer file.Close()
		in = file
	}
	listed, err := e.parser.parseLines(in)
	if err != nil {
		return nil, fmt.Errorf("--key-file: %w; nothing was erased", err)
	} else if len(listed) == 0 {
		return nil, errors.New("--key-file has no keys")
	}
	return append(keys, listed...), nil
}

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/command/operations"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/topic"
)

// producer appends the lines of its input. One goroutine parses the next batch
// while another appends and syncs the previous one.
type producer struct {
	*app
	separator, nullMarker string
	key                   []byte // of every record, if the lines have none
	partition             option[int]
	keepPartitions        bool

	written atomic.Int64

	needsKeys   bool            // the topic is compacted
	stampsTimes bool            // the topic is under LogAppendTime
	warned      map[string]bool // by cause, for the goroutine that parses
}

// batch is records for one append.
type batch struct {
	records   []topic.Record
	lines     []int // the input line of each record
	partition int   // -1 lets the topic's partitioner choose
	bytes     int64
}

func produceCommand(a *app) *cobra.Command {
	p := &producer{app: a, warned: map[string]bool{}}
	var parser keyParser
	var keys []string
	c := leaf("produce TOPIC", "Append the lines of standard input, a record each", 1, 1, func(ctx context.Context, args []string) (err error) {
		p.separator = parseSeparator(p.separator)
		p.key, err = parser.parseOne(keys)
		switch {
		case err != nil:
			return err
		case a.json && p.separator != "":
			return errors.New("--json takes the key from each object; leave out --key-separator")
		case a.json && (p.key != nil || p.nullMarker != ""):
			return errors.New(`--json takes the key from each object, and a tombstone has "value": null; leave out --key and --null-marker`)
		case p.keepPartitions && !a.json:
			return errors.New("--keep-partitions needs --json")
		}
		return a.withTarget(writing, func(on operations.Target) error { return p.run(ctx, on, args[0]) })
	})
	c.Flags().StringVar(&p.separator, "key-separator", "", "split each line into key and value at the first `TEXT`; \\t is a tab")
	c.Flags().StringArrayVar(&keys, "key", nil, "give every record this `KEY`")
	parser.addFlag(c)
	c.Flags().StringVar(&p.nullMarker, "null-marker", "", "store a value that is exactly this `TEXT` as null; with a key, that is a tombstone")
	p.partition.add(c, "partition", "N", atLeast(0), "append to this partition, whatever the keys")
	c.Flags().BoolVar(&p.keepPartitions, "keep-partitions", false, "with --json, append each record to the partition that it names")
	c.MarkFlagsMutuallyExclusive("partition", "keep-partitions")
	c.MarkFlagsMutuallyExclusive("key", "key-separator")
	return c
}

func parseSeparator(text string) string { return strings.ReplaceAll(text, `\t`, "\t") }

func (p *producer) run(ctx context.Context, on operations.Target, name string) error {
	list, err := operations.Settings.Call(ctx, on, operations.SettingsRequest{Topic: name, Partition: p.partition.value}, notes(p.app))
	if err != nil {
		return err
	}
	values := inspect.Parse(list)
	p.needsKeys = values.Compacts()
	p.stampsTimes = values[settings.TimestampType] == settings.LogAppendTime
	limit := min(256<<10, values[settings.SegmentBytes], values[settings.MaxMessageBytes]) - log.HeaderSize
	if budget := values[settings.DiskBudgetBytes]; budget != settings.Off {
		limit = min(limit, budget/16)
	}
	if p.terminal.in {
		p.note("type a record a line, and Ctrl-D to end")
	} else {
		defer p.progress(func() string { return "wrote " + counted(p.written.Load(), "record") })()
	}
	defer func() { p.note("wrote %s to %s", counted(p.written.Load(), "record"), name) }()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches, ended := make(chan batch), make(chan error, 1)
	go func() { ended <- p.read(ctx, limit, batches) }() // not waited for: a read of standard input cannot be interrupted
	for {
		select {
		case b := <-batches:
			if err := p.append(ctx, on, name, b); err != nil {
				return err
			}
		case err := <-ended:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// read sends the input in batches of up to limit bytes, and a larger record alone.
// A partial batch is sent before any read that may block, so a slow source adds no delay.
func (p *producer) read(ctx context.Context, limit int64, batches chan<- batch) error {
	longest := log.MaxBatchSize
	if p.json {
		longest *= len(`\u0000`)
	}
	var b batch
	send := func() {
		if n := len(b.records); n > 0 {
			select {
			case batches <- b:
			case <-ctx.Done():
			}
			b = batch{records: make([]topic.Record, 0, n), lines: make([]int, 0, n)}
		}
	}
	lines := newLineReader(p.in, longest, send)
	for ctx.Err() == nil {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			send()
			return nil
		} else if err == nil && p.skips(line) {
			continue
		}
		var r topic.Record
		var partition int
		if err == nil {
			r, partition, err = p.parse(line)
		}
		if err != nil {
			send()
			return fmt.Errorf("line %d: %w; every line before it was written, and none after", lines.number, err)
		}
		if !r.Time.IsZero() {
			p.checkTime(r.Time, line, lines.number)
		}
		if p.nullMarker != "" {
			p.checkMarker(r.Value, lines.number)
		}
		size := inspect.StoredSize(&r)
		if b.bytes+size > limit || partition != b.partition {
			send()
		}
		b.records, b.lines = append(b.records, r), append(b.lines, lines.number)
		b.partition, b.bytes = partition, b.bytes+size
	}
	return ctx.Err()
}

// checkTime warns, once for each cause, of a time that will not be stored as it was likely meant.
func (p *producer) checkTime(t time.Time, line []byte, number int) {
	const stamped = "LogAppendTime"
	unit, meant, isLikely := likelyUnit(t.UnixMilli())
	switch {
	case p.stampsTimes && !p.warned[stamped]:
		p.warned[stamped] = true
		p.note("warning: line %d: the topic has message.timestamp.type=LogAppendTime, so the times given are replaced with now", number)
	case p.stampsTimes || !isLikely || unit == millisecondsName || p.warned[unit]:
	case bytes.Contains(line, []byte(`"time_ms"`)):
		p.warned[unit] = true
		p.note("warning: line %d: time_ms is %d, which dates the record in the year %d, and retention goes by that; it looks like %s (%s), but must be milliseconds",
			number, t.UnixMilli(), t.UTC().Year(), unit, formatTime(meant))
	}
}

// checkMarker warns, once, of a value that would be null but for some spaces.
func (p *producer) checkMarker(value []byte, number int) {
	const cause = "null marker"
	if !p.warned[cause] && string(bytes.TrimSpace(value)) == p.nullMarker {
		p.warned[cause] = true
		p.note("warning: line %d: %s has spaces around the null marker, so it is stored as a value, and deletes nothing", number, preview(value))
	}
}

// skips reports whether a line is blank, in a format where that is no record.
func (p *producer) skips(line []byte) bool {
	return len(bytes.TrimSpace(line)) == 0 && (p.json || !bytes.Contains(line, []byte(p.separator)))
}

func (p *producer) parse(line []byte) (r topic.Record, partition int, err error) {
	switch {
	case p.json:
		r, partition, err = parseRecord(line, p.now().Location())
	case p.separator == "":
		r.Key, r.Value = p.key, line
	default:
		var found bool
		r.Key, r.Value, found = bytes.Cut(line, []byte(p.separator))
		if !found {
			err = fmt.Errorf("it has no key separator %q", p.separator)
		}
	}
	if p.nullMarker != "" && string(r.Value) == p.nullMarker {
		r.Value = nil
	}
	if err == nil && p.needsKeys && r.Key == nil {
		err = errors.New(`it has no key, which a compacted topic needs; use --key-separator, --key, or "key" with --json`)
	}
	switch {
	case p.partition.given:
		partition = p.partition.value
	case !p.keepPartitions:
		partition = -1
	case err == nil && partition < 0:
		err = errors.New(`it has no "partition" to keep`)
	}
	return r, partition, err
}

func (p *producer) append(ctx context.Context, on operations.Target, name string, b batch) error {
	result, err := operations.Produce.Call(ctx, on, operations.ProduceRequest{Topic: name, Partition: b.partition, Records: b.records}, notes(p.app))
	var failed []int
	for i, line := range b.lines {
		if i >= len(result.Written) || !result.Written[i] {
			failed = append(failed, line)
		}
	}
	p.written.Add(int64(len(b.records) - len(failed)))
	if err == nil {
		return nil
	}
	lines := formatLines(failed)
	if result.Unknown || errors.Is(err, operations.ErrNoAnswer) {
		lines += " may or may not have been written"
	}
	if len(failed) == len(b.records) {
		return fmt.Errorf("%s: %w; every line before was written, and none after", lines, err)
	}
	return fmt.Errorf("%s: %w; the other lines up to %d were written, and none after", lines, err, slices.Max(b.lines))
}

// formatLines writes ascending line numbers as "lines 1-3, 7".
func formatLines(lines []int) string {
	if len(lines) == 1 {
		return "line " + number(lines[0])
	}
	var runs []string
	for i, from := 0, 0; i < len(lines); i++ {
		if i+1 < len(lines) && lines[i+1] == lines[i]+1 {
			continue
		}
		run := number(lines[from])
		if i > from {
			run += "-" + number(lines[i])
		}
		runs, from = append(runs, run), i+1
	}
	return "lines " + strings.Join(runs, ", ")
}

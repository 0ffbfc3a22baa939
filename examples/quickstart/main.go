// Quickstart shows the basic operations on a log: it appends each line of a file,
// reopens the log, checks every record, seeks by time and applies retention.
//
//	go run ./examples/quickstart [FILE]
//
// With no file it makes up its own lines. It leaves nothing behind.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/seglog/seglog/partition"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	text, err := input(args)
	if err != nil {
		return err
	}
	lines := slices.Collect(bytes.Lines(text))
	dir, err := os.MkdirTemp("", "seglog-quickstart")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	// The lines are dated a second apart, up to now, and fill about six segments.
	first := time.Now().Truncate(time.Second).Add(-time.Duration(len(lines)) * time.Second)
	opts := partition.Options{SegmentBytes: int64(min(len(text)/5+2*len(lines)+100, 1<<30))}
	if err := write(dir, opts, lines, first); err != nil {
		return err
	}
	fmt.Fprintf(out, "Appended %d lines and closed the log.\n", len(lines))

	p, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if err := check(ctx, p, lines); err != nil {
		return err
	}
	fmt.Fprintf(out, "Reopened it: all %d records match the input.\n", len(lines))

	middle := first.Add(time.Duration(len(lines)/2) * time.Second)
	offset, err := p.OffsetAt(ctx, middle)
	if err != nil {
		return err
	}
	record, err := p.Get(ctx, offset)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "The first record from %s is at offset %d: %.60q\n", middle.Format(time.DateTime), offset, record.Value)
	return retain(ctx, p, out)
}

func input(args []string) (text []byte, err error) {
	switch len(args) {
	case 0:
		for i := range 50_000 {
			text = fmt.Appendf(text, "order %d: %d items\n", i, 1+i%7)
		}
		return text, nil
	case 1:
		text, err = os.ReadFile(args[0])
		if err == nil && len(text) == 0 {
			err = fmt.Errorf("%s is empty; name a file with some lines", args[0])
		}
		return text, err
	}
	return nil, errors.New("usage: quickstart [FILE]")
}

// write appends the lines in batches. Each is on the disk when Append returns.
func write(dir string, opts partition.Options, lines [][]byte, first time.Time) error {
	p, err := partition.Open(dir, opts)
	if err != nil {
		return err
	}
	var batch []partition.Record
	size, maxSize := 0, min(int(opts.SegmentBytes/8), 64<<10)
	for i, line := range lines {
		batch = append(batch, partition.Record{Time: first.Add(time.Duration(i) * time.Second), Value: line})
		size += len(line)
		nextLineFits := i+1 < len(lines) && size+len(lines[i+1]) < maxSize
		if nextLineFits {
			continue
		}
		if _, err := p.Append(batch...); err != nil {
			return errors.Join(err, p.Close())
		}
		batch, size = batch[:0], 0
	}
	return p.Close()
}

func check(ctx context.Context, p *partition.Partition, lines [][]byte) error {
	count := 0
	for record, err := range p.Records(ctx, partition.Earliest) {
		if err != nil {
			return err
		}
		if count == len(lines) || record.Offset != int64(count) || !bytes.Equal(record.Value, lines[count]) {
			return fmt.Errorf("the record at offset %d is not line %d", record.Offset, count+1)
		}
		count++
	}
	if count != len(lines) {
		return fmt.Errorf("the log holds %d of the %d lines", count, len(lines))
	}
	return nil
}

// retain halves the log by lowering retention.bytes while the log is open.
func retain(ctx context.Context, p *partition.Partition, out io.Writer) error {
	if err := printSegments(out, "Before retention:", p); err != nil {
		return err
	}
	limit := strconv.FormatInt(p.Stats().Bytes/2, 10)
	if err := p.Alter(map[string]string{"retention.bytes": limit}); err != nil {
		return err
	}
	result, err := p.Retain(ctx)
	if err != nil {
		return err
	}
	return printSegments(out, fmt.Sprintf("After retention.bytes=%s dropped %d segments, %d bytes:", limit, len(result.Dropped), result.Bytes), p)
}

func printSegments(out io.Writer, title string, p *partition.Partition) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "\n%s\nfirst offset\trecords\tbytes\tnewest record\t\n", title)
	for _, s := range p.Segments() {
		fmt.Fprintf(table, "%d\t%d\t%d\t%s\t", s.BaseOffset, s.NextOffset-s.BaseOffset, s.Bytes, s.MaxTime.Format(time.DateTime))
		if s.Active {
			fmt.Fprint(table, "  active")
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

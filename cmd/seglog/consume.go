package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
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

	outMu   sync.Mutex // held to use format and to write to out
	format  recordFormat
	printed atomic.Int64
}

// errMaxMessages ends the reading of every partition at --max-messages.
var errMaxMessages = errors.New("--max-messages reached")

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
		need := reading
		if r.group != "" {
			need = writing
		}
		read := func(t *topic.Topic) error { return r.run(ctx, t) }
		if !r.partition.given { // otherwise the other partitions need not open
			read = ifReadable(read)
		}
		return a.withDir(need, func(d *topic.Dir) error { return eachTopicIn(d, args, read) })
	})
	flags := c.Flags()
	flags.BoolVar(&r.fromBeginning, "from-beginning", false, "start at the earliest record; the default, unless following")
	r.offset.add(c, "offset", "OFFSET", parseOffset, "start at this offset of --partition, or at earliest or latest")
	r.since.add(c, "since", "TIME", a.parseDateOrAge, "start at the first record dated this long ago (2h), or at this date (2025-03-31 14:30)")
	r.last.add(c, "last", "N", atLeast(1), "start at the last N records of each partition")
	r.partition.add(c, "partition", "N", atLeast(0), "read only this partition")
	flags.StringVar(&r.group, "group", "", "start at the position of the group with this `NAME`, and commit what is printed; needs the writer's lock")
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

func (c *consumer) run(ctx context.Context, t *topic.Topic) error {
	if _, err := t.Partition(c.partition.value); err != nil && c.partition.given {
		return err
	}
	all := t.Partitions()
	if here := len(presentList(t)); here < len(all) && !c.partition.given {
		c.note("this directory has only %s of topic %s", counted(here, "partition"), t.Name())
	}
	numericOffset := c.offset.given && c.offset.value != partition.Earliest && c.offset.value != partition.Latest
	if numericOffset && !c.partition.given && len(all) > 1 {
		return errWhichPartition(len(all))
	}
	var streams []stream
	for n, p := range present(t) {
		if !c.partition.given || n == c.partition.value {
			s, err := c.newStream(ctx, n, p)
			if err != nil {
				return err
			}
			streams = append(streams, s)
		}
	}
	if !c.terminal.out && !c.follow {
		defer c.progress(func() string { return "read " + counted(c.printed.Load(), "record") })()
	}
	var err error
	if c.follow {
		err = c.followAll(ctx, t, streams)
	} else {
		for i := 0; i < len(streams) && err == nil; i++ {
			err = c.drain(ctx, streams[i])
		}
	}
	if n := c.format.blankTombstones; n > 0 {
		c.note("printed %s with an empty value; --null-marker or --json shows which", counted(n, "tombstone"))
	}
	if errors.Is(err, errMaxMessages) {
		return nil
	} else if c.group != "" && errors.Is(err, partition.ErrOutOfRange) {
		return fmt.Errorf("%w\nretention deleted records that the group has not read; continue from the start with --from-beginning, or use groups reset", err)
	}
	return err
}

func errWhichPartition(count int) error {
	return fmt.Errorf("each of the %d partitions has its own offsets; name one with --partition", count)
}

// stream is a partition to read.
type stream struct {
	number    int
	p         *partition.Partition
	from, end int64
}

func (c *consumer) newStream(ctx context.Context, n int, p *partition.Partition) (s stream, err error) {
	s = stream{number: n, p: p}
	switch {
	case c.last.given && c.key != nil:
		s.end = p.EndOffset()
		s.from, err = startOfLastWithKey(ctx, p, c.key, c.last.value, s.end)
	case c.last.given:
		s.end = p.EndOffset() // first, so that later appends do not add to the count
		s.from, err = startOfLast(ctx, p, c.last.value, s.end)
	default:
		s.from, err = c.start(ctx, p)
		s.end = p.EndOffset()
	}
	return s, err
}

// startOfLast returns the offset of the oldest of the last count records below end, or end if
// there is no record. It keeps none of them, so that a large count needs no more memory.
func startOfLast(ctx context.Context, p *partition.Partition, count int, end int64) (int64, error) {
	from := end
	for r, err := range p.Backward(ctx, end-1) {
		if err != nil {
			return 0, err
		}
		from = r.Offset
		count--
		if count == 0 {
			break
		}
	}
	return from, nil
}

// startOfLastWithKey is startOfLast for the records of one key.
func startOfLastWithKey(ctx context.Context, p *partition.Partition, key []byte, count int, end int64) (int64, error) {
	var last []int64
	for r, err := range p.RecordsOf(ctx, key, partition.Earliest) {
		if err != nil {
			return 0, err
		} else if r.Offset < end {
			last = append(last[max(len(last)+1-count, 0):], r.Offset)
		}
	}
	if len(last) == 0 {
		return end, nil
	}
	return last[0], nil
}

// start returns the offset at which to begin reading p. For a new group, it also commits that offset.
func (c *consumer) start(ctx context.Context, p *partition.Partition) (int64, error) {
	switch {
	case c.group != "":
		if offset, err := p.Cursor(c.group); !errors.Is(err, partition.ErrNotFound) {
			return offset, err
		}
		start := p.StartOffset()
		return start, p.CommitCursor(c.group, start)
	case c.since.given:
		return p.OffsetAt(ctx, c.since.value)
	case c.offset.given && c.offset.value != partition.Latest:
		return c.offset.value, nil
	case c.offset.given || c.follow && !c.fromBeginning:
		return p.EndOffset(), nil
	}
	return partition.Earliest, nil
}

// followAll reads the streams concurrently, and any partition added to the topic later,
// until one fails. An interrupt is the normal way to stop, so it returns nil for that.
func (c *consumer) followAll(interrupt context.Context, t *topic.Topic, streams []stream) error {
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	var readers sync.WaitGroup
	known := map[int]bool{}
	for _, s := range streams {
		known[s.number] = true
	}
	for started := 0; ctx.Err() == nil; {
		for n, p := range present(t) {
			if !known[n] && !c.partition.given {
				known[n] = true
				streams = append(streams, stream{number: n, p: p, from: partition.Earliest})
			}
		}
		for ; started < len(streams); started++ {
			s := streams[started]
			s.end = partition.Latest
			readers.Go(func() { stop(c.drain(ctx, s)) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	readers.Wait()
	if interrupt.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// drain prints the records of s from s.from up to s.end.
func (c *consumer) drain(ctx context.Context, s stream) error {
	switch {
	case c.follow || c.group != "":
	case c.key != nil:
		return c.drainKey(ctx, s)
	case !c.last.given && valuesOf(s.p).Compacts():
		return c.drainCompacted(ctx, s)
	}
	opts := partition.ReaderOptions{Follow: c.follow, ReuseBuffers: true, MaxRecords: 8192}
	if c.group != "" && c.fromBeginning {
		opts.AutoOffsetReset = partition.ResetEarliest
	}
	reader, err := s.p.NewReader(s.from, opts)
	for err == nil {
		var records []topic.Record
		records, err = reader.Read(ctx)
		for _, missed := range reader.Missed() {
			c.note("partition %d: retention dropped offsets %d to %d before the group read them", s.number, missed.From, missed.To-1)
			if err := s.p.CommitCursor(c.group, missed.To); err != nil {
				return err
			}
		}
		for len(records) > 0 && records[len(records)-1].Offset >= s.end {
			records, err = records[:len(records)-1], io.EOF
		}
		if c.key != nil {
			records = slices.DeleteFunc(records, func(r topic.Record) bool { return r.Key == nil || !bytes.Equal(r.Key, c.key) })
		}
		if len(records) > 0 {
			if err := c.deliver(s, records); err != nil {
				return err
			}
		}
	}
	if err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return err
	}
	if c.group != "" { // the log may end with offsets whose records were removed
		return s.p.CommitCursor(c.group, min(reader.Offset(), s.end))
	}
	return nil
}

// drainKey is drain for c.key, and uses the key index if there is one.
func (c *consumer) drainKey(ctx context.Context, s stream) error {
	for r, err := range s.p.RecordsOf(ctx, c.key, s.from) {
		if err != nil || r.Offset >= s.end && c.last.given {
			return err
		}
		if err := c.deliver(s, []topic.Record{r}); err != nil {
			return err
		}
	}
	return nil
}

// drainCompacted does not stop at s.end. The service may compact away a record that has yet to be
// printed, for a newer one beyond that, and the output would then lack the key.
func (c *consumer) drainCompacted(ctx context.Context, s stream) error {
	var records []topic.Record
	var size int64
	for r, err := range s.p.Records(ctx, s.from) {
		if err != nil {
			return cmp.Or(c.deliver(s, records), err)
		}
		records, size = append(records, r), size+storedSize(&r)
		if size >= 256<<10 {
			if err := c.deliver(s, records); err != nil {
				return err
			}
			records, size = records[:0], 0
		}
	}
	return c.deliver(s, records)
}

// deliver prints records, and commits the group's offset only after the output is
// flushed, so that a failed write skips no record.
func (c *consumer) deliver(s stream, records []topic.Record) error {
	c.outMu.Lock()
	defer c.outMu.Unlock()
	var result error
	if left := int64(c.maxMessages.value) - c.printed.Load(); c.maxMessages.given && int64(len(records)) >= left {
		records, result = records[:left], errMaxMessages
	}
	for i := range records {
		_, _ = c.out.Write(c.format.append(c.out.AvailableBuffer(), s.number, &records[i]))
	}
	c.printed.Add(int64(len(records)))
	if err := c.out.Flush(); err != nil {
		return err
	}
	if c.group != "" && len(records) > 0 {
		if err := s.p.CommitCursor(c.group, records[len(records)-1].Offset+1); err != nil {
			return err
		}
	}
	return result
}

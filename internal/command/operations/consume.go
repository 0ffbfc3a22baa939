package operations

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// Consume has the records as its events. It commits a group's offset only once the event is dealt
// with, so that a failed write skips no record.
var Consume = Operation[ConsumeRequest, Delivery, None]{"consume", consume}

// ConsumeRequest has the flags of consume that choose the records.
type ConsumeRequest struct {
	Topic, Group                 string
	FromBeginning, Follow        bool
	Offset                       Optional[int64]
	Since                        Optional[time.Time]
	Partition, MaxMessages, Last Optional[int]
	Key                          Optional[string]
}

// Delivery is the next records of a partition. They are valid only during the event.
type Delivery struct {
	Partition int
	Records   Records
}

type consumer struct {
	ConsumeRequest
	key []byte // nil for every record
	out Output[Delivery]

	mu        sync.Mutex // held to deliver
	delivered int
}

// errMaxMessages ends the reading of every partition at MaxMessages.
var errMaxMessages = errors.New("--max-messages reached")

func consume(ctx context.Context, d *topic.Dir, r ConsumeRequest, out Output[Delivery]) (None, error) {
	c := &consumer{ConsumeRequest: r, out: out}
	if r.Key.Given {
		c.key = []byte(r.Key.Value)
	}
	if r.Group != "" {
		release, err := serving.Dir(d).ClaimGroup(r.Group)
		if err != nil {
			return None{}, err
		}
		defer release()
	}
	each := inspect.EachReadable
	if r.Partition.Given { // the other partitions need not open
		each = inspect.EachTopic
	}
	return None{}, each(d, []string{r.Topic}, func(t *topic.Topic) error { return c.run(ctx, t) })
}

func (c *consumer) run(ctx context.Context, t *topic.Topic) error {
	if _, err := t.Partition(c.Partition.Value); err != nil && c.Partition.Given {
		return err
	}
	all := t.Partitions()
	if here := len(inspect.PresentList(t)); here < len(all) && !c.Partition.Given {
		c.out.notef("this directory has only %d of the %d partitions of topic %s", here, len(all), t.Name())
	}
	numericOffset := c.Offset.Given && c.Offset.Value != partition.Earliest && c.Offset.Value != partition.Latest
	if numericOffset && !c.Partition.Given && len(all) > 1 {
		return errWhichPartition(len(all))
	}
	var streams []stream
	for n, p := range inspect.Present(t) {
		if !c.Partition.Given || n == c.Partition.Value {
			s, err := c.newStream(ctx, n, p)
			if err != nil {
				return err
			}
			streams = append(streams, s)
		}
	}
	var err error
	if c.Follow {
		err = c.followAll(ctx, t, streams)
	} else {
		for i := 0; i < len(streams) && err == nil; i++ {
			err = c.drain(ctx, streams[i])
		}
	}
	if errors.Is(err, errMaxMessages) {
		return nil
	} else if c.Group != "" && errors.Is(err, partition.ErrOutOfRange) {
		return fmt.Errorf("%w\nretention deleted records that the group has not read; continue from the start with --from-beginning, or use groups reset", err)
	}
	return err
}

func errWhichPartition(count int) error {
	return fmt.Errorf("each of the %d partitions has its own offsets; name one with --partition", count)
}

// followAll reads the streams concurrently, and any partition added to the topic later,
// until one fails or ctx ends.
func (c *consumer) followAll(ctx context.Context, t *topic.Topic, streams []stream) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var readers sync.WaitGroup
	known := map[int]bool{}
	for _, s := range streams {
		known[s.number] = true
	}
	for started := 0; ctx.Err() == nil; {
		for n, p := range inspect.Present(t) {
			if !known[n] && !c.Partition.Given {
				known[n] = true
				streams = append(streams, stream{number: n, p: p, from: partition.Earliest})
			}
		}
		for ; started < len(streams); started++ {
			s := streams[started]
			s.end = partition.Latest
			readers.Go(func() { stop(c.drainSafely(ctx, s)) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	readers.Wait()
	return context.Cause(ctx)
}

func (c *consumer) drainSafely(ctx context.Context, s stream) (err error) {
	defer errs.Recover("consume", &err)
	return c.drain(ctx, s)
}

// drain delivers the records of s from s.from up to s.end.
func (c *consumer) drain(ctx context.Context, s stream) error {
	switch {
	case c.Follow || c.Group != "":
	case c.key != nil:
		return c.drainKey(ctx, s)
	case !c.Last.Given && inspect.Values(s.p).Compacts():
		return c.drainCompacted(ctx, s)
	}
	opts := partition.ReaderOptions{Follow: c.Follow, ReuseBuffers: true, MaxRecords: 8192}
	if c.Group != "" && c.FromBeginning {
		opts.AutoOffsetReset = partition.ResetEarliest
	}
	reader, err := s.p.NewReader(s.from, opts)
	for err == nil {
		var records []topic.Record
		records, err = reader.Read(ctx)
		for _, missed := range reader.Missed() {
			c.out.notef("partition %d: retention dropped offsets %d to %d before the group read them", s.number, missed.From, missed.To-1)
			if err := s.p.CommitCursor(c.Group, missed.To); err != nil {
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
	if c.Group != "" { // the log may end with offsets whose records were removed
		return s.p.CommitCursor(c.Group, min(reader.Offset(), s.end))
	}
	return nil
}

// drainKey is drain for c.key, and uses the key index if there is one.
func (c *consumer) drainKey(ctx context.Context, s stream) error {
	for r, err := range s.p.RecordsOf(ctx, c.key, s.from) {
		if err != nil || r.Offset >= s.end && c.Last.Given {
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
		records, size = append(records, r), size+inspect.StoredSize(&r)
		if size >= 256<<10 {
			if err := c.deliver(s, records); err != nil {
				return err
			}
			records, size = records[:0], 0
		}
	}
	return c.deliver(s, records)
}

func (c *consumer) deliver(s stream, records []topic.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var result error
	if left := c.MaxMessages.Value - c.delivered; c.MaxMessages.Given && len(records) >= left {
		records, result = records[:left], errMaxMessages
	}
	if len(records) == 0 {
		return result
	}
	c.delivered += len(records)
	if err := c.out.Event(Delivery{s.number, records}); err != nil {
		return err
	}
	if c.Group != "" {
		if err := s.p.CommitCursor(c.Group, records[len(records)-1].Offset+1); err != nil {
			return err
		}
	}
	return result
}

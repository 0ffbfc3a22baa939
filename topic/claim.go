package topic

import (
	"context"
	"errors"
	"time"

	"github.com/seglog/seglog/partition"
)

// claim is one member's tenure of one partition. Its goroutine reads a batch, hands
// it over, and reads no more until the member gives it up.
//
// A partition's claims pass one baton, and only the one that has it reads or
// commits. That is what gives a partition one owner at a time.
type claim struct {
	owner  *Member
	number int
	p      *partition.Partition
	baton  chan struct{}
	life   context.Context // ends when the partition is assigned to another
	end    context.CancelFunc
	reader *partition.Reader
}

// startClaim succeeds old, which may be nil. It needs topic.mu.
func startClaim(m *Member, n int, p *partition.Partition, old *claim) *claim {
	c := &claim{owner: m, number: n, p: p, baton: make(chan struct{}, 1)}
	if old != nil {
		c.baton = old.baton
		old.end()
	}
	c.life, c.end = context.WithCancel(m.life)
	m.feeding.Go(c.feed)
	return c
}

func (c *claim) feed() {
	select {
	case c.baton <- struct{}{}:
		defer func() { <-c.baton }()
	case <-c.life.Done():
		return
	}
	for {
		b := &Batch{Partition: c.number, group: c.owner.group.name, released: make(chan struct{})}
		if b.err = c.read(b); c.life.Err() != nil {
			return
		}
		b.reader = c.reader
		select {
		case c.owner.batches <- b:
		case <-c.life.Done():
			return
		}
		if b.err == nil {
			c.await(b)
			b.revoke()
		}
	}
}

// await returns when the member gives up a batch, or has lost the right to it.
func (c *claim) await(b *Batch) {
	select {
	case <-b.released:
		return
	case <-c.life.Done():
	}
	select {
	case <-b.released:
	case <-c.owner.life.Done():
	case <-time.After(c.owner.opts.HandOverTimeout):
	}
}

// read fills a batch with records, or with the news that some were missed.
func (c *claim) read(b *Batch) (err error) {
	if c.reader == nil {
		offset, err := c.p.Cursor(b.group)
		if err != nil {
			return err
		}
		if err := c.seek(offset); err != nil {
			return err
		}
	}
	b.Records, err = c.reader.Read(c.life)
	if errors.Is(err, partition.ErrTruncated) {
		c.reader = nil // the cursor was pulled back, and the next read starts there
	}
	if gone, ok := errors.AsType[*partition.RangeError](err); ok && gone.Offset < gone.StartOffset {
		switch c.owner.opts.AutoOffsetReset {
		case partition.ResetEarliest:
			b.Missed = partition.Range{From: gone.Offset, To: gone.StartOffset}
		case partition.ResetLatest:
			b.Missed = partition.Range{From: gone.Offset, To: gone.EndOffset}
		default:
			return err
		}
		return c.seek(b.Missed.To)
	}
	return err
}

func (c *claim) seek(offset int64) (err error) {
	opts := &c.owner.opts
	c.reader, err = c.p.NewReader(offset, partition.ReaderOptions{Follow: true, MaxRecords: opts.MaxRecords, MaxBytes: opts.MaxBytes})
	return err
}

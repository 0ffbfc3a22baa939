package topic

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/partition"
)

// assignment is one member's ownership of one partition, until the partition is
// reassigned. Its fetch goroutine reads a batch, sends it to Member.Poll, and reads no
// more until that batch is released.
//
// The successive assignments of a partition share one ownership token. Only the
// assignment that holds the token reads or lets a batch be committed, so a new owner
// cannot start while the previous owner can still commit.
type assignment struct {
	owner  *Member
	number int
	p      *partition.Partition // that of reader
	token  chanmutex.Mutex      // held by the assignment that reads
	ctx    context.Context      // cancelled when the partition is reassigned, or with owner.ctx
	cancel context.CancelFunc
	reader *partition.Reader // nil if the next read starts at the committed offset
}

// newAssignment gives partition n to m, and cancels its previous assignment old, which may be nil. The
// caller holds roster.mu.
func newAssignment(m *Member, n int, old *assignment) *assignment {
	a := &assignment{owner: m, number: n, cancel: func() {}}
	if old == nil {
		a.token = chanmutex.New()
	} else {
		a.token = old.token
		old.cancel()
	}
	if m.polled {
		a.start()
	}
	return a
}

// start begins to read. That is put off until the member's first Poll, because members that join
// one after another pass each partition on several times. The caller holds roster.mu.
func (a *assignment) start() {
	m := a.owner
	if m.ctx.Err() == nil { // otherwise someone may be waiting for the fetchers already
		a.ctx, a.cancel = context.WithCancel(m.ctx)
		m.fetchers.Go(a.fetchLoop)
	}
}

func (a *assignment) fetchLoop() {
	if err := a.token.LockContext(a.ctx); err != nil {
		return
	}
	defer a.token.Unlock()
	for {
		b := &Batch{Partition: a.number, owner: a.owner, released: make(chan struct{}), mu: newMutex()}
		b.err = catch(func() error { return a.readAcrossReopen(b) })
		if a.ctx.Err() != nil {
			return
		}
		b.log, b.reader, b.offsets = a.p, a.reader, offsetsOf(b.Records)
		select {
		case a.owner.batches <- b:
		case <-a.ctx.Done():
			return
		}
		if b.err == nil {
			a.waitForRelease(b)
			b.revoke()
			a.reader = cmp.Or(b.rest, a.reader)
		}
	}
}

// waitForRelease returns when the member polls again or leaves, or HandOverTimeout
// after the partition is reassigned.
func (a *assignment) waitForRelease(b *Batch) {
	select {
	case <-b.released:
		return
	case <-a.ctx.Done():
	}
	select {
	case <-b.released:
	case <-a.owner.ctx.Done():
	case <-time.After(a.owner.opts.HandOverTimeout):
	}
}

// readAcrossReopen is read. If Topic.Reopen closes the partition, it goes on in the new one.
func (a *assignment) readAcrossReopen(b *Batch) error {
	t := a.owner.group.topic
	for {
		err := a.read(b)
		if !errors.Is(err, partition.ErrClosed) || a.ctx.Err() != nil {
			return err
		}
		a.reader = nil
		_ = t.dir.names.with(a.ctx, t.name, func() error { return nil }) // waits for Reopen
		if p, openErr := t.Partition(a.number); openErr != nil || p == a.p {
			return cmp.Or(openErr, err)
		}
	}
}

// read sets b.Records to the next records. If those are below the start of the log, it applies
// AutoOffsetReset and sets b.Missed instead.
func (a *assignment) read(b *Batch) (err error) {
	if a.reader == nil {
		if err := a.seekCommitted(); err != nil {
			return err
		}
	}
	id, from := a.p.ID(), a.reader.Offset()
	b.Records, err = a.reader.Read(a.ctx)
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		if err := a.follow(id, from); err != nil {
			return err
		}
		return a.read(b)
	}
	if errors.Is(err, partition.ErrTruncated) {
		a.reader = nil // restart at the committed offset, which the truncation lowers if need be
	}
	gone, ok := errors.AsType[*partition.RangeError](err)
	if !ok || gone.Offset >= gone.StartOffset {
		return err
	}
	missed := partition.Range{From: gone.Offset}
	switch a.owner.opts.AutoOffsetReset {
	case partition.ResetEarliest:
		missed.To = gone.StartOffset
	case partition.ResetLatest:
		missed.To = gone.EndOffset
	default:
		return err
	}
	reader, err := a.owner.newReader(a.p, missed.To)
	if err != nil {
		return err
	} else if a.p.ID() != id { // missed.To may be from before a truncation that the new reader does not know of
		return a.read(b)
	}
	a.reader, b.Missed = reader, missed
	return nil
}

// follow replaces a reader that has reached the end with one that waits there. Its last read began at
// from, while the partition had the given ID, and found no record. So if the group has committed
// from, it is done with the offsets up to the end, whose records were compacted or erased.
func (a *assignment) follow(id string, from int64) error {
	group := a.owner.group.name
	if committed, err := a.p.Cursor(group); err == nil && committed == from && from < a.reader.Offset() {
		_ = a.reader.Commit(group) // a failure only leaves the lag too high
	}
	opts := a.owner.readerOptions()
	opts.Follow = true
	reader, err := a.p.NewReader(a.reader.Offset(), opts)
	if err == nil && a.p.ID() == id { // otherwise only the old reader knows of the truncation
		a.reader = reader
	}
	return err
}

// seekCommitted starts a reader at the group's offset. If a truncation comes between the two
// steps, the reader would not know of it and could skip new records, so they are repeated.
func (a *assignment) seekCommitted() (err error) {
	group := a.owner.group
	if a.p, err = group.topic.Partition(a.number); err != nil {
		return err
	}
	for {
		id := a.p.ID()
		offset, err := a.p.Cursor(group.name)
		if err != nil {
			return err
		}
		a.reader, err = a.owner.newReader(a.p, offset)
		if err != nil || a.p.ID() == id {
			return err
		}
		a.reader = nil
	}
}

func (m *Member) newReader(p *partition.Partition, offset int64) (*partition.Reader, error) {
	return p.NewReader(offset, m.readerOptions())
}

func (m *Member) readerOptions() partition.ReaderOptions {
	return partition.ReaderOptions{MaxRecords: m.opts.MaxRecords, MaxBytes: m.opts.MaxBytes}
}

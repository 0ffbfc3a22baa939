package topic

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// MemberOptions configure Join. With the zero value, a new group starts at the earliest
// record, and if retention deletes records that the group has yet to read, Poll returns
// an error and does not skip them.
type MemberOptions struct {
	_ [0]func() // not comparable, so that a field of any type can be added

	// AutoOffsetReset is auto.offset.reset. It decides where a new group starts, and what
	// Poll does when retention has deleted the next record to read:
	//
	//	value          a new group               the next record was deleted
	//	empty          starts at the earliest    partition.ErrOutOfRange
	//	ResetEarliest  starts at the earliest    skips to the earliest
	//	ResetLatest    starts at the end         skips to the end
	//	ResetNone      Join returns ErrNotFound  partition.ErrOutOfRange
	//
	// Batch.Missed reports each skip.
	AutoOffsetReset partition.OffsetReset
	// MaxRecords and MaxBytes bound a batch, as in partition.ReaderOptions.
	MaxRecords, MaxBytes int
	// HandOverTimeout is how long the member can still commit its current batch after that
	// batch's partition is assigned to another member, which waits meanwhile. Kafka's
	// max.poll.interval.ms does this job. The default is 5 minutes.
	HandOverTimeout time.Duration
}

// Member is one consumer in a group. Only one goroutine at a time may call Poll. Any
// goroutine may call Leave and Partitions.
type Member struct {
	group    *Group
	opts     MemberOptions
	ctx      context.Context // cancelled by Leave, or when the topic closes
	cancel   context.CancelFunc
	batches  chan *Batch // sent by the fetch goroutines of its assignments
	fetchers sync.WaitGroup
	current  *Batch // returned by the last Poll, and not yet released

	// The topic's roster guards these.
	partitions []int // in ascending order
	seniority  int
	positions  [2]int // in the heaps of the group's balance
	polled     bool   // Poll alone writes it, and so reads it without the lock
	left       bool
}

// Join adds a member to the group, and rebalances the partitions. If there are more
// members than partitions, the new member gets none until another leaves or the topic
// grows. For a new group, Join commits the starting offsets before it returns. Call
// Leave when done. While the group has members through Kafka's protocol, or the seglog command is
// consuming as it, the error is ErrGroupActive.
func (g *Group) Join(opts MemberOptions) (*Member, error) {
	t := g.topic
	if err := errors.Join(t.writable(), opts.check(), g.checkUnclaimed()); err != nil {
		return nil, opError("join group", g.name, err)
	}
	m := &Member{group: g, opts: opts, batches: make(chan *Batch)}
	if joined := t.roster.admit(m, false); joined {
		return m, nil
	}
	err := t.withCursors(func() error {
		err := g.createCursorsLocked(opts.AutoOffsetReset)
		if err != nil {
			return err
		} else if joined := t.roster.admit(m, true); !joined {
			return ErrGroupActive
		}
		return nil
	})
	if err != nil {
		return nil, opError("join group", g.name, err)
	}
	return m, nil
}

func (o *MemberOptions) check() (err error) {
	o.HandOverTimeout = cmp.Or(o.HandOverTimeout, 5*time.Minute)
	o.AutoOffsetReset, err = settings.OffsetReset(o.AutoOffsetReset)
	if err != nil {
		return err
	}
	if o.MaxRecords < 0 || o.MaxBytes < 0 || o.HandOverTimeout < 0 {
		return errors.New("MaxRecords, MaxBytes and HandOverTimeout must each be 0, for the default, or more")
	}
	return nil
}

// Poll waits for the next batch from any of the member's partitions. Each partition's
// records arrive in order.
//
// Poll commits no record. What it delivers next from the previous batch's partition depends
// on what was done with that batch:
//
//	Commit           the records after the batch
//	CommitFirst(n)   the batch's records again, from Records[n] on
//	neither          the records after the batch, and committing those commits it too
//
// So if a record cannot be processed, call CommitFirst before the next Poll. Batches of
// the member's other partitions may come before the records that are delivered again.
//
// Reading restarts from the group's committed offset when the partition is assigned to a
// different Member (after a Join, a Leave, a Grow or a restart of the program), and after
// Poll returns partition.ErrTruncated for the partition. A consumer that commits only what
// it has processed, and commits before each Poll, processes every record at least once.
//
// Every call to Poll, even one that fails, first releases the previous batch: its Commit
// and CommitFirst return ErrNotOwner from then on. If that batch's partition has been
// reassigned, the new owner waits for this release, for Leave, or for HandOverTimeout.
//
// When ctx ends, Poll returns ctx.Err(). After Leave, or once the topic is closed, it
// returns partition.ErrClosed. Any other error is from reading one partition: the
// member keeps its partitions, and a later Poll tries that one again.
func (m *Member) Poll(ctx context.Context) (*Batch, error) {
	if !m.polled {
		m.group.topic.roster.startFetching(m)
	}
	if m.current != nil {
		m.current.revoke()
		close(m.current.released)
		m.current = nil
	}
	if ctx.Err() == nil && m.ctx.Err() == nil {
		select {
		case b := <-m.batches:
			if b.err != nil {
				return nil, opError("poll group", m.group.name, b.err)
			}
			m.current = b
			return b, nil
		case <-ctx.Done():
		case <-m.ctx.Done():
		}
	}
	return nil, cmp.Or(ctx.Err(), opError("poll group", m.group.name, partition.ErrClosed))
}

// Partitions returns the numbers of the partitions assigned to the member.
func (m *Member) Partitions() (numbers []int) { return m.group.topic.roster.partitionsOf(m) }

// Leave removes the member from the group, and commits nothing. Its partitions go to
// the other members, or to the next one to join, who start at the committed offsets. So
// the records after the last Commit in each partition are delivered again. Leaving
// twice is harmless.
func (m *Member) Leave() {
	roster := &m.group.topic.roster
	isFirstCall := roster.dismiss(m)
	m.fetchers.Wait() // and so for a Commit that is under way
	if isFirstCall {
		roster.forget(m)
	}
}

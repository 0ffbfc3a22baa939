package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// MemberOptions configure Join. With the zero value, a new group starts at the
// earliest record, and no record is ever passed over.
type MemberOptions struct {
	_ [0]func() // not comparable, so that a field of any type can join

	// AutoOffsetReset is auto.offset.reset: where a new group starts, and where one
	// that retention overtook goes on. With ResetNone, the first is ErrNotFound and
	// the second partition.ErrOutOfRange. Left empty, only the second is an error.
	AutoOffsetReset partition.OffsetReset
	// MaxRecords and MaxBytes bound a batch, as in partition.ReaderOptions.
	MaxRecords, MaxBytes int
	// HandOverTimeout is how long the member may keep a batch once its partition is
	// assigned to another. Kafka's max.poll.interval.ms does this job. The default
	// is 5 minutes.
	HandOverTimeout time.Duration
}

// Member is one consumer in a group. It serves one goroutine, but any may call Leave.
type Member struct {
	group   *Group
	opts    MemberOptions
	life    context.Context // ends when it leaves or the topic closes
	end     context.CancelFunc
	batches chan *Batch // from its claims
	feeding sync.WaitGroup
	held    *Batch
}

// Batch is the next records of one partition. They belong to the caller.
type Batch struct {
	Partition int
	// Records is in order, and empty only if Missed is not.
	Records []Record
	// Missed is the offsets that AutoOffsetReset passed over, after retention
	// overtook the group.
	Missed partition.Range

	err      error
	group    string
	released chan struct{}
	mu       sync.Mutex        // held for a commit
	reader   *partition.Reader // nil once the member no longer holds the batch
}

// Join adds a member to the group, and spreads the partitions anew. A member
// beyond their number gets none until another leaves or the topic grows. A new
// group's positions are stored before Join returns. Call Leave when done.
func (g *Group) Join(opts MemberOptions) (*Member, error) {
	t := g.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	err := errors.Join(t.writableLocked(), opts.check())
	if err == nil {
		err = g.startLocked(opts.AutoOffsetReset)
	}
	if err != nil {
		return nil, opError("join group", g.name, err)
	}
	m := &Member{group: g, opts: opts, batches: make(chan *Batch)}
	m.life, m.end = context.WithCancel(t.life)
	g.members = append(g.members, m)
	g.rebalanceLocked()
	return m, nil
}

func (o *MemberOptions) check() (err error) {
	o.HandOverTimeout = cmp.Or(o.HandOverTimeout, 5*time.Minute)
	if o.AutoOffsetReset, err = settings.OffsetReset(o.AutoOffsetReset); err != nil {
		return err
	}
	if o.MaxRecords < 0 || o.MaxBytes < 0 || o.HandOverTimeout < 0 {
		return errors.New("MaxRecords, MaxBytes and HandOverTimeout must each be 0, for the default, or more")
	}
	return nil
}

// Poll gives up the last batch, and waits for the next from any of the member's
// partitions. A partition changes hands only between batches, and its new owner
// starts at the last commit: so delivery is in order, and at least once.
//
// When ctx ends, the error is the context's own. After Leave, or once the topic is
// closed, it is partition.ErrClosed. Any other concerns one partition, and a later
// Poll tries that one again.
func (m *Member) Poll(ctx context.Context) (*Batch, error) {
	if m.held != nil {
		m.held.revoke()
		close(m.held.released)
		m.held = nil
	}
	if ctx.Err() == nil && m.life.Err() == nil {
		select {
		case b := <-m.batches:
			if b.err != nil {
				return nil, opError("poll group", m.group.name, b.err)
			}
			m.held = b
			return b, nil
		case <-ctx.Done():
		case <-m.life.Done():
		}
	}
	return nil, cmp.Or(ctx.Err(), opError("poll group", m.group.name, partition.ErrClosed))
}

// Partitions returns the numbers of the partitions assigned to the member.
func (m *Member) Partitions() (numbers []int) {
	m.group.topic.mu.Lock()
	defer m.group.topic.mu.Unlock()
	for n, c := range m.group.claims {
		if c.owner == m && m.life.Err() == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Leave hands the member's partitions to the others, who get again whatever it did
// not commit. Leaving twice is harmless.
func (m *Member) Leave() {
	g := m.group
	g.topic.mu.Lock()
	defer g.topic.mu.Unlock()
	m.end()
	m.feeding.Wait()
	g.members = slices.DeleteFunc(g.members, func(other *Member) bool { return other == m })
	if !g.topic.closed {
		g.rebalanceLocked()
	}
}

// Commit durably moves the group past this batch, and so past the partition's
// earlier ones. It is ErrNotOwner after the next Poll, after Leave, and after
// HandOverTimeout: a former owner cannot commit.
func (b *Batch) Commit() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reader == nil {
		return fmt.Errorf("commit partition %d of group %q: %w", b.Partition, b.group, ErrNotOwner)
	}
	return b.reader.Commit(b.group)
}

// revoke waits for a commit under way, and refuses later ones.
func (b *Batch) revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reader = nil
}

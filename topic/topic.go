package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/seglog/seglog/partition"
)

type (
	// Record is one entry of a partition: Offset, Time, Key, Value and Headers.
	Record = partition.Record
	// Header is a Key and a Value attached to a record.
	Header = partition.Header
)

// Topic is a named stream of records, in partitions.
type Topic struct {
	dir  *Dir
	name string
	life context.Context // ends when the topic is closed or deleted
	end  context.CancelFunc

	// Appends need only these, and take no lock of the topic's.
	state atomic.Pointer[state]
	turn  atomic.Uint64 // picks the partition for the next keyless batch

	mu     sync.Mutex // held to change the state or a group
	closed bool
	groups map[string]*Group
}

// state is a topic as it stands. It never changes.
type state struct {
	entry      entry
	partitions []*partition.Partition
	place      func(key []byte, n int) int // nil if only the owner's code has it
}

func newTopic(d *Dir, name string) *Topic {
	t := &Topic{dir: d, name: name, groups: map[string]*Group{}}
	t.life, t.end = context.WithCancel(d.life)
	t.state.Store(&state{})
	return t
}

// Name is the topic's name.
func (t *Topic) Name() string { return t.name }

// Partitions returns the partitions as they are now, by number. Read them as you
// like, but leave closing them to the Dir, and append with AppendTo, which lets Grow
// know of the keys.
func (t *Topic) Partitions() []*partition.Partition { return slices.Clone(t.state.Load().partitions) }

// Partition returns the partition with a number, or ErrNotFound.
func (t *Topic) Partition(n int) (*partition.Partition, error) {
	all := t.state.Load().partitions
	if n < 0 || n >= len(all) {
		return nil, fmt.Errorf("partition %d %w: topic %q has 0 to %d", n, ErrNotFound, t.name, len(all)-1)
	}
	return all[n], nil
}

// Description is a topic in facts and numbers.
type Description struct {
	Name, Partitioner string
	// Keyed means that it has taken keyed records or, being adopted or a copy, may have.
	Keyed bool
	// Owned means that a Dir that is no guest has opened it. Until then, nobody may
	// have chosen the defaults that it shows.
	Owned      bool
	Overrides  map[string]string
	Partitions []partition.Stats
}

// Describe returns the topic as it stands. A partition's Settings gives the value
// and the source of every setting.
func (t *Topic) Describe() Description {
	s := t.state.Load()
	d := Description{
		Name: t.name, Partitioner: cmp.Or(s.entry.Partitioner, murmur2Name),
		Keyed: s.entry.Keyed, Owned: s.entry.Owned, Overrides: maps.Clone(s.entry.Overrides),
	}
	for _, p := range s.partitions {
		d.Partitions = append(d.Partitions, p.Stats())
	}
	return d
}

// refresh brings the topic up to its entry: on first use, that opens it.
func (t *Topic) refresh() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refreshLocked()
}

func (t *Topic) refreshLocked() error {
	if t.closed {
		return nil
	}
	old, c, writer := t.state.Load(), t.dir.catalog, !t.dir.opts.Defaults.ReadOnly
	e, err := c.read(t.name)
	if err == nil && writer && e.stored && !e.durable {
		e, err = c.sweep(t.name)
	}
	switch opened := len(old.partitions); {
	case err != nil:
		return err
	case opened == 0 && e.Partitions == 0:
		return c.errNoTopic()
	case opened > 0 && (!e.continues(&old.entry) || e.Partitions < opened):
		if writer {
			return fmt.Errorf("%w: %s was removed or replaced", partition.ErrCorrupt, c.join(t.name+entrySuffix))
		}
		return t.closeLocked() // the writer deleted it
	}

	s := &state{entry: e, place: old.place}
	if place := builtIn(e.Partitioner); place != nil {
		s.place = place
	}
	if s.partitions, err = t.openMore(old.partitions, &e); err != nil {
		return err
	}
	added := s.partitions[len(old.partitions):]
	if owned := e.Owned || !t.dir.opts.Defaults.Guest; writer && (!e.stored || owned != e.Owned) {
		s.entry, err = c.edit(t.name, func(e *entry) error { e.Owned = owned; return nil })
	}
	if writer && err == nil {
		err = s.applyOverrides(old)
	}
	if err != nil {
		return errors.Join(err, closeAll(added))
	}
	t.state.Store(s)
	if len(added) > 0 {
		t.turn.Store(s.emptiest())
		for _, g := range t.groups {
			g.rebalanceLocked()
		}
	}
	return nil
}

// openMore returns the partitions of an entry, of which the first are those given.
func (t *Topic) openMore(have []*partition.Partition, e *entry) ([]*partition.Partition, error) {
	all := make([]*partition.Partition, e.Partitions)
	err := inParallel(copy(all, have), len(all), func(i int) (err error) {
		all[i], err = partition.Open(t.dir.catalog.partitionPath(t.name, i), t.partitionOptions(i, e.Owned))
		return err
	})
	if err != nil {
		return nil, errors.Join(err, closeAll(all[len(have):]))
	}
	return all, nil
}

// editLocked changes the entry, and then the topic.
func (t *Topic) editLocked(change func(*entry) error) error {
	if err := t.writableLocked(); err != nil {
		return err
	}
	if _, err := t.dir.catalog.edit(t.name, change); err != nil {
		return err
	}
	return t.refreshLocked()
}

func (t *Topic) writableLocked() error {
	if t.closed {
		return partition.ErrClosed
	}
	return t.dir.writable()
}

// match refuses a config that is not the topic's, and takes its partitioner.
func (t *Topic) match(config Config) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, want := t.state.Load().entry, config.Partitioner
	switch err := want.check(); {
	case err != nil:
		return err
	case config.Partitions != 0 && config.Partitions != e.Partitions:
		return fmt.Errorf("%d partitions is %w: it has %d; ask for those, or use Grow", config.Partitions, ErrMismatch, e.Partitions)
	case want.Name == "":
		return nil
	case e.Partitioner != "" && want.Name != e.Partitioner:
		return fmt.Errorf("the partitioner %q is %w: its keys are placed by %q", want.Name, ErrMismatch, e.Partitioner)
	case e.Partitioner == "" && !t.dir.opts.Defaults.ReadOnly:
		if err := t.editLocked(func(e *entry) error { e.Partitioner = want.Name; return nil }); err != nil {
			return err
		}
	}
	if builtIn(want.Name) == nil {
		s := *t.state.Load()
		s.place = want.Place
		t.state.Store(&s)
	}
	return nil
}

func (t *Topic) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closeLocked()
}

func (t *Topic) closeLocked() error {
	if t.closed {
		return nil
	}
	t.closed = true
	t.dir.forget(t)
	t.end()
	for _, g := range t.groups {
		for _, m := range g.members {
			m.feeding.Wait()
		}
	}
	return closeAll(t.state.Load().partitions)
}

func closeAll(partitions []*partition.Partition) error {
	errs := make([]error, len(partitions))
	_ = inParallel(0, len(partitions), func(n int) error {
		if p := partitions[n]; p != nil {
			errs[n] = p.Close()
		}
		return nil // so that it goes on
	})
	return errors.Join(errs...)
}

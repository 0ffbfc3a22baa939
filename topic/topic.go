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
	// Record is one record of a partition: Offset, Time, Key, Value and Headers.
	Record = partition.Record
	// Header is a Key and a Value attached to a record.
	Header = partition.Header
)

// Topic is a named stream of records, in partitions.
type Topic struct {
	dir    *Dir
	name   string
	ctx    context.Context // cancelled when the topic is closed or deleted
	cancel context.CancelFunc

	// An append reads these without taking mu.
	state       atomic.Pointer[state]
	nextKeyless atomic.Uint64 // modulo the partition count, where the next records without keys go

	mu     sync.Mutex // held to change the state or a group
	closed bool
	groups map[string]*Group
}

// state is an immutable snapshot of a topic. A change stores a new one.
type state struct {
	metadata   metadata
	partitions []*partition.Partition
	place      func(key []byte, n int) int // nil until Ensure supplies a custom partitioner, or an adopted topic gets one
}

func newTopic(d *Dir, name string) *Topic {
	t := &Topic{dir: d, name: name, groups: map[string]*Group{}}
	t.ctx, t.cancel = context.WithCancel(d.ctx)
	t.state.Store(&state{})
	return t
}

// Name is the topic's name.
func (t *Topic) Name() string { return t.name }

// Partitions returns the current partitions, indexed by number. Read from them freely,
// but do not close them: the Dir does that. Append through Append or AppendTo, because
// Grow does not learn of keys that are appended to a partition directly.
func (t *Topic) Partitions() []*partition.Partition { return slices.Clone(t.state.Load().partitions) }

// Partition returns partition n, or ErrNotFound.
func (t *Topic) Partition(n int) (*partition.Partition, error) {
	all := t.state.Load().partitions
	if n < 0 || n >= len(all) {
		return nil, fmt.Errorf("partition %d %w: topic %q has 0 to %d", n, ErrNotFound, t.name, len(all)-1)
	}
	return all[n], nil
}

// Description is a topic's metadata and the statistics of its partitions.
type Description struct {
	Name, Partitioner string
	// Keyed means that the topic may hold keyed records: Append or AppendTo has been given
	// one, or the topic was adopted, restored or made by Backup.
	Keyed bool
	// Owned means that a Dir without the Guest or ReadOnly option has opened the topic.
	// Until then, the settings that it shows may be built-in defaults that no program
	// chose.
	Owned      bool
	Overrides  map[string]string
	Partitions []partition.Stats
}

// Describe returns the topic's current Description. For the value and the source of
// every setting, call Settings on a partition.
func (t *Topic) Describe() Description {
	s := t.state.Load()
	d := Description{
		Name: t.name, Partitioner: cmp.Or(s.metadata.Partitioner, murmur2Name),
		Keyed: s.metadata.Keyed, Owned: s.metadata.Owned, Overrides: maps.Clone(s.metadata.Overrides),
	}
	for _, p := range s.partitions {
		d.Partitions = append(d.Partitions, p.Stats())
	}
	return d
}

// refresh rereads the topic's metadata, opens the partitions that are not open yet, and
// applies changed overrides. The first call opens the topic.
func (t *Topic) refresh() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refreshLocked()
}

func (t *Topic) refreshLocked() error {
	if t.closed {
		return nil
	}
	c := t.dir.catalog
	old := t.state.Load()
	writer := !t.dir.opts.Defaults.ReadOnly
	md, err := c.read(t.name)
	if err == nil && writer && md.needsSync() {
		md, err = c.reconcile(t.name)
	}
	switch opened := len(old.partitions); {
	case err != nil:
		return err
	case opened == 0 && md.Partitions == 0:
		return c.errNoTopic()
	case opened > 0 && (!md.isSameTopic(&old.metadata) || md.Partitions < opened):
		if writer {
			return cmp.Or(c.checkExists(), fmt.Errorf("%w: %s was removed or replaced", partition.ErrCorrupt, c.metadataPath(t.name)))
		}
		return t.closeLocked() // the writer deleted it
	}

	s := &state{metadata: md, place: old.place}
	if place := builtIn(md.Partitioner); place != nil {
		s.place = place
	}
	s.partitions, err = t.openPartitions(old.partitions, &md)
	if err != nil {
		return err
	}
	added := s.partitions[len(old.partitions):]
	owned := md.Owned || !t.dir.opts.Defaults.Guest
	if writer && (!md.stored || owned != md.Owned) {
		s.metadata, err = c.edit(t.name, func(md *metadata) error { md.Owned = owned; return nil })
	}
	if writer && err == nil {
		err = s.applyOverrides(old)
	}
	if err != nil {
		return errors.Join(err, closeAll(added))
	}
	t.state.Store(s)
	if writer && len(old.partitions) == 0 {
		t.dir.warn("the copies of a topic's metadata could not be written", t.name, c.renewCopies(t.name))
	}
	if len(added) > 0 {
		t.nextKeyless.Store(s.shortestPartition())
		for _, g := range t.groups {
			g.rebalanceLocked()
		}
	}
	return nil
}

// openPartitions returns all the partitions that md lists. It reuses have, the ones
// that are already open, and opens the rest.
func (t *Topic) openPartitions(have []*partition.Partition, md *metadata) ([]*partition.Partition, error) {
	all := make([]*partition.Partition, md.Partitions)
	copy(all, have)
	err := inParallel(len(have), len(all), func(i int) (err error) {
		all[i], err = partition.Open(t.dir.catalog.partitionPath(t.name, i), t.partitionOptions(i, md.Owned))
		if md.stored {
			return adviseRepair(err)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, closeAll(all[len(have):]))
	}
	return all, nil
}

// editLocked changes the stored metadata, and then applies it to the open topic.
func (t *Topic) editLocked(change func(*metadata) error) error {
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

// match returns ErrMismatch if config contradicts the stored metadata. Otherwise it
// installs config's partitioner, and stores its name if the topic has none yet.
func (t *Topic) match(config Config) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	md := t.state.Load().metadata
	want := config.Partitioner
	switch err := want.check(); {
	case err != nil:
		return err
	case config.Partitions != 0 && config.Partitions != md.Partitions:
		return fmt.Errorf("%d partitions is %w: it has %d; ask for those, or use Grow", config.Partitions, ErrMismatch, md.Partitions)
	case want.Name == "":
		return nil
	case md.Partitioner != "" && want.Name != md.Partitioner:
		return fmt.Errorf("the partitioner %q is %w: its keys are placed by %q", want.Name, ErrMismatch, md.Partitioner)
	case md.Partitioner == "" && !t.dir.opts.Defaults.ReadOnly:
		if err := t.editLocked(func(md *metadata) error { md.Partitioner = want.Name; return nil }); err != nil {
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
	t.dir.open.remove(t)
	t.cancel()
	for _, g := range t.groups {
		for _, m := range g.members {
			m.fetchers.Wait()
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
		return nil // an error would leave the other partitions open
	})
	return errors.Join(errs...)
}

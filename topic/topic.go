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

	polling atomic.Bool // the poller is refreshing the topic
	cursors mutex       // held to add, reset or delete a group's cursors, and by Grow
	roster  roster

	mu         sync.Mutex  // guards keyedWrite
	keyedWrite *keyedWrite // nil unless one is under way
}

func newTopic(d *Dir, name string) *Topic {
	t := &Topic{dir: d, name: name, cursors: newMutex()}
	t.roster = roster{topic: t, groups: map[string]*Group{}, active: map[*Group]bool{}}
	t.ctx, t.cancel = context.WithCancel(d.ctx)
	t.state.Store(&state{})
	return t
}

// Name is the topic's name.
func (t *Topic) Name() string { return t.name }

// Partitions returns the current partitions, indexed by number. Read from them freely,
// but do not close them: the Dir does that. Append through the Topic, because
// Grow does not learn of keys that are appended to a partition directly. Only with
// Options.Partial can any be nil.
func (t *Topic) Partitions() []*partition.Partition { return slices.Clone(t.state.Load().partitions) }

// Partition returns partition n, or ErrNotFound. For a partition that did not open, in Reopen or
// with Options.Partial, it returns that error.
func (t *Topic) Partition(n int) (*partition.Partition, error) {
	s := t.state.Load()
	if n < 0 || n >= len(s.partitions) {
		return nil, t.errNoPartition(s, n)
	} else if err := s.unusable[n]; err != nil {
		return nil, err
	}
	return s.partitions[n], nil
}

func (t *Topic) errNoPartition(s *state, n int) error {
	return fmt.Errorf("partition %d %w: topic %q has 0 to %d", n, ErrNotFound, t.name, len(s.partitions)-1)
}

// Description is a topic's metadata and the statistics of its partitions.
type Description struct {
	Name, Partitioner string
	// Keyed means that the topic may hold keyed records: one of its appends has been given
	// one, or the topic was adopted, restored or made by Backup.
	Keyed bool
	// KeysMoved means that the topic was grown with MoveKeys while it was Keyed, or is a backup
	// that a Grow overtook, so a key may have records outside its partition. Last, RecordsOf and
	// AppendIf then fail with ErrKeysMove.
	KeysMoved bool
	// Owned means that a Dir without the Guest or ReadOnly option has opened the topic.
	// Until then, the settings that it shows may be built-in defaults that no program
	// chose.
	Owned      bool
	Overrides  map[string]string
	Partitions []partition.Stats
	// Errors says, by number, what is wrong with partitions, and is nil if nothing is. It has the
	// error of Topic.Partition, or partition.ErrFailed for one that needs Topic.Reopen. A read-only
	// topic shows the failures of the running writer, here and in Stats.Failed.
	Errors map[int]error
}

// Describe returns the topic's current Description. For the value and the source of
// every setting, call Settings on a partition.
func (t *Topic) Describe() Description {
	s := t.state.Load()
	d := Description{
		Name: t.name, Partitioner: cmp.Or(s.metadata.Partitioner, murmur2Name),
		Keyed: s.metadata.Keyed, KeysMoved: s.metadata.KeysMoved, Owned: s.metadata.Owned, Overrides: maps.Clone(s.metadata.Overrides),
	}
	d.Partitions = make([]partition.Stats, len(s.partitions))
	failures, problems := t.failures(s), maps.Clone(s.unusable)
	if problems == nil {
		problems = map[int]error{}
	}
	for n, p := range s.opened() {
		d.Partitions[n] = p.Stats()
		if cause, known := failures[n]; known || d.Partitions[n].Failed {
			d.Partitions[n].Failed = true
			problems[n] = cmp.Or(problems[n], errFailed(cause))
		}
	}
	if len(problems) > 0 {
		d.Errors = problems
	}
	return d
}

func errFailed(cause string) error {
	if cause == "" {
		return partition.ErrFailed
	}
	return fmt.Errorf("%w, after: %s", partition.ErrFailed, cause)
}

// change runs work under the lock of the topic's name, if the topic is writable.
func (t *Topic) change(work func() error) error {
	if err := t.writable(); err != nil {
		return err
	}
	// A file that cannot be read, or not soon, should hold up no one else.
	if _, err := t.dir.catalog.read(t.name); err != nil {
		return t.dir.unlessClosed(err)
	}
	return t.dir.names.with(t.ctx, t.name, work)
}

func (t *Topic) withCursors(work func() error) error { return t.cursors.with(t.ctx, work) }

// editLocked changes the stored metadata and the state's copy of it. It applies no overrides.
func (t *Topic) editLocked(change func(*metadata) error) error {
	old := t.state.Load().metadata
	md, err := t.dir.catalog.edit(t.name, func(md *metadata) error {
		if !md.continues(&old) {
			return t.errReplaced()
		}
		return change(md)
	})
	if err == nil {
		md.Partitions = old.Partitions // it takes a refresh to open any others
		t.update(func(s *state) { s.metadata = md })
	}
	return err
}

func (t *Topic) writable() error {
	if t.ctx.Err() != nil {
		return partition.ErrClosed
	}
	return t.dir.writable()
}

// match returns ErrMismatch if config contradicts the stored metadata. Otherwise it
// installs config's partitioner, and stores its name if the topic has none yet.
func (t *Topic) match(config Config) error {
	md, want := t.state.Load().metadata, config.Partitioner
	checkPartitioner := func(md *metadata) error {
		if md.Partitioner != "" && want.Name != md.Partitioner {
			return fmt.Errorf("the partitioner %q is %w: its keys are placed by %q", want.Name, ErrMismatch, md.Partitioner)
		}
		md.Partitioner = want.Name
		return nil
	}
	err := want.check()
	switch {
	case err != nil:
		return err
	case config.Partitions != 0 && config.Partitions != md.Partitions:
		return fmt.Errorf("%d partitions is %w: it has %d; ask for those, or use Grow", config.Partitions, ErrMismatch, md.Partitions)
	case want.Name == "":
		return nil
	case md.Partitioner == "" && !t.dir.opts.Defaults.ReadOnly:
		err = t.change(func() error { return t.editLocked(checkPartitioner) })
	default:
		err = checkPartitioner(&md)
	}
	if err == nil && builtIn(want.Name) == nil {
		t.update(func(s *state) { s.place = want.Place })
	}
	return err
}

// close waits for a change that is under way. If that takes long, it closes the partitions
// meanwhile, which wakes their readers, and goes on waiting only if the change writes.
func (t *Topic) close() error {
	soon, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var err error
	closeNow := func() error {
		err = errors.Join(err, t.shutDown())
		return nil
	}
	if timedOut := t.dir.names.with(soon, t.name, closeNow); timedOut != nil {
		err = t.shutDown()
		if t.dir.lock != nil {
			_ = t.dir.names.with(context.Background(), t.name, closeNow)
		}
	}
	return err
}

// shutDown closes what is open of the topic. Unless the caller holds the lock of its name, a
// change may go on to open more.
func (t *Topic) shutDown() error {
	t.dir.open.remove(t)
	t.cancel()
	err := closeAll(t.state.Load().partitions)
	t.waitForMembers()
	return err
}

// closeAll passes over the partitions that are nil or closed.
func closeAll(partitions []*partition.Partition) error {
	return forEach(0, len(partitions), func(n int) error {
		if partitions[n] == nil {
			return nil
		} else if err := partitions[n].Close(); !errors.Is(err, partition.ErrClosed) {
			return err
		}
		return nil
	})
}

package topic

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/partition"
)

var errGrew = errors.New("the topic has grown since its partitions were configured")

// refresh rereads the topic's metadata, opens the partitions that are not open yet, and applies
// changed overrides. The first call opens the topic. If nothing has changed, it takes no lock.
func (t *Topic) refresh() error {
	for t.ctx.Err() == nil {
		s := t.state.Load()
		md, err := t.dir.catalog.read(t.name)
		switch isOpen := len(s.partitions) > 0; {
		case isOpen && errors.Is(err, ErrNotFound): // a topic whose name differs in case has taken its place
		case err != nil:
			return err
		case !isOpen && md.Partitions == 0:
			return t.dir.catalog.errNoTopic()
		case isOpen && t.isUpToDate(s, &md):
			return nil
		}
		options := t.dir.opts.configure(t.name, s.firstUnopened(), md.Partitions)
		err = t.dir.names.with(t.ctx, t.name, func() error { return t.refreshLocked(options) })
		if t.ctx.Err() == nil && !errors.Is(err, errGrew) {
			return err
		}
	}
	return nil
}

func (t *Topic) isUpToDate(s *state, md *metadata) bool {
	unchanged := md.stored == s.metadata.stored && bytes.Equal(md.encode(), s.metadata.encode())
	if t.dir.opts.Defaults.ReadOnly {
		return unchanged && s.firstUnopened() == len(s.partitions)
	}
	return unchanged && !md.needsSync() && s.hasApplied(md)
}

func (t *Topic) refreshLocked(options configured) error {
	d, old := t.dir, t.state.Load()
	writer, isOpen := !d.opts.Defaults.ReadOnly, len(old.partitions) > 0
	if !isOpen && d.open.get(t.name) != nil {
		return nil // another call has opened the topic meanwhile
	}
	md, err := d.catalog.read(t.name)
	if err == nil && writer && md.needsSync() {
		md, err = d.reconcileLocked(t.name)
	}
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return err
	case isOpen && !md.continues(&old.metadata) && writer:
		return t.errReplaced()
	case isOpen && !md.continues(&old.metadata):
		return t.shutDown() // the writer deleted it
	case md.Partitions == 0:
		return d.catalog.errNoTopic()
	case md.Partitions > options.end:
		return errGrew
	case !writer:
		return t.followLocked(old, md, options)
	}

	next, err := t.openPartitions(old, md, options)
	if err != nil {
		return err
	}
	if owned := md.Owned || !d.opts.Defaults.Guest; !md.stored || owned != md.Owned {
		next.metadata, err = d.catalog.edit(t.name, func(md *metadata) error { md.Owned = owned; return nil })
		if err != nil {
			return errors.Join(err, next.closeAdded(old))
		}
	}
	t.publishLocked(next)
	if !isOpen {
		d.warn("the copies of a topic's metadata could not be written", t.name, d.catalog.renewCopies(t.name))
	}
	return nil
}

// followLocked brings a read-only topic up to md. The writer may delete the topic at any moment,
// so what was opened counts only if the topic still exists afterwards.
func (t *Topic) followLocked(old *state, md metadata, options configured) error {
	next, err := t.openPartitions(old, md, options)
	now, readErr := t.dir.catalog.read(t.name)
	deleted := errors.Is(readErr, ErrNotFound) || readErr == nil && !now.continues(&md)
	if err == nil && deleted {
		_ = next.closeAdded(old) // they were only read
	}
	switch {
	case deleted && len(old.partitions) > 0:
		return t.shutDown()
	case deleted:
		return t.dir.catalog.errNoTopic()
	case err == nil:
		t.publishLocked(next)
	}
	if t.ctx.Err() != nil { // Close does not wait long for a read-only topic
		return t.shutDown()
	}
	return err
}

func (t *Topic) errReplaced() error {
	c := t.dir.catalog
	return cmp.Or(c.checkExists(), fmt.Errorf("%w: %s was removed or replaced", partition.ErrCorrupt, c.metadataPath(t.name)))
}

// openPartitions returns a state with all the partitions that md lists and, in a writer, with its
// overrides applied to them. It reuses the partitions that are open in old.
func (t *Topic) openPartitions(old *state, md metadata, options configured) (*state, error) {
	opts := &t.dir.opts
	next := &state{metadata: md, partitions: make([]*partition.Partition, md.Partitions), applied: &md}
	copy(next.partitions, old.partitions)
	first := old.firstUnopened()
	failures := make([]error, md.Partitions-first)
	err := inParallel(first, md.Partitions, func(n int) (err error) {
		if next.partitions[n] == nil {
			next.partitions[n], err = t.openPartition(n, &md, options)
		}
		if opts.Partial {
			failures[n-first], err = err, nil
		}
		return err
	})
	if err == nil && !opts.Defaults.ReadOnly {
		from := 0
		if old.hasApplied(&md) {
			from = first
		}
		err = applyOverrides(next.partitions[from:], &md)
	}
	if err != nil {
		return nil, errors.Join(err, next.closeAdded(old))
	}
	for n, err := range old.unusable {
		if n < len(old.partitions) && old.partitions[n] != nil { // Reopen failed
			next.setUnusable(n, err)
		}
	}
	for i, err := range failures {
		next.setUnusable(first+i, err)
	}
	return next, nil
}

func (t *Topic) openPartition(n int, md *metadata, options configured) (*partition.Partition, error) {
	if t.ctx.Err() != nil {
		return nil, partition.ErrClosed
	}
	p, err := partition.Open(t.dir.catalog.partitionPath(t.name, n), t.adaptOptions(options.of(n), n, md.Owned))
	switch {
	case md.stored:
		return p, adviseRepair(err)
	case errors.Is(err, fs.ErrNotExist) && t.dir.opts.Partial:
		return nil, fmt.Errorf("partition %d of topic %q is %w in %s; another broker may have it", n, t.name, ErrNotFound, t.dir.catalog)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; if this is a broker's directory with only some of the partitions, it can only be read (Options.Partial)", err)
	}
	return p, err
}

// publishLocked makes next the topic's state. The first call adds the topic to its Dir.
func (t *Topic) publishLocked(next *state) {
	old := t.state.Load()
	t.update(func(s *state) {
		custom, compacted := s.place, s.compacted
		*s = *next
		s.place, s.compacted = custom, compacted
	})
	if !t.dir.opts.Defaults.ReadOnly {
		t.noteSettingsLocked()
	}
	if len(next.partitions) > len(old.partitions) && !t.dir.opts.Defaults.ReadOnly {
		t.nextKeyless.Store(next.shortestPartition())
		t.roster.assignNewPartitions()
	}
	if len(old.partitions) == 0 {
		t.dir.open.add(t)
		t.dir.poller.markDue(t) // a poll may have passed over a change while the topic was opening
	}
}

// closeAdded closes the partitions that are open in s and not in old.
func (s *state) closeAdded(old *state) error {
	added := slices.Clone(s.partitions)
	for n, p := range old.partitions {
		if p != nil {
			added[n] = nil
		}
	}
	return closeAll(added)
}

package topic

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/partition"
)

// Config is how a topic is made. The zero value takes the defaults.
type Config struct {
	// Partitions is how many it has. The default is Options.Partitions.
	Partitions int
	// Partitioner places keyed records. The default is Murmur2.
	Partitioner Partitioner
	// Overrides are its first settings, by their Kafka names. See Topic.Alter.
	Overrides map[string]string
}

// Create makes a topic, or returns ErrExists. After a crash it is whole or absent.
func (d *Dir) Create(name string, config Config) (*Topic, error) {
	d.admin.Lock()
	defer d.admin.Unlock()
	t, err := d.createLocked(name, config)
	return t, opError("create topic", name, err)
}

// Ensure returns a topic, and creates it if there is none. If there is, a count or
// a partitioner in config that is not the stored one is ErrMismatch, and the stored
// overrides stay as they are.
func (d *Dir) Ensure(name string, config Config) (*Topic, error) {
	d.admin.Lock()
	defer d.admin.Unlock()
	t, err := d.topicLocked(name)
	if errors.Is(err, ErrNotFound) {
		t, err = d.createLocked(name, config)
	} else if err == nil {
		err = t.match(config)
	}
	if err != nil {
		return nil, opError("open topic", name, err)
	}
	return t, nil
}

func (d *Dir) createLocked(name string, config Config) (*Topic, error) {
	n := cmp.Or(config.Partitions, d.opts.Partitions)
	e := entry{Partitioner: cmp.Or(config.Partitioner.Name, murmur2Name), Owned: !d.opts.Defaults.Guest}
	if err := errors.Join(checkCount(n), config.Partitioner.check(), e.alter(config.Overrides, nil)); err != nil {
		return nil, err
	}
	err := d.add(name, e, n, func(i int) error { return d.createPartition(name, i, e.Overrides) })
	if err != nil {
		return nil, err
	}
	t, err := d.topicLocked(name)
	if err == nil {
		err = t.match(config)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// add makes a topic with the entry e, and n partitions that build makes.
func (d *Dir) add(name string, e entry, n int, build func(n int) error) error {
	if err := errors.Join(d.writable(), checkName(name)); err != nil {
		return err
	}
	others, err := d.Topics()
	if err != nil {
		return err
	}
	for _, other := range others {
		if other == name {
			return ErrExists // before any sweep, which would undo a Grow that is under way
		} else if collide(name, other) {
			return fmt.Errorf("topic %q %w, and Kafka does not tell . from _", other, ErrExists)
		}
	}
	return d.catalog.extend(name, n, func(old *entry) error {
		if old.Partitions > 0 {
			return ErrExists
		}
		e.ID, e.Partitions, e.stored = rand.Text(), 0, old.stored
		*old = e
		return nil
	}, func(int) error { return inParallel(0, n, build) })
}

// createPartition fails if overrides contradict the options.
func (d *Dir) createPartition(topic string, n int, overrides map[string]string) error {
	opts := d.opts.forPartition(topic, n)
	opts.MustExist = false
	p, err := partition.Open(d.catalog.partitionPath(topic, n), opts)
	if err != nil {
		return err
	}
	return errors.Join(p.AlterDryRun(overrides), p.Close())
}

// Delete removes a topic with its records and its groups, or returns ErrNotFound.
// After a crash it is whole or absent. Calls under way on the topic finish or get
// partition.ErrClosed. Delete needs no free space.
//
// It then deletes what the topic uploaded to a store. If that fails, or the store has none
// of it, the error is partition.ErrUnavailable, the topic is gone all the same, and
// Retain finishes the work.
func (d *Dir) Delete(name string) error {
	d.admin.Lock()
	err := d.deleteLocked(name)
	if d.admin.Unlock(); err == nil {
		err = d.purge(d.life, name)
	}
	return opError("delete topic", name, err)
}

func (d *Dir) deleteLocked(name string) error {
	if err := d.writable(); err != nil {
		return err
	}
	e, err := d.catalog.find(name)
	if err != nil {
		return err
	}
	if t := d.lookup(name); t != nil {
		d.warn("a topic did not close", name, t.close())
	} else if err := inParallel(0, e.Partitions, func(n int) error { return d.checkRemovable(name, n, e.stored) }); err != nil {
		return err
	}
	if _, err := d.catalog.edit(name, func(e *entry) error { e.Partitions = 0; return nil }); err != nil {
		return err
	}
	_, err = d.catalog.sweep(name)
	return err
}

// checkRemovable finds a writer that opened the partition by itself and, where no
// entry vouches for it, a directory that is no partition. Damage is no obstacle.
func (d *Dir) checkRemovable(topic string, n int, stored bool) error {
	p, err := partition.Open(d.catalog.partitionPath(topic, n), d.opts.forPartition(topic, n))
	switch {
	case err == nil:
		d.warn("a partition did not close", topic, p.Close())
	case errors.Is(err, partition.ErrLocked):
		return err
	case !stored && errors.Is(err, fs.ErrNotExist):
		return d.catalog.checkVacant(topic, n, n+1)
	}
	return nil
}

// Backup copies the topic into the data directory at path, which it creates if need
// be, as partition.Partition.Backup copies each partition. After a failure or a
// crash the copy is absent. It works on a read-only topic too.
func (t *Topic) Backup(ctx context.Context, path string) error {
	if err := t.refresh(); err != nil {
		return opError("back up topic", t.name, err)
	}
	if abs, _ := filepath.Abs(path); strings.HasPrefix(abs, string(t.dir.catalog)+string(filepath.Separator)) {
		return opError("back up topic", t.name, fmt.Errorf("%s is inside the data directory, which holds only partitions; name a place outside it", path))
	}
	to, err := Open(path, Options{Defaults: partition.Options{Guest: true}})
	if err != nil {
		return err
	}
	s := t.state.Load()
	e := s.entry
	e.Keyed = true // the first keyed record may arrive during the copy
	e.Source, e.Copied = e.ID, len(s.partitions)
	err = to.add(t.name, e, len(s.partitions), func(n int) error {
		return s.partitions[n].Backup(ctx, to.catalog.partitionPath(t.name, n))
	})
	return opError("back up topic", t.name, errors.Join(err, to.Close()))
}

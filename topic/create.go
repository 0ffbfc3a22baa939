package topic

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"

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

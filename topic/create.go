package topic

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/seglog/seglog/partition"
)

// Config describes a topic to create. The zero value takes the defaults.
type Config struct {
	// Partitions is the partition count. The default is Options.Partitions.
	Partitions int
	// Partitioner places keyed records. The default is Murmur2.
	Partitioner Partitioner
	// Overrides are the topic's initial settings, by their Kafka names. See Topic.Alter.
	Overrides map[string]string
}

// Create makes a topic, or returns ErrExists. After a crash the topic either exists
// with all its partitions or does not exist.
func (d *Dir) Create(name string, config Config) (*Topic, error) {
	d.admin.Lock()
	defer d.admin.Unlock()
	t, err := d.createLocked(name, config)
	return t, opError("create topic", name, err)
}

// Ensure opens a topic, and creates it from config if it does not exist.
//
// For an existing topic, config.Overrides is ignored, and Ensure returns ErrMismatch if
// config names a partition count or a partitioner other than the stored one. Leave
// config.Partitions zero if the topic may be grown.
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
	md := metadata{Partitioner: cmp.Or(config.Partitioner.Name, murmur2Name), Owned: !d.opts.Defaults.Guest}
	err := md.alter(config.Overrides, nil)
	if err := errors.Join(checkCount(n), config.Partitioner.check(), err); err != nil {
		return nil, err
	}
	err = d.add(name, md, n, func(i int) error { return d.createPartition(name, i, md.Overrides) })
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

// add creates a topic on disk, with the metadata md and n partitions, and does not open
// it. build creates the directory of one partition.
func (d *Dir) add(name string, md metadata, n int, build func(n int) error) error {
	if err := errors.Join(d.writable(), checkName(name)); err != nil {
		return err
	}
	if err := d.checkFree(name); err != nil { // before extend, which would roll back a Grow that is under way
		return err
	}
	return d.catalog.extend(name, n, func(old *metadata) error {
		if old.Partitions > 0 {
			return ErrExists
		}
		md.ID = rand.Text()
		md.Partitions = 0
		md.stored = old.stored
		*old = md
		return nil
	}, func(int) error { return inParallel(0, n, build) })
}

// checkFree fails with ErrExists if a topic has the name, or one that cannot be told from it.
func (d *Dir) checkFree(name string) error {
	md, err := d.catalog.read(name)
	if other, ok := errors.AsType[*otherCaseError](err); ok {
		return fmt.Errorf("topic %q %w, and this disk ignores case", other.stored, ErrExists)
	}
	damaged := errors.Is(err, partition.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported)
	if md.Partitions > 0 || damaged {
		return ErrExists
	}
	return cmp.Or(err, d.catalog.checkNoCollision(name))
}

// createPartition creates an empty partition. It checks overrides against the
// partition's options, but does not store them.
func (d *Dir) createPartition(topic string, n int, overrides map[string]string) error {
	opts := d.opts.forPartition(topic, n)
	opts.MustExist = false
	p, err := partition.Open(d.catalog.partitionPath(topic, n), opts)
	if err != nil {
		return err
	}
	return errors.Join(p.AlterDryRun(overrides), p.Close())
}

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
// with all its partitions or does not exist. After an error it does not, unless the error is
// partition.ErrUnknownOutcome.
func (d *Dir) Create(name string, config Config) (*Topic, error) {
	t, err := d.create(name, config)
	return t, opError("create topic", name, err)
}

// Ensure opens a topic, and creates it from config if it does not exist.
//
// For an existing topic, config.Overrides is ignored, and Ensure returns ErrMismatch if
// config names a partition count or a partitioner other than the stored one. Leave
// config.Partitions zero if the topic may be grown.
func (d *Dir) Ensure(name string, config Config) (*Topic, error) {
	t, err := d.ensure(name, config)
	if err != nil {
		return nil, opError("open topic", name, err)
	}
	return t, nil
}

func (d *Dir) ensure(name string, config Config) (*Topic, error) {
	for {
		t, err := d.topic(name)
		if err == nil {
			return t, t.match(config)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
		if t, err := d.create(name, config); !errors.Is(err, errTaken) { // otherwise another call was first
			return t, err
		}
	}
}

// errTaken is the ErrExists for a topic of the very name.
var errTaken = fmt.Errorf("%w", ErrExists)

func (d *Dir) create(name string, config Config) (*Topic, error) {
	n := cmp.Or(config.Partitions, d.opts.Partitions)
	md := metadata{Partitions: n, Partitioner: cmp.Or(config.Partitioner.Name, murmur2Name), Owned: !d.opts.Defaults.Guest}
	err := md.alter(config.Overrides, nil)
	if err := errors.Join(checkCount(n), config.Partitioner.check(), err); err != nil {
		return nil, err
	}
	if err := d.checkFree(name); err != nil {
		return nil, err
	}
	options := d.opts.configure(name, 0, n)
	return d.add(name, md, config.Partitioner.Place, options, func(i int) error {
		return d.createPartition(name, i, options.of(i), md.Overrides)
	})
}

// add creates and opens a topic with the metadata md. build makes the directory of one partition.
func (d *Dir) add(name string, md metadata, place func([]byte, int) int, options configured, build func(n int) error) (*Topic, error) {
	t := newTopic(d, name)
	t.state.Store(&state{place: place})
	err := d.names.with(d.ctx, name, func() error {
		if err := d.checkFree(name); err != nil {
			return err
		}
		return t.extendLocked(md.Partitions, md.asNewTopic, options, build)
	})
	if err != nil {
		t.cancel()
		return nil, d.unlessClosed(err)
	}
	return t, nil
}

// asNewTopic is the prepare function of catalog.reserve for a new topic that is to have md.
func (md metadata) asNewTopic(old *metadata) error {
	if old.Partitions > 0 {
		return errTaken
	}
	md.ID, md.Partitions = rand.Text(), 0
	md.stored, md.sequence, md.payload = old.stored, old.sequence, old.payload
	*old = md
	return nil
}

// extendLocked raises the topic to n partitions, or on failure leaves it as it was. The new
// partitions are open before the change is committed, so nothing can fail after that.
func (t *Topic) extendLocked(n int, prepare func(*metadata) error, options configured, build func(n int) error) error {
	d, old := t.dir, t.state.Load()
	return d.withReserved(t.name, n, prepare, build, func(md metadata) error {
		md.Partitions = n
		next, err := t.openPartitions(old, md, options)
		if err != nil {
			return err
		}
		next.metadata, err = d.catalog.commit(t.name)
		if err != nil {
			return errors.Join(err, next.closeAdded(old))
		}
		t.publishLocked(next)
		return nil
	})
}

// withReserved reserves a topic's partitions up to n, builds each, and calls commit. After a failure
// it removes what was built. The caller holds the lock of the name.
func (d *Dir) withReserved(name string, n int, prepare func(*metadata) error, build func(n int) error, commit func(metadata) error) error {
	md, err := d.catalog.reserve(name, n, prepare)
	if err != nil {
		return err
	}
	err = inParallel(md.Partitions, n, func(i int) error {
		if d.ctx.Err() != nil {
			return partition.ErrClosed
		}
		return build(i)
	})
	if err == nil {
		err = commit(md)
	}
	if err != nil {
		if _, cause := d.catalog.reconcile(name); cause != nil {
			d.leaveUnfinished(name, cause)
		}
	}
	return err
}

// leaveUnfinished notes that directories which belong to no topic could not be removed.
func (d *Dir) leaveUnfinished(name string, cause error) {
	d.unfinished.Store(name, nil)
	d.warn("some files of removed partitions stay until retention runs or the directory is opened again", name, cause)
}

// checkFree fails with ErrExists if a topic has the name, or one that cannot be told from it.
func (d *Dir) checkFree(name string) error {
	if err := errors.Join(d.writable(), checkName(name)); err != nil {
		return err
	} else if d.open.get(name) != nil {
		return errTaken
	}
	md, err := d.catalog.read(name)
	if other, ok := errors.AsType[*otherCaseError](err); ok {
		return fmt.Errorf("topic %q %w, and this disk ignores case", other.stored, ErrExists)
	}
	damaged := errors.Is(err, partition.ErrCorrupt) || errors.Is(err, errors.ErrUnsupported)
	if md.Partitions > 0 || damaged {
		return errTaken
	}
	return cmp.Or(err, d.catalog.checkNoCollision(name))
}

// createPartition creates an empty partition. It checks overrides against the
// partition's options, but does not store them.
func (d *Dir) createPartition(topic string, n int, opts partition.Options, overrides map[string]string) error {
	opts.MustExist = false
	p, err := partition.Open(d.catalog.partitionPath(topic, n), opts)
	if err != nil {
		return err
	}
	return errors.Join(p.AlterDryRun(overrides), p.Close())
}

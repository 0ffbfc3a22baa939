package topic

import (
	"errors"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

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

// checkRemovable finds a writer that opened the partition by itself, a newer format and,
// where no entry vouches for it, a directory that is no partition. Damage is no obstacle.
func (d *Dir) checkRemovable(topic string, n int, stored bool) error {
	p, err := partition.Open(d.catalog.partitionPath(topic, n), d.opts.forPartition(topic, n))
	switch {
	case err == nil:
		d.warn("a partition did not close", topic, p.Close())
	case errors.Is(err, partition.ErrLocked), stored && errors.Is(err, errors.ErrUnsupported):
		return err
	case !stored && errors.Is(err, fs.ErrNotExist):
		return d.catalog.checkVacant(topic, n, n+1)
	}
	return nil
}

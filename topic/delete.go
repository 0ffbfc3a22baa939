package topic

import (
	"errors"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

// Delete removes a topic with its records and its groups, or returns ErrNotFound. After
// a crash the topic is either intact or gone. Calls under way on the topic finish or
// get partition.ErrClosed. Delete needs no free space.
//
// Delete then removes the objects that the topic uploaded to a store. If the store
// cannot be reached, or holds none of those objects and so may be the wrong store, the
// error is partition.ErrUnavailable. The topic is deleted even then, and a later Retain
// or Purge removes the objects.
func (d *Dir) Delete(name string) error {
	d.admin.Lock()
	err := d.deleteLocked(name)
	d.admin.Unlock()
	if err == nil {
		err = d.purge(d.ctx, name)
	}
	return opError("delete topic", name, err)
}

func (d *Dir) deleteLocked(name string) error {
	if err := d.writable(); err != nil {
		return err
	}
	if d.catalog.index.lacks(name) { // someone may have put partitions here since the last listing
		if _, err := d.catalog.names(); err != nil {
			return err
		}
	}
	md, err := d.catalog.find(name)
	if err != nil {
		return err
	}
	if t := d.open.get(name); t != nil {
		d.warn("a topic did not close", name, t.close())
	} else if err := inParallel(0, md.Partitions, func(n int) error { return d.checkRemovable(name, n, md.stored) }); err != nil {
		return err
	}
	if _, err := d.catalog.edit(name, func(md *metadata) error { md.Partitions = 0; return nil }); err != nil {
		return err
	}
	_, err = d.catalog.reconcile(name)
	return err
}

// checkRemovable is for a partition that this Dir has not opened. It fails if another
// writer has the partition open, if the partition is in a newer format, or if the topic
// has no .topic file (stored is false) and the directory is not a partition. A corrupt
// partition can be removed.
func (d *Dir) checkRemovable(topic string, n int, stored bool) error {
	p, err := partition.Open(d.catalog.partitionPath(topic, n), d.opts.forPartition(topic, n))
	switch {
	case err == nil:
		d.warn("a partition did not close", topic, p.Close())
	case errors.Is(err, partition.ErrLocked), stored && errors.Is(err, errors.ErrUnsupported):
		return err
	case !stored && errors.Is(err, fs.ErrNotExist):
		return d.catalog.checkNoDirectories(topic, n, n+1)
	}
	return nil
}

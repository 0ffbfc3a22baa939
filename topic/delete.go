package topic

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

// Delete removes a topic with its records and its groups, or returns ErrNotFound. After
// a crash the topic is either intact or gone. Calls under way on the topic finish or
// get partition.ErrClosed. Delete needs no free space.
//
// The Logger is told of any data that stays. Files that cannot be removed now are removed by a
// later Retain, Purge or Open. Of a partition that is a symbolic link, only the link is removed.
//
// Delete then removes the objects that the topic uploaded to a store. If the store
// cannot be reached, or holds none of those objects and so may be the wrong store, the
// error is partition.ErrUnavailable. The topic is deleted even then, and a later Retain
// or Purge removes the objects. After any other error but partition.ErrUnknownOutcome, the
// topic is as it was.
func (d *Dir) Delete(name string) error {
	defer d.catalog.logger.Await(d.catalog.logger.Mark())
	purgeFiles, err := d.remove(name)
	if err != nil {
		return opError("delete topic", name, d.unlessClosed(err))
	}
	err = d.purge(d.ctx, purgeFiles)
	if err != nil && !errors.Is(err, partition.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", partition.ErrUnavailable, err)
	}
	return opError("delete topic", name, err)
}

func (d *Dir) remove(name string) (purgeFiles []string, err error) {
	if err := d.writable(); err != nil {
		return nil, err
	}
	if d.catalog.index.lacks(name) { // someone may have put partitions here since the last listing
		if err := d.catalog.indexSimilarTo(name); err != nil {
			return nil, err
		}
	}
	if _, err := d.catalog.find(name); err != nil {
		return nil, err
	}
	err = d.names.with(d.ctx, name, func() error {
		md, err := d.commitDeleteLocked(name)
		if err != nil {
			return err
		}
		if purgeFiles, err = d.catalog.removeExcess(name, &md); err != nil {
			d.leaveUnfinished(name, err)
		}
		return nil
	})
	return purgeFiles, err
}

// commitDeleteLocked closes the topic only once it is gone, or may be.
func (d *Dir) commitDeleteLocked(name string) (metadata, error) {
	md, err := d.catalog.find(name)
	t := d.open.get(name)
	if err == nil && t == nil {
		err = inParallel(0, md.Partitions, func(n int) error { return d.checkRemovable(name, n, md.stored) })
	}
	if err != nil {
		return md, err
	}
	md, err = d.catalog.edit(name, func(md *metadata) error { md.Partitions = 0; return nil })
	if t != nil && (err == nil || errors.Is(err, partition.ErrUnknownOutcome)) {
		d.warn("a topic did not close", name, t.shutDown())
		for n := range t.state.Load().partitions {
			d.lock.setFailure(partitionID{name, n}, func() error { return nil })
		}
	}
	return md, err
}

// checkRemovable is for a partition that this Dir has not opened. It fails if another
// writer has the partition open, if the partition is in a newer format, or if the topic
// has no .topic file (stored is false) and the directory is not a partition. A corrupt
// partition can be removed.
func (d *Dir) checkRemovable(topic string, n int, stored bool) error {
	p, err := partition.Open(d.catalog.partitionPath(topic, n), partition.Options{Guest: true, MustExist: true, Clock: d.opts.Defaults.Clock})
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

package topic

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// edit changes a topic's metadata durably. If it fails, the file is as it was, unless the error
// is partition.ErrUnknownOutcome. Any process may call it, even while the directory has a writer.
func (c catalog) edit(name string, change func(*metadata) error) (md metadata, err error) {
	err = c.withEditLock(func() error {
		md, err = c.read(name)
		if err != nil {
			return err
		}
		isNew := !md.stored
		if err := change(&md); err != nil {
			return err
		}
		err := c.write(name, &md)
		if err == nil {
			_ = c.saveCopies(name, &md) // the change is committed, and opening the topic tries this again
		} else if exists, statErr := c.metadataPath(name).Exists(); isNew && (exists || statErr != nil) {
			return afterUndo(err, c.removeMetadata(name))
		}
		return err
	})
	return md, err
}

// afterUndo returns the error of a change that failed, given the error of undoing it.
func afterUndo(cause, undoErr error) error {
	if undoErr == nil {
		return cause
	}
	return fmt.Errorf("%w: %w; undoing the change failed too: %s", partition.ErrUnknownOutcome, cause, undoErr.Error())
}

// write stores md, which was read from the file if there is one. The caller holds seglog.edit.lock.
func (c catalog) write(name string, md *metadata) error {
	defer c.announce(name)
	old := *md
	if md.ID == "" {
		md.ID = adoptedPrefix + rand.Text()
	}
	md.stored, md.durable, md.payload = true, true, md.encode()
	md.sequence += 2 // one for each slot
	if old.stored {
		return overwrite(c.metadataPath(name), md.payload, old.payload)
	}
	c.index.add(name)
	err := c.edits.naming.with(context.Background(), func() error {
		temp := c.join("seglog.topic.new") // a fixed name, as the longest topic name leaves no room for another suffix
		if err := metadataKind.CreateSlotsAfter(temp, old.sequence, md.payload); err != nil {
			return err
		}
		return temp.Rename(c.metadataPath(name))
	})
	if err != nil {
		return err
	}
	return c.sync()
}

// overwrite puts the old payload back after a failure, because a write whose sync failed can
// still be read, and may yet reach the disk.
func overwrite(path vfs.Path, payload, old []byte) error {
	slots, err := metadataKind.OpenSlots(path)
	if err != nil {
		return err
	}
	defer func() { _ = slots.Close() }() // Commit has synced what it wrote
	if err := slots.Commit(payload); err != nil {
		return afterUndo(err, slots.Commit(old))
	}
	return nil
}

// removeMetadata durably removes a .topic file. The caller holds seglog.edit.lock.
func (c catalog) removeMetadata(name string) error {
	defer c.announce(name)
	if err := c.metadataPath(name).Remove(); err != nil {
		return err
	}
	return c.sync()
}

// reserve begins to raise a topic to n partitions: it returns the metadata with which the
// directories from Partitions up to n may be made. prepare can change the metadata, or refuse.
// The caller holds seglog.writer.lock, and goes on to commit or to reconcile.
func (c catalog) reserve(name string, n int, prepare func(*metadata) error) (metadata, error) {
	if _, err := c.reconcile(name); err != nil {
		return metadata{}, err
	}
	return c.edit(name, func(md *metadata) error {
		if err := prepare(md); err != nil {
			return err
		}
		md.Extent = n
		return c.checkNoDirectories(name, md.Partitions, n)
	})
}

// commit makes the directories that were reserved part of the topic.
func (c catalog) commit(name string) (metadata, error) {
	return c.edit(name, func(md *metadata) error {
		grows := md.Partitions > 0
		md.KeysMoved = md.KeysMoved || md.Keyed && grows
		md.Partitions = md.Extent
		return nil
	})
}

// reconcile rolls back an unfinished Create or Grow, or finishes a Delete. It first makes the
// metadata durable, so that a power cut cannot undo what the writer goes on to act on. The
// caller holds seglog.writer.lock.
func (c catalog) reconcile(name string) (metadata, error) {
	md, err := c.read(name)
	// After a sync has failed, the file may look durable and not be. That is too little for a removal.
	if err == nil && (md.needsSync() || md.Partitions < md.Extent) {
		md, err = c.edit(name, func(*metadata) error { return nil })
	}
	if err != nil || md.Partitions == md.Extent {
		return md, err
	}
	if _, err := c.removeExcess(name, &md); err != nil {
		return md, err
	}
	return c.read(name)
}

// checkNoDirectories fails if the path of any partition in [from, to) exists. Once
// Extent covers such a path, reconcile could remove files that seglog did not create.
func (c catalog) checkNoDirectories(name string, from, to int) error {
	for n := from; n < to; n++ {
		if exists, err := c.partitionDir(name, n).Exists(); err != nil {
			return err
		} else if exists {
			return fmt.Errorf("%s %w, and is not part of this topic; move it away", c.partitionDir(name, n), ErrExists)
		}
	}
	return nil
}

package topic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// A purge file is the manifest of a deleted partition, moved into the data directory.
// It stays there until the partition's objects are deleted from the store.
//
// The file is renamed from purgeSuffix to purgedSuffix just before the last object is
// deleted. So if a store has none of the objects, purgeSuffix means that it is the
// wrong store, and purgedSuffix that the purge had finished.
const purgeSuffix, purgedSuffix = ".purge", ".purged"

func purgeName(id [16]byte, suffix string) string { return fmt.Sprintf("seglog.%x%s", id, suffix) }

var errStoreMismatch = fmt.Errorf("%w with the topic's store", partition.ErrUnavailable)

// Purge deletes what deleted topics have left in their store and on the disk, because
// Delete could not reach or remove it, or was interrupted. Retain does this too.
func (d *Dir) Purge(ctx context.Context) error {
	err := d.writable()
	if err != nil {
		return opError("purge", d.catalog.String(), err)
	}
	for key := range d.unfinished.Range {
		name := key.(string)
		err = errors.Join(err, d.names.with(d.ctx, name, func() error {
			_, err := d.reconcileLocked(name)
			return err
		}))
	}
	files, listErr := d.catalog.list()
	return opError("purge", d.catalog.String(), d.unlessClosed(errors.Join(err, listErr, d.purge(ctx, files))))
}

// purge deletes the objects of the partitions that have a purge file among files. It takes no lock.
func (d *Dir) purge(ctx context.Context, files []string) (err error) {
	ctx, release := d.bind(ctx)
	defer release()
	var notInStore []vfs.Path
	for _, file := range files {
		isPurgeFile := strings.HasPrefix(file, "seglog.") && (filepath.Ext(file) == purgeSuffix || filepath.Ext(file) == purgedSuffix)
		if !isPurgeFile {
			continue
		}
		path := d.catalog.join(file)
		empty, oneErr := d.purgeOne(ctx, path)
		err = errors.Join(err, oneErr)
		if empty {
			notInStore = append(notInStore, path)
		} else if errors.Is(oneErr, partition.ErrUnavailable) && !errors.Is(oneErr, errStoreMismatch) {
			break // the store is down, and each remaining purge would wait for the same timeout
		}
	}
	// After any failure this may be the wrong store, and the right one may hold remote
	// manifests of the partitions in notInStore. Keep their purge files then.
	for _, path := range notInStore {
		if err == nil {
			err = path.Remove()
		}
	}
	if err != nil {
		return fmt.Errorf("the objects of a deleted topic stay in its store until a retention run can delete them: %w", err)
	}
	return nil
}

// purgeOne deletes the objects of the partition whose purge file is at path, and then
// that file. If the partition uploaded no segment and the store has nothing of it,
// there is no telling whether the store is the right one: purgeOne then reports empty,
// and leaves the file to the caller.
func (d *Dir) purgeOne(ctx context.Context, path vfs.Path) (empty bool, err error) {
	m, err := cold.OpenManifest(path)
	if exists, _ := path.Exists(); errors.Is(err, partition.ErrCorrupt) && exists {
		return false, fmt.Errorf("%w; remove the file, and delete the objects with partition.Purge (seglog purge)", err)
	} else if err != nil && exists {
		return false, err
	}
	if err != nil { // a concurrent purge has renamed or removed the file
		return false, nil
	}
	topic, n, _ := parsePartitionName(m.Prefix.Label)
	purged := d.catalog.join(purgeName(m.Prefix.ID, purgedSuffix))
	err = cold.Store{Tier: d.opts.forPartition(topic, n).Tier}.Purge(ctx, m.Prefix, func() error {
		if path != purged {
			if err := path.Rename(purged); err != nil && !errors.Is(err, fs.ErrNotExist) { // a concurrent purge may have renamed it
				return err
			}
		}
		return d.catalog.sync()
	})
	if err != nil {
		return false, err
	}
	switch data, err := path.ReadFile(); {
	case path == purged || errors.Is(err, fs.ErrNotExist):
		return false, purged.Remove() // not synced: if a crash restores the file, the purge is repeated harmlessly
	case err != nil:
		return false, err
	case bytes.Count(data, m.Prefix.ID[:]) > 1: // the ID is in the header once, and again for each segment that the partition uploaded
		return false, fmt.Errorf("%w: this one has nothing of %v; if its objects are gone already, remove %s", errStoreMismatch, m.Prefix, path)
	}
	return true, nil
}

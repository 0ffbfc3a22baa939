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

// A file with purgeSuffix is the manifest of a partition that was removed. It stays
// in the data directory until that partition's objects are gone too. It takes
// purgedSuffix before the last of them goes: until then, a store that has none is
// the wrong store.
const purgeSuffix, purgedSuffix = ".purge", ".purged"

func purgeName(id [16]byte, suffix string) string { return fmt.Sprintf("seglog.%x%s", id, suffix) }

var errOtherStore = fmt.Errorf("%w with the topic's store", partition.ErrUnavailable)

// removePartition needs no free space, as it keeps the manifest by renaming it.
func (c catalog) removePartition(topic string, n int) error {
	path := c.partitionPath(topic, n)
	if vfs.Remove(path) == nil { // a link, whose target stays as it is
		return nil
	}
	manifest := filepath.Join(path, cold.ManifestName)
	m, err := cold.OpenManifest(manifest)
	if err == nil {
		err = vfs.At(path).Rename(manifest, c.join(purgeName(m.Prefix.ID, purgeSuffix)))
	}
	if err == nil {
		err = vfs.SyncDir(string(c))
	}
	if err != nil && !errors.Is(err, partition.ErrCorrupt) { // which is also that there is none
		return err
	}
	return removeAll(path)
}

// Purge deletes the objects that deleted topics have left in their store, because
// it was out of reach at the time. Retain does this too.
func (d *Dir) Purge(ctx context.Context) error {
	err := d.writable()
	if err == nil {
		err = d.purge(ctx, "")
	}
	return opError("purge", string(d.catalog), err)
}

// purge deletes the objects of the removed partitions of a topic or, if only is
// empty, of all. It holds no lock.
func (d *Dir) purge(ctx context.Context, only string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()
	files, err := vfs.List(string(d.catalog))
	var unseen []string
	for _, file := range files {
		if ext := filepath.Ext(file); !strings.HasPrefix(file, "seglog.") || ext != purgeSuffix && ext != purgedSuffix {
			continue
		}
		path := d.catalog.join(file)
		empty, oneErr := d.purgeOne(ctx, path, only)
		if err = errors.Join(err, oneErr); empty {
			unseen = append(unseen, path)
		} else if errors.Is(oneErr, partition.ErrUnavailable) && !errors.Is(oneErr, errOtherStore) {
			break // the rest would wait as long, to fail alike
		}
	}
	for _, path := range unseen {
		if err == nil { // or their archives may be in the store that the others' objects are in
			err = vfs.Remove(path)
		}
	}
	if err != nil {
		return fmt.Errorf("the objects of a deleted topic stay in its store until a pass of retention can delete them: %w", err)
	}
	return nil
}

// purgeOne reports empty, and leaves the file, if the store has nothing of a
// partition that uploaded no segment.
func (d *Dir) purgeOne(ctx context.Context, path, only string) (empty bool, err error) {
	m, err := cold.OpenManifest(path)
	if exists, _ := vfs.Exists(path); err != nil && exists {
		return false, err
	}
	topic, n, _ := parsePartitionName(m.Prefix.Label)
	if err != nil || only != "" && topic != only {
		return false, nil
	}
	purged := d.catalog.join(purgeName(m.Prefix.ID, purgedSuffix))
	err = cold.Store{Tier: d.opts.forPartition(topic, n).Tier}.Purge(ctx, m.Prefix, func() error {
		if path != purged {
			if err := vfs.At(path).Rename(path, purged); err != nil && !errors.Is(err, fs.ErrNotExist) { // another purge got there first
				return err
			}
		}
		return vfs.SyncDir(string(d.catalog))
	})
	if err != nil {
		return false, err
	}
	switch data, err := vfs.ReadFile(path); {
	case path == purged || errors.Is(err, fs.ErrNotExist):
		return false, vfs.Remove(purged) // if a crash brings it back, the purge is just made again
	case err != nil:
		return false, err
	case bytes.Count(data, m.Prefix.ID[:]) > 1: // in the header, and as the owner of each segment that it uploaded
		return false, fmt.Errorf("%w: this one has nothing of %v; if its objects are gone already, remove %s", errOtherStore, m.Prefix, path)
	}
	return true, nil
}

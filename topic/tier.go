package topic

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
)

// partitionOptions has each partition put the topic's entry in its archives, so
// that the store knows the topic however its passes are run.
func (t *Topic) partitionOptions(n int, owned bool) partition.Options {
	opts := t.dir.opts.forPartition(t.name, n)
	if opts.Tier != nil && opts.Guest && owned && !opts.ReadOnly {
		// A guest must not move records to a store that their owner has never had.
		if tiered, _ := vfs.Exists(filepath.Join(t.dir.catalog.partitionPath(t.name, n), cold.ManifestName)); !tiered {
			opts.Tier = nil
		}
	}
	if opts.Tier != nil {
		opts.Tier = cold.Noted{Store: opts.Tier, Note: func() json.RawMessage {
			note, _ := json.Marshal(&t.state.Load().entry) // cannot fail
			return note
		}}
	}
	return opts
}

// A file with purgeSuffix is the manifest of a partition that was removed. It stays
// in the data directory until that partition's objects are gone too.
const purgeSuffix = ".purge"

// removePartition needs no free space, as it keeps the manifest by renaming it.
func (c catalog) removePartition(topic string, n int) error {
	path := c.partitionPath(topic, n)
	if vfs.Remove(path) == nil { // a link, whose target stays as it is
		return nil
	}
	manifest := filepath.Join(path, cold.ManifestName)
	m, err := cold.OpenManifest(manifest)
	if err == nil {
		err = vfs.At(path).Rename(manifest, c.join(fmt.Sprintf("seglog.%x%s", m.Home.ID, purgeSuffix)))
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
	for _, file := range files {
		if strings.HasPrefix(file, "seglog.") && strings.HasSuffix(file, purgeSuffix) {
			if err = errors.Join(err, d.purgeOne(ctx, d.catalog.join(file), only)); errors.Is(err, partition.ErrUnavailable) {
				break // the rest would wait as long, to fail alike
			}
		}
	}
	if err != nil {
		return fmt.Errorf("the objects of a deleted topic stay in its store until a pass of retention can delete them: %w", err)
	}
	return nil
}

func (d *Dir) purgeOne(ctx context.Context, path, only string) error {
	m, err := cold.OpenManifest(path)
	if exists, _ := vfs.Exists(path); err != nil && exists {
		return err
	}
	topic, n, _ := parsePartitionName(m.Home.Label)
	if err != nil || only != "" && topic != only {
		return nil
	}
	if err := (cold.Store{Tier: d.opts.forPartition(topic, n).Tier}).Purge(ctx, m.Home); err != nil {
		return err
	}
	return vfs.Remove(path) // if a crash brings it back, the purge is just made again
}

package topic

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/seglog/seglog/partition"
)

// Backup copies the topic into the data directory at path, which it creates if need be.
// Each partition is copied by partition.Partition.Backup. After a failure or a crash,
// the destination has no such topic. Backup works on a read-only topic too. If the topic grows
// meanwhile, the copy lacks the new partitions, and has Description.KeysMoved if the topic is keyed.
//
// With Options.Partial, a broker's topic is copied as it is: the partitions that are here, and
// no .topic file. A partition that should be here and did not open fails the backup.
func (t *Topic) Backup(ctx context.Context, path string) error {
	err := t.backup(ctx, path)
	if err != nil && ctx.Err() == nil && t.refresh() == nil && t.ctx.Err() != nil { // the topic was deleted or closed meanwhile
		err = partition.ErrClosed
	}
	return opError("back up topic", t.name, err)
}

func (t *Topic) backup(ctx context.Context, path string) error {
	if err := t.refresh(); err != nil {
		return err
	}
	if abs, _ := filepath.Abs(path); strings.HasPrefix(abs, t.dir.catalog.String()+string(filepath.Separator)) {
		return fmt.Errorf("%s is inside the data directory, which holds only partitions; name a path outside it", path)
	}
	s := t.state.Load()
	for n := range s.partitions {
		if err := s.unusable[n]; err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	to, err := newDir(path, Options{Defaults: partition.Options{Guest: true}})
	if err != nil {
		return opError("open the data directory", path, err)
	}
	return errors.Join(to.copyTopic(ctx, t, s), to.Close())
}

// copyTopic needs no lock of the name, because only the backup has this Dir.
func (d *Dir) copyTopic(ctx context.Context, t *Topic, s *state) error {
	name := t.name
	if err := d.catalog.indexSimilarTo(name); err != nil {
		return err
	}
	if err := d.checkFree(name); err != nil {
		return err
	}
	c, md := d.catalog, s.metadata
	md.Keyed = true // the first keyed record may arrive during the copy
	md.Source, md.Copied = md.ID, len(s.partitions)
	build := func(n int) error {
		if s.partitions[n] == nil {
			return nil
		}
		return s.partitions[n].Backup(ctx, c.partitionPath(name, n))
	}
	return d.withReserved(name, len(s.partitions), md.asNewTopic, build, func(metadata) error {
		if s.firstUnopened() < len(s.partitions) { // a .topic file would say that partitions are lost
			return c.withEditLock(func() error { return c.removeMetadata(name) })
		}
		if t.keysMayHaveMovedSince(&md) {
			if _, err := c.edit(name, func(md *metadata) error { md.KeysMoved = true; return nil }); err != nil {
				return err
			}
		}
		_, err := c.commit(name)
		return err
	})
}

// keysMayHaveMovedSince reports whether keys may have been placed among more partitions than old has.
func (t *Topic) keysMayHaveMovedSince(old *metadata) bool {
	now, err := t.dir.catalog.read(t.name)
	if err != nil || !now.continues(old) {
		now = t.state.Load().metadata
	}
	return now.Keyed && now.Partitions > old.Partitions
}

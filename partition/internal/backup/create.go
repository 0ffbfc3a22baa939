package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// partition is what a copy needs besides its local segments.
type partition struct {
	settings   meta.StoredSettings
	checkpoint meta.Checkpoint
	cursors    map[string]int64
	label      string
	inherited  cold.Entries // the evicted segments, which lie below the local ones
}

// create makes the partition in path, which must be empty or absent. addSegments makes its
// local segments. After a failure, create removes what it wrote.
func (p *partition) create(path string, addSegments func(*segment.Dir) error) error {
	names, err := vfs.At(path).ListWithoutSystemFiles()
	// On Windows, a link that an earlier try removed keeps a temporary name while the log has the file open.
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, vfs.TempSuffix) })
	if len(names) > 0 {
		return fmt.Errorf("%s already holds %s; name an empty or new directory: %w", vfs.At(path), names[0], fs.ErrExist)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := vfs.At(path).MakeDir(); err != nil {
		return err
	}
	to := &segment.Dir{Path: path, ID: meta.NewID()}
	lock, err := meta.LockDir(to)
	if err != nil {
		return err
	}
	err = p.write(lock, to, addSegments)
	if err != nil {
		err = errors.Join(err, discard(to))
	}
	return errors.Join(err, lock.Abandon())
}

func (p *partition) write(lock *meta.LockedDir, to *segment.Dir, addSegments func(*segment.Dir) error) error {
	if err := meta.SettingsFile(to).Create(p.settings.Encode()); err != nil {
		return err
	}
	if err := lock.Sync(); err != nil {
		return err
	}
	if err := addSegments(to); err != nil {
		return err
	}
	c := p.checkpoint
	c.ID, c.IndexDigests, c.HasSettings, c.Cold, c.Rewrites = to.ID, segment.Vouch{}, true, meta.ColdState{}, meta.Rewrites{}
	if entries := p.inherited.From(c.Start); len(entries) > 0 {
		end := entries.End(c.Start)
		c.Cold = meta.ColdState{LocalStart: end, Published: end, Uploaded: end, Serial: int64(len(entries))}
		if _, err := cold.WriteManifest(meta.ManifestPath(to), cold.Prefix{Label: p.label, ID: c.ID}, c.Cold.Serial, entries); err != nil {
			return err
		}
	}
	for name, offset := range p.cursors {
		cursor := meta.Cursor{Name: name, Offset: min(offset, c.Synced.Offset)}
		if err := meta.CursorFile(to, name).Create(cursor.Encode()); err != nil {
			return err
		}
	}
	if err := lock.Sync(); err != nil {
		return err
	}
	return lock.CreateCheckpoint(c)
}

// discard removes an unfinished copy. The settings go last, so that what a crash leaves
// never opens.
func discard(dir *segment.Dir) error {
	names, err := meta.Root(dir).ListWithoutSystemFiles()
	if err != nil {
		return err
	}
	for _, name := range names {
		if name == sidefile.SettingsName || name == sidefile.LockName {
			continue
		}
		if err := meta.Root(dir).Join(name).Remove(); err != nil {
			return err
		}
	}
	return meta.SettingsFile(dir).Path.Remove()
}

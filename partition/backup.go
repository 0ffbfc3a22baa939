package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// Backup makes a durable copy of the partition in dir, which must be empty or
// absent. The copy has the settings, the cursors, and every record appended
// before the call; from a read-only partition, every record that was synced.
// It is a partition in its own right, with an identity of its own.
//
// Writers and retention go on meanwhile. Sealed segments are hard links where
// the file system allows, so only a backup on another disk guards against rot.
// A truncation of what is being copied is ErrTruncated. A backup that fails is
// removed, and one that a crash cuts short does not open.
func (p *Partition) Backup(ctx context.Context, dir string) error {
	return p.opError("back up", p.backup(ctx, dir))
}

func (p *Partition) backup(ctx context.Context, path string) error {
	if path == "" {
		return errors.New("the path is empty; name a directory for the copy")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	cursors, err := p.cursorOffsets()
	if err != nil {
		return err
	}
	v, c, err := p.syncedState()
	if err != nil {
		return err
	}
	if names, err := vfs.List(path); len(names) > 0 {
		return fmt.Errorf("%s already holds %s; name an empty or new directory: %w", path, names[0], fs.ErrExist)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := vfs.MakeDir(path); err != nil {
		return err
	}
	lock, err := lockDir(path)
	if err != nil {
		return err
	}
	c.ID, c.Vouch, c.HasSettings = newID(), segment.Vouch{}, true
	if err = p.copyTo(ctx, &segment.Dir{Path: path, ID: c.ID}, v, c, cursors); err != nil {
		err = errors.Join(err, discardBackup(path))
	}
	return errors.Join(err, lock.abandon())
}

// syncedState returns a view, and a checkpoint whose mark lies in it.
func (p *Partition) syncedState() (*view, checkpoint, error) {
	if !p.opts.ReadOnly {
		p.syncer.mu.Lock()
		defer p.syncer.mu.Unlock()
		if err := p.flushTailLocked(syncData); err != nil {
			return nil, checkpoint{}, err
		}
		return p.view.Load(), p.syncer.file.checkpoint, nil
	}
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	if p.view.Load().closed {
		return nil, checkpoint{}, ErrClosed
	}
	if err := p.resurveyLocked(); err != nil {
		return nil, checkpoint{}, err
	}
	s := p.watcher.last
	c := s.checkpoint
	if s.cutting {
		return nil, c, fmt.Errorf("a truncation is under way: %w", ErrUnavailable)
	}
	// After a power cut, the mark can lag behind records that were acknowledged.
	if live, err := vfs.At(p.dir.Path).Locked(p.path(lockName)); err == nil && !live {
		last := s.tail[len(s.tail)-1]
		c.Mark = mark{last.Base(), last.End()}
	}
	return p.view.Load(), c, nil
}

func (p *Partition) copyTo(ctx context.Context, to *segment.Dir, v *view, c checkpoint, cursors map[string]int64) error {
	// The settings come first: with them and no checkpoint, a directory does not open.
	if err := settingsKind.CreateSlots(filepath.Join(to.Path, settingsName), p.settings.current().stored.encode()); err != nil {
		return err
	}
	if err := vfs.SyncDir(to.Path); err != nil {
		return err
	}
	for _, seg := range v.segments[:v.find(c.Mark.Segment)+1] {
		size := seg.End().Byte
		if seg.Base() == c.Mark.Segment {
			size = c.Mark.Byte
		}
		err := seg.CopyTo(to, size, seg.Base() < c.Mark.Segment)
		now, viewErr := p.readView(ctx)
		if viewErr != nil {
			return viewErr
		}
		if cut := v.history.sharedWith(now.history); cut < c.Mark.Offset {
			return &TruncatedError{Offset: c.Mark.Offset, Cut: cut}
		}
		if err != nil && seg.Base() < c.Mark.Segment && now.start >= seg.End().Offset {
			c.Start = seg.End().Offset // retention got there first, so the copy starts later too
		} else if err != nil && now.start > v.start && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("retention dropped all that was being copied: %w", ErrUnavailable)
		} else if err != nil {
			return err
		}
	}
	for name, offset := range cursors {
		if err := cursorKind.CreateSlots(filepath.Join(to.Path, cursorFile(name)), cursorPayload(name, min(offset, c.Mark.Offset))); err != nil {
			return err
		}
	}
	if err := vfs.SyncDir(to.Path); err != nil {
		return err
	}
	if err := checkpointKind.CreateSlots(filepath.Join(to.Path, checkpointName), sidefile.Encode(nil, &c)); err != nil {
		return err
	}
	return vfs.SyncDir(to.Path)
}

// discardBackup removes the settings last, so that what is left never opens.
func discardBackup(dir string) error {
	names, err := vfs.List(dir)
	for _, name := range names {
		if name != settingsName && name != lockName && err == nil {
			err = vfs.Remove(filepath.Join(dir, name))
		}
	}
	if err != nil {
		return err
	}
	return vfs.Remove(filepath.Join(dir, settingsName))
}

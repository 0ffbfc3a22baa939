package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/seglog/seglog/internal/cold"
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
//
// Segments that only a store has are not copied. The backup reads the original's
// objects, never deletes them, and loses them when the original does.
func (p *Partition) Backup(ctx context.Context, dir string) error {
	return p.opError("back up", p.backup(ctx, dir))
}

func (p *Partition) backup(ctx context.Context, path string) error {
	path, err := copyPath(path)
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
	return makeCopy(path, p.settings.current().stored, func(to *segment.Dir) (copied, error) {
		what := copied{checkpoint: c, cursors: cursors, label: v.home.Label, inherited: v.coldOnly()}
		err := p.copySegments(ctx, to, v, &what)
		return what, err
	})
}

func copyPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty; name a directory for the copy")
	}
	return filepath.Abs(path)
}

// copied is what a copy needs besides its settings and its local segments.
type copied struct {
	checkpoint checkpoint
	cursors    map[string]int64
	label      string
	inherited  cold.Entries // below those segments
}

// makeCopy makes a partition with a new identity around the segments that fill puts there.
func makeCopy(path string, stored storedSettings, fill func(*segment.Dir) (copied, error)) error {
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
	if err = writeCopy(&segment.Dir{Path: path, ID: newID()}, stored, fill); err != nil {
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

func (p *Partition) copySegments(ctx context.Context, to *segment.Dir, v *view, what *copied) error {
	c := &what.checkpoint
	for _, seg := range v.segments[:v.find(c.Mark.Segment)+1] {
		end := seg.End()
		if seg.Base() == c.Mark.Segment {
			end = c.Mark.Position
		}
		err := seg.CopyTo(to, end.Byte, seg.Base() < c.Mark.Segment)
		now, viewErr := p.readView(ctx)
		if viewErr != nil {
			return viewErr
		}
		if cut := v.history.sharedWith(now.history); cut < c.Mark.Offset {
			return &TruncatedError{Offset: c.Mark.Offset, Cut: cut}
		}
		switch {
		case err == nil:
		case seg.Base() < c.Mark.Segment && now.localStart() >= end.Offset:
			// Retention or eviction got there first, so the copy goes without it too.
			c.Start, what.inherited = max(c.Start, min(now.start, end.Offset)), now.uploaded.Below(end.Offset)
		case now.localStart() > v.localStart() && errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("retention dropped all that was being copied: %w", ErrUnavailable)
		default:
			return err
		}
	}
	return nil
}

func writeCopy(to *segment.Dir, stored storedSettings, fill func(*segment.Dir) (copied, error)) error {
	// The settings come first: with them and no checkpoint, a directory does not open.
	if err := settingsKind.CreateSlots(filepath.Join(to.Path, settingsName), stored.encode()); err != nil {
		return err
	}
	if err := vfs.SyncDir(to.Path); err != nil {
		return err
	}
	what, err := fill(to)
	if err != nil {
		return err
	}
	c := what.checkpoint
	c.ID, c.Vouch, c.HasSettings, c.Cold = to.ID, segment.Vouch{}, true, coldMarks{}
	if entries := what.inherited.From(c.Start); len(entries) > 0 {
		end := entries[len(entries)-1].Next
		c.Cold = coldMarks{LocalStart: end, Published: end, End: end, Serial: int64(len(entries))}
		if _, err := cold.WriteManifest(filepath.Join(to.Path, manifestName), cold.Prefix{Label: what.label, ID: c.ID}, c.Cold.Serial, entries); err != nil {
			return err
		}
	}
	for name, offset := range what.cursors {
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

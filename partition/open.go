package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// Open opens the log in dir, and creates it if there is none. It recovers from a
// crash (see TornTails), and adopts a partition directory that Kafka wrote.
//
// It fails with ErrLocked if dir has a writer, and with ErrCorrupt if it finds
// damage that appending would bury; see Verify and Repair.
func Open(dir string, opts Options) (*Partition, error) {
	p, err := newPartition(dir, opts)
	if err != nil {
		return nil, opError("open", dir, err)
	}
	if opts.ReadOnly {
		err = p.openReadOnly()
	} else if err = p.claim(); err == nil {
		if err = p.openWriter(p.refuseDamage); err != nil {
			err = errors.Join(err, p.release(p.lock.abandon))
		}
	}
	if err != nil {
		return nil, opError("open", dir, err)
	}
	return p, nil
}

// newPartition checks the arguments, and changes nothing.
func newPartition(dir string, opts Options) (*Partition, error) {
	given, err := opts.check()
	if err != nil {
		return nil, err
	}
	if dir == "" {
		return nil, errors.New("the path is empty; name a directory")
	}
	// Files open lazily, by when the working directory may have changed.
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	switch info, err := vfs.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist) && opts.MustExist:
		return nil, errNoLog
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !info.IsDir:
		return nil, fmt.Errorf("the path is a file, and a partition is a directory; name one, such as %s", filepath.Dir(dir))
	}
	p := &Partition{opts: opts, dir: &segment.Dir{Path: dir, ReadOnly: opts.ReadOnly, Mode: opts.mode()}}
	p.settings.given = given
	p.upkeep.pass = make(gate, 1)
	p.view.Store(&view{})
	p.cold.init(opts.Tier)
	p.startTimers()
	return p, nil
}

// claim makes this partition the directory's one writer.
func (p *Partition) claim() error {
	l, err := list(p.dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := p.checkNoBroker(l); err != nil {
		return err
	}
	if !l.isOurs() {
		if p.opts.MustExist && len(l.logs()) == 0 {
			return errNoLog
		}
		values := settings.Resolve(p.settings.given)
		if err := values.Check(); err != nil {
			return err
		}
		if err := vfs.MakeDir(p.dir.Path); err != nil {
			return err
		}
	}
	if p.lock, err = lockDir(p.dir.Path); err != nil {
		return err
	}
	if p.syncer.dir, err = vfs.At(p.dir.Path).OpenDir(p.dir.Path); err != nil {
		return errors.Join(err, p.lock.abandon())
	}
	return nil
}

// openWriter reads all that it needs, lets check refuse it, and only then changes
// the directory.
func (p *Partition) openWriter(check func(*survey) error) error {
	s, err := p.readSideFiles()
	if errors.Is(err, errNoLog) {
		if err = p.createLog(0); err == nil {
			s, err = p.readSideFiles()
		}
	}
	if err != nil {
		return err
	}
	if err := p.readSettings(s.checkpoint.HasSettings); err != nil {
		return err
	}
	if err := p.settings.current().Check(); err != nil {
		return err
	}
	if err := p.readCursors(s.listing); err != nil {
		return err
	}
	p.identify(s)
	err = p.surveySegments(s, nil)
	p.show(s)
	if err == nil && s.foreign {
		err = p.checkForeign(s)
	}
	if err == nil {
		err = check(s)
	}
	if err != nil {
		return err
	}
	return p.recover(s)
}

// createLog makes an empty .log.
func (p *Partition) createLog(base int64) error {
	seg, err := p.dir.Create(base, 0)
	if err != nil {
		return err
	}
	return seg.Close()
}

// identify completes p.dir, before any segment is made.
func (p *Partition) identify(s *survey) {
	p.dir.ID = s.checkpoint.ID
	p.dir.IndexInterval = p.settings.current().Values[settings.IndexIntervalBytes]
}

// show publishes a survey as the view, which then owns its segments. The caller
// holds tail.mu, unless the partition is not shared yet.
func (p *Partition) show(s *survey) {
	c := &s.checkpoint
	p.synced.Store(c.Mark.Offset)
	p.updateViewLocked(func(v *view) {
		v.segments, v.start = s.segments(), c.Start
		v.cutting = s.cutting && p.opts.ReadOnly
		v.uploaded, v.home, v.hasManifest = s.uploaded, s.manifest.Prefix, c.Cold.used()
		switch {
		case len(s.tail) == 0: // the survey failed, and the view only serves to close what it found
		case v.history == nil:
			v.history = v.history.succeed(c.Generation, 0, s.end())
		case v.history.generation != c.Generation:
			v.history = v.history.succeed(c.Generation, c.lowestCutSince(v.history.generation), s.end())
		case s.end() < v.end(): // a reader saw records that the writer's recovery did not keep
			v.history = v.history.succeed(c.Generation, s.end(), s.end())
		default:
			v.history.end.Store(s.end())
		}
	})
}

// refuseDamage lets damage pass only inside a sealed segment, where it stays put.
func (p *Partition) refuseDamage(s *survey) error {
	for i, seg := range s.segments() {
		if seg.Damage() != nil && (s.foreign || i >= len(s.sealed) || s.lacks(seg)) {
			return fmt.Errorf("%w; open read-only to reach the rest, then restore it or run Repair", seg.Damage())
		}
	}
	if s.foreign {
		return p.checkRecoveryPoint(s)
	}
	return nil
}

package partition

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

const (
	// pollInterval is how often a read-only follower looks for new records.
	pollInterval = 20 * time.Millisecond
	// idleInterval is how long a read-only partition may hold open a file that the
	// writer dropped, and so keep its space from being freed.
	idleInterval = time.Second
)

// watcher keeps a read-only partition up with a writer in another process. Since
// nothing tells it of a change, it looks before a read, to see what is new, and
// after it, to see that the bytes were not truncated meanwhile. tail.mu guards it.
type watcher struct{ last *survey }

func (p *Partition) openReadOnly() error {
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	if err := p.resurveyLocked(); err != nil {
		return err
	}
	p.tail.timer = time.AfterFunc(idleInterval, func() {
		_ = p.refresh(false) // the next call reports it
		p.tail.mu.Lock()
		defer p.tail.mu.Unlock()
		if !p.view.Load().closed {
			p.tail.timer.Reset(idleInterval)
		}
	})
	return nil
}

// latestView is for methods that cannot fail: after an error it is the last good view.
func (p *Partition) latestView() *view {
	p.warn("the directory could not be read", p.refresh(false))
	return p.view.Load()
}

// readView returns the view for a read to start from.
func (p *Partition) readView(ctx context.Context) (*view, error) {
	if err := p.refresh(false); err != nil {
		return nil, err
	}
	return p.openView(ctx)
}

// openView is readView that does not look at the directory.
func (p *Partition) openView(ctx context.Context) (*view, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if v := p.view.Load(); !v.closed {
		return v, nil
	}
	return nil, ErrClosed
}

// stands reports whether the outcome of a read from v counts. If not, the log
// changed under the read, which must start again.
func (p *Partition) stands(v *view, readErr error) (bool, error) {
	if err := p.refresh(readErr != nil); err != nil {
		return true, err
	}
	now := p.view.Load()
	switch {
	case now.history != v.history:
		return false, nil
	case readErr == nil || now == v:
		return true, readErr
	}
	// Only a segment that went away can have made a read fail.
	return !now.closed && now.start == v.start && now.localStart() == v.localStart() && !errors.Is(readErr, segment.ErrClosed), readErr
}

// refresh brings a read-only partition up to date. After a read failed, it trusts
// nothing that it knew.
func (p *Partition) refresh(afterFailure bool) error {
	if !p.opts.ReadOnly {
		return nil
	}
	p.tail.mu.Lock()
	defer p.tail.mu.Unlock()
	if p.view.Load().closed {
		return nil
	}
	if !afterFailure {
		if done, err := p.catchUpLocked(); done || err != nil {
			return err
		}
	}
	return p.resurveyLocked()
}

// catchUpLocked reads on in the active segment, and reports whether that was all
// that had changed.
func (p *Partition) catchUpLocked() (done bool, err error) {
	last, active := p.watcher.last, p.view.Load().active()
	c, same, err := p.recheck(last)
	if !same || last.cutting || active.Finished() || c.Mark.Segment != last.stored.Mark.Segment {
		return false, err
	}
	if err := p.readSettings(c.HasSettings); err != nil {
		return false, err
	}
	stop, err := p.stopsAtMark(&c)
	followed := false
	switch {
	case err != nil:
	case !stop:
		followed, err = p.extend(active)
	case c.Mark.Segment == active.Base():
		err = active.Extend(c.Mark.Byte)
	}
	// Synced records that cannot be read are damage, not "not yet".
	if err != nil || followed || active.End().Offset < c.Mark.Offset {
		return false, err
	}
	if _, same, err = p.recheck(last); !same {
		return false, err
	}
	if !last.foreign && c.Mark.Segment == active.Base() {
		p.synced.Store(c.Mark.Offset)
		p.tail.firstAppend = c.FirstAppend
		active.Touch(c.LastWrite, c.ClockBehind)
	}
	if end := active.End().Offset; end > p.view.Load().end() {
		p.reveal(end)
	}
	return true, nil
}

// recheck reads the checkpoint, and reports whether the writer has only appended since s.
func (p *Partition) recheck(s *survey) (c checkpoint, same bool, err error) {
	c, _, err = readCheckpoint(p.path(checkpointName))
	if errors.Is(err, fs.ErrNotExist) {
		return c, s.foreign, nil
	}
	return c, err == nil && c.ID == s.stored.ID && c.Generation == s.stored.Generation && c.Start == s.stored.Start && c.Cold == s.stored.Cold, err
}

// stopsAtMark reports whether a writer may yet disown what lies above the mark.
func (p *Partition) stopsAtMark(c *checkpoint) (bool, error) {
	if !p.opts.ReadOnly || !c.SyncsEveryAppend {
		return false, nil
	}
	return vfs.At(p.dir.Path).Locked(p.path(lockName))
}

// resurveyLocked surveys the directory until the writer leaves it alone for long enough.
func (p *Partition) resurveyLocked() error {
	const tries = 100
	old := p.view.Load().segments
	for range tries {
		s, err := p.readSideFiles()
		if err != nil {
			return err
		}
		err = p.surveyAgainLocked(s)
		_, same, recheckErr := p.recheck(s)
		if err = errors.Join(err, recheckErr); err == nil && same {
			p.watcher.last, p.tail.firstAppend = s, s.checkpoint.FirstAppend
			p.show(s)
			return closeSegments(old, s.segments())
		}
		if err = errors.Join(err, closeSegments(s.segments(), old)); same || recheckErr != nil {
			return err
		}
	}
	return ErrUnavailable
}

var errReplaced = errors.New("the directory now holds another log; open it again")

func (p *Partition) surveyAgainLocked(s *survey) error {
	if err := p.readSettings(s.checkpoint.HasSettings); err != nil {
		return err
	}
	known := map[int64]*segment.Segment{}
	switch last := p.watcher.last; {
	case last == nil:
		p.identify(s)
	case last.foreign && !s.foreign:
		p.dir.ID = s.stored.ID // which only a survey reads
	case last.stored.ID != s.stored.ID:
		return errReplaced
	case last.checkpoint.Generation == s.checkpoint.Generation:
		for _, seg := range last.sealed {
			if last.listing.hasFile(seg.Base(), segment.Log) { // or else it may be back
				known[seg.Base()] = seg
			}
		}
	}
	if err := p.surveySegments(s, known); err != nil {
		return err
	}
	for _, seg := range s.tail[:len(s.tail)-1] {
		seg.Freeze()
	}
	if s.foreign {
		return p.checkForeign(s)
	}
	return nil
}

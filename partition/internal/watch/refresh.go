package watch

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// catchUpLocked reads the new batches of the active segment, and reports whether the
// snapshot is then up to date. If not, the directory must be scanned again.
func (w *Watcher) catchUpLocked() (upToDate bool, err error) {
	dir, active, last := w.opts.Dir, w.current.Load().Active(), w.last.Load()
	c, onlyAppended, err := w.rereadCheckpoint(last)
	rolled := active.Finished() || c.Synced.Segment != last.Stored.Synced.Segment
	if !onlyAppended || rolled || last.TruncationPending {
		return false, err
	}
	if err := w.opts.Settings.Load(dir, c.HasSettings); err != nil {
		return false, err
	}
	stop, err := scan.StopsAtSynced(dir, &c)
	hasNext := false
	switch {
	case err != nil:
	case !stop:
		hasNext, err = scan.Extend(dir, active)
	case c.Synced.Segment == active.Base():
		err = active.Extend(c.Synced.Byte)
	}
	// Synced records that cannot be read are damage, which a full scan will locate.
	damaged := active.End().Offset < c.Synced.Offset
	if err != nil || hasNext || damaged {
		return false, err
	}
	_, onlyAppended, err = w.rereadCheckpoint(last)
	if !onlyAppended {
		return false, err
	}
	synced := w.current.Synced()
	if !last.NotAdopted && c.Synced.Segment == active.Base() {
		synced, w.firstAppend = max(synced, c.Synced.Offset), c.FirstAppend
		active.Touch(c.LastWrite, c.ClockBehind)
		if !c.ClockBehind {
			active.ClockCaughtUp()
		}
	}
	w.current.Advance(func(p *snapshot.Progress) {
		p.Last, p.Synced, p.LastWrite = active.Info(), synced, max(p.LastWrite, c.LastWrite)
	})
	return true, nil
}

// rereadCheckpoint returns the checkpoint, and reports whether the writer has done nothing
// but append since a scan.
func (w *Watcher) rereadCheckpoint(since *scan.Result) (c meta.Checkpoint, onlyAppended bool, err error) {
	c, _, err = meta.ReadCheckpoint(w.opts.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return c, since.NotAdopted, nil
	}
	old := &since.Stored
	sameEpoch := c.ID == old.ID && c.Epoch == old.Epoch
	sameTiers := c.Start == old.Start && c.Cold == old.Cold
	if err != nil || !sameEpoch || !sameTiers {
		return c, false, err
	}
	generation, err := c.Rewrites.Generation(w.opts.Dir)
	return c, err == nil && generation == since.Generation, err
}

// continueLocked follows rolls and drops without listing the directory, which takes long for a
// long log. It reports whether the snapshot is then up to date.
func (w *Watcher) continueLocked() (upToDate bool, err error) {
	last := w.last.Load()
	r, unused, err := last.Continue(w.current.Load())
	if err != nil {
		return false, nil // a full scan explains any error that lasts
	}
	err = w.opts.Settings.Load(r.Dir, r.Checkpoint.HasSettings)
	_, onlyAppended, _ := w.rereadCheckpoint(r)
	if err != nil || !onlyAppended {
		return false, snapshot.CloseSegments(slices.Concat(r.Segments(), unused), last.Segments())
	}
	freezeRolled(r)
	w.publishLocked(r)
	snapshot.StartClosing(unused, nil)
	return true, nil
}

func (w *Watcher) publishLocked(r *scan.Result) {
	w.last.Store(r)
	w.firstAppend = r.Checkpoint.FirstAppend
	r.Publish(w.current)
}

func freezeRolled(r *scan.Result) {
	for _, seg := range r.Tail[:len(r.Tail)-1] {
		seg.Freeze()
	}
}

// rescanLocked scans the directory and publishes the result. If the writer drops, evicts,
// rewrites or truncates during the scan, it tries again.
func (w *Watcher) rescanLocked(now int64) error {
	const tries = 100
	old := w.current.Load().Segments
	for range tries {
		r, err := scan.SideFiles(w.opts.Dir, func() int64 { return now })
		if err != nil {
			return err
		}
		scanErr := w.findSegmentsLocked(r)
		_, onlyAppended, checkErr := w.rereadCheckpoint(r)
		if scanErr == nil && onlyAppended {
			w.publishLocked(r)
			snapshot.StartClosing(old, r.Segments())
			return nil
		}
		closeErr := snapshot.CloseSegments(r.Segments(), old)
		if onlyAppended || checkErr != nil {
			return errors.Join(scanErr, checkErr, closeErr)
		}
	}
	return errs.ErrUnavailable
}

var errReplaced = errors.New("the directory now holds another log; open it again")

func (w *Watcher) findSegmentsLocked(r *scan.Result) error {
	if err := w.opts.Settings.Load(r.Dir, r.Checkpoint.HasSettings); err != nil {
		return err
	}
	earlier := scan.Earlier{Sealed: map[int64]*segment.Segment{}}
	last := w.last.Load()
	if last != nil {
		earlier.Snapshot = w.current.Load()
	}
	switch {
	case last == nil:
		r.ConfigureDir(w.Config())
	case last.NotAdopted && !r.NotAdopted:
		r.Dir.ID = r.Stored.ID // safe beside readers: only a scan reads it
	case last.Stored.ID != r.Stored.ID:
		return errReplaced
	case last.Checkpoint.Epoch == r.Checkpoint.Epoch && last.Generation == r.Generation:
		for _, seg := range last.Sealed {
			if !last.IsMissing(seg) { // a missing .log may have been put back
				earlier.Sealed[seg.Base()] = seg
			}
		}
	}
	if err := r.FindSegments(earlier); err != nil {
		return err
	}
	freezeRolled(r)
	return nil
}

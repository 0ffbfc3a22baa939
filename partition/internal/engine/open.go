package engine

import (
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Lock makes this process the one writer of the directory, which it creates if need be.
func Lock(opts Options) (*meta.LockedDir, error) {
	path := meta.Root(opts.Dir)
	l, err := meta.List(opts.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := scan.CheckNoBroker(path, l); err != nil {
		return nil, err
	}
	if !l.Adopted() {
		if opts.MustExist && len(l.Bases(segment.Log)) == 0 {
			return nil, scan.ErrNoLog
		}
		// Bad settings must not leave a new directory behind.
		values := settings.Resolve(opts.Settings.Given)
		if err := values.Check(); err != nil {
			return nil, err
		}
		if err := path.MakeDir(); err != nil {
			return nil, err
		}
	}
	return meta.LockDir(opts.Dir)
}

// Open scans the locked directory, lets accept refuse what the scan found, and only then
// recovers. It creates an empty log if there is none. If Open succeeds, the engine owns the
// lock. Otherwise the caller still does.
func Open(lock *meta.LockedDir, opts Options, accept func(*scan.Result) error) (*Engine, error) {
	now := opts.NowMillis() // before any file is open, in case the clock panics
	r, err := scan.SideFiles(opts.Dir, func() int64 { return now })
	if errors.Is(err, scan.ErrNoLog) {
		if err := meta.CreateEmptyLog(opts.Dir, 0); err != nil {
			return nil, err
		}
		r, err = scan.SideFiles(opts.Dir, func() int64 { return now })
	}
	if err == nil && r.Stored.Rewrites.IsPending() {
		if err := FinishRewrite(lock, opts.Dir, r.Stored); err != nil {
			return nil, err
		}
		r, err = scan.SideFiles(opts.Dir, func() int64 { return now })
	}
	if err != nil {
		return nil, err
	}
	if r.TruncationPending {
		// A killed process may not have synced the truncation record's name, and every step
		// from here on relies on that record.
		if err := lock.Sync(); err != nil {
			return nil, err
		}
		if err := installResetLog(r); err != nil {
			return nil, err
		}
	}
	e := newEngine(lock, opts)
	e.tail.openedAt = now
	e.hadKeyIndex = len(r.Listing.EndingIn(meta.KeyIndexSuffix)) > 0
	if err := e.load(r, accept); err != nil {
		return nil, errors.Join(err, snapshot.CloseSegments(r.Segments(), nil))
	}
	r.Publish(e.current)
	if err := e.recover(r); err != nil {
		return nil, errors.Join(err, e.stopLocked(), e.closeSegments())
	}
	e.tail.noteClock(now)
	return e, nil
}

// load reads everything that recovery needs, and writes nothing.
func (e *Engine) load(r *scan.Result, accept func(*scan.Result) error) error {
	if err := e.opts.Settings.Load(e.dir, r.Checkpoint.HasSettings); err != nil {
		return err
	}
	if err := e.Config().Check(); err != nil {
		return err
	}
	if err := e.cursorStore.load(r.Listing); err != nil {
		return err
	}
	r.ConfigureDir(e.Config())
	if err := r.FindSegments(scan.Earlier{}); err != nil {
		return err
	}
	return accept(r)
}

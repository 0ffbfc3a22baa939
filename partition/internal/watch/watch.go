package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// Options configure Open.
type Options struct {
	Dir       *segment.Dir
	Settings  *meta.Settings
	Retention expiry.Rules
	Clock     func() time.Time
}

// Watcher is a log that is open read-only.
type Watcher struct {
	opts     Options
	handle   *vfs.Dir
	current  *snapshot.Current
	policyMu ctxmutex.Mutex
	poller   poller
	looks    atomic.Int64 // how many have begun

	last atomic.Pointer[scan.Result] // the scan that was published last

	checkpoint vfs.Path
	held       atomic.Pointer[held] // what Holds last found

	mu          ctxmutex.Mutex
	firstAppend int64 // the time of the active segment's first append
	lastLook    int64 // the number of the last look that succeeded
}

// Open scans the directory and publishes the first snapshot.
func Open(opts Options) (*Watcher, error) {
	current := snapshot.NewCurrent()
	w := &Watcher{opts: opts, current: current, policyMu: ctxmutex.New(current.Closed()), mu: ctxmutex.New(current.Closed())}
	now := w.scanTime()
	var err error
	if w.handle, err = meta.OpenDir(opts.Dir); err != nil {
		return nil, err
	}
	w.checkpoint = meta.CheckpointFile(opts.Dir).Path
	w.poller.version = w.handle.Path().DirVersion()
	if err := w.rescanLocked(now); err != nil {
		return nil, errors.Join(err, w.handle.Close())
	}
	w.startPolling()
	return w, nil
}

// closeTimeout is how long Close waits for a look at the directory that is stuck, as on a dead
// mount. The files are then released when the look ends.
const closeTimeout = time.Second

// Close releases the files. Later calls, and those that wait for a lock, get ErrClosed.
func (w *Watcher) Close() error {
	if err := w.current.Close(); err != nil {
		return err
	}
	w.stopPolling()
	released := make(chan error, 1)
	go func() {
		w.mu.LockForever()
		released <- errors.Join(snapshot.CloseSegments(w.current.Load().Segments, nil), w.handle.Close())
	}()
	select {
	case err := <-released:
		return err
	case <-time.After(closeTimeout):
		return nil
	}
}

// scanTime reads the user's clock, before the lock is taken, if a scan will need it: only a
// directory without a checkpoint has its write times inferred.
func (w *Watcher) scanTime() int64 {
	if last := w.last.Load(); last != nil && !last.NotAdopted {
		return 0
	}
	return w.opts.Clock().UnixMilli()
}

// Current implements snapshot.Source.
func (w *Watcher) Current() *snapshot.Current { return w.current }

// Config implements snapshot.Source.
func (w *Watcher) Config() *meta.Config { return w.opts.Settings.Current() }

// Refresh implements snapshot.Source. Calls that wait for the lock together share one look
// at the directory.
func (w *Watcher) Refresh(afterFailure bool) error {
	begunBeforeCall, now := w.looks.Load(), w.scanTime()
	if err := w.mu.Lock(context.Background()); err != nil {
		return nil // the caller finds the closed snapshot
	}
	defer w.mu.Unlock()
	shared := !afterFailure && w.lastLook > begunBeforeCall
	if shared || w.current.Load().Closed {
		return nil
	}
	look := w.looks.Add(1)
	if err := w.lookLocked(afterFailure, now); err != nil {
		return w.explainRemoval(err)
	}
	w.lastLook = look
	return nil
}

// held is a snapshot whose records were all in the log while the checkpoint had a version.
type held struct {
	snapshot *snapshot.Snapshot
	version  vfs.Version
}

// Holds implements snapshot.Source. No record leaves the log or changes before the checkpoint says so,
// and while that file has not been written, there is no need even to read it.
func (w *Watcher) Holds(s *snapshot.Snapshot) bool {
	version := w.checkpoint.FileVersion()
	if before := w.held.Load(); before != nil && before.snapshot == s && before.version.Same(version) {
		return w.current.Load() == s
	}
	if err := w.mu.Lock(context.Background()); err != nil {
		return false
	}
	defer w.mu.Unlock()
	last := w.last.Load()
	if w.current.Load() != s || last.NotAdopted || last.TruncationPending || last.Stored.Rewrites.IsPending() {
		return false
	}
	_, onlyAppended, _ := w.rereadCheckpoint(last) // Refresh reports any error
	if onlyAppended {
		w.held.Store(&held{s, version})
	}
	return onlyAppended
}

func (w *Watcher) lookLocked(mustRescan bool, now int64) error {
	if !mustRescan {
		upToDate, err := w.catchUpLocked()
		if !upToDate && err == nil {
			upToDate, err = w.continueLocked()
		}
		if upToDate || err != nil {
			return err
		}
	}
	return w.rescanLocked(now)
}

// explainRemoval replaces err if the cause is that someone has deleted the log, whose
// missing files would otherwise look like damage.
func (w *Watcher) explainRemoval(err error) error {
	if err == nil {
		return nil
	}
	if gone := w.handle.CheckInPlace(); errors.Is(gone, fs.ErrNotExist) {
		return fmt.Errorf("the log is %w; if the directory now holds another log, open it again: %w", errs.ErrNotFound, gone)
	}
	if meta.IsBeingDeleted(w.opts.Dir) {
		return fmt.Errorf("the log is %w: it is being deleted: %w", errs.ErrNotFound, fs.ErrNotExist)
	}
	return err
}

// LastScan returns the scan that was published last. The caller must not change it.
func (w *Watcher) LastScan() *scan.Result { return w.last.Load() }

// Cursors implements snapshot.Source.
func (w *Watcher) Cursors() (map[string]int64, error) {
	var offsets map[string]int64
	l, readErr := meta.List(w.opts.Dir)
	if readErr == nil {
		offsets, _, readErr = meta.ReadCursors(l)
	}
	s, err := snapshot.Latest(context.Background(), w)
	if err = cmp.Or(err, readErr); err != nil {
		return nil, err
	}
	for name, offset := range offsets {
		offsets[name] = min(offset, s.End()) // a pending truncation may not have moved the cursor back yet
	}
	return offsets, nil
}

// Cursor implements snapshot.Source.
func (w *Watcher) Cursor(name string) (int64, error) {
	cursor, _, readErr := meta.ReadCursor(meta.CursorFile(w.opts.Dir, name))
	s, err := snapshot.Latest(context.Background(), w)
	switch {
	case err != nil:
		return 0, err
	case errors.Is(readErr, fs.ErrNotExist), readErr == nil && cursor.Name != name:
		return 0, errs.NoCursor(name)
	case readErr != nil:
		return 0, readErr
	}
	return min(cursor.Offset, s.End()), nil
}

// Durable implements snapshot.Source.
func (w *Watcher) Durable() (*snapshot.Snapshot, meta.Checkpoint, error) {
	now := w.scanTime()
	if err := w.mu.Lock(context.Background()); err != nil {
		return nil, meta.Checkpoint{}, err
	}
	defer w.mu.Unlock()
	if w.current.Load().Closed {
		return nil, meta.Checkpoint{}, errs.ErrClosed
	}
	if err := w.rescanLocked(now); err != nil {
		return nil, meta.Checkpoint{}, w.explainRemoval(err)
	}
	last := w.last.Load()
	c := last.Checkpoint
	if last.TruncationPending {
		return nil, c, fmt.Errorf("a truncation is under way: %w", errs.ErrUnavailable)
	}
	// After a power cut, the stored synced position can be behind records that were
	// acknowledged. With no writer running, count all that recovery would keep.
	if running, err := meta.HasWriter(w.opts.Dir); err == nil && !running {
		active := last.Active()
		c.Synced = meta.Position{Segment: active.Base(), Position: active.End()}
	}
	return w.current.Load(), c, nil
}

// RetainDryRun returns what a retention run would drop now.
func (w *Watcher) RetainDryRun(ctx context.Context) (retention.Result, error) {
	if err := w.policyMu.Lock(ctx); err != nil {
		return retention.Result{}, err
	}
	defer w.policyMu.Unlock()
	if _, err := snapshot.Latest(ctx, w); err != nil {
		return retention.Result{}, err
	}
	state, err := w.retentionState(ctx)
	if err != nil {
		return retention.Result{}, err
	}
	state.Now = w.opts.Clock()
	return w.opts.Retention.Decide(state, w.Cursors, state.RollIsDue())
}

func (w *Watcher) retentionState(ctx context.Context) (expiry.State, error) {
	if err := w.mu.Lock(ctx); err != nil {
		return expiry.State{}, err
	}
	defer w.mu.Unlock()
	s, c := w.current.Load(), w.Config()
	usage := budget.Usage{Config: c, Segments: s.Segments}
	return expiry.State{
		Snapshot: s, Config: c, FirstAppend: w.firstAppend, LastWrite: w.current.Status().LastWrite, Shortfall: usage.Shortfall(0),
	}, nil
}

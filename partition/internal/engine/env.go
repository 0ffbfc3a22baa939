package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Options configure Lock and Open.
type Options struct {
	Dir       *segment.Dir
	Settings  *meta.Settings
	Retention expiry.Rules
	// These are as in partition.Options. Clock must not be called under a lock that an append needs.
	SyncInterval time.Duration
	MustExist    bool
	Clock        func() time.Time
	Logger       *logqueue.Queue // safe under any lock
}

// Now reads the clock.
func (o *Options) Now() time.Time {
	if o.Clock != nil {
		return o.Clock()
	}
	return time.Now()
}

// NowMillis is Now in the unit that files store.
func (o *Options) NowMillis() int64 { return o.Now().UnixMilli() }

// env is what all parts of an engine share. Nothing in it needs a lock.
type env struct {
	opts    Options
	dir     *segment.Dir
	lock    *meta.LockedDir
	current *snapshot.Current
	failure atomic.Pointer[error]
}

// Current implements snapshot.Source.
func (e *env) Current() *snapshot.Current { return e.current }

// Config implements snapshot.Source.
func (e *env) Config() *meta.Config { return e.opts.Settings.Current() }

// Now reads the partition's clock.
func (e *env) Now() time.Time { return e.opts.Now() }

// Failed reports whether writes get ErrFailed.
func (e *env) Failed() bool { return e.failure.Load() != nil }

// Warn logs err, unless it is nil. It is for work that loses nothing by failing.
func (e *env) Warn(what string, err error) {
	if err != nil {
		e.opts.Logger.Warn(what, "dir", meta.Root(e.dir).String(), "error", err)
	}
}

// writable returns the reason why the log can take no change, or nil.
func (e *env) writable() error {
	if e.current.Load().Closed {
		return errs.ErrClosed
	}
	if refusal := e.failure.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// fail stops all writing, because what the disk holds is no longer known. It returns the
// error for the call that was under way.
func (e *env) fail(cause error) error {
	// cause is not wrapped: a later write is refused outright, so its outcome is known.
	refusal := fmt.Errorf("%w, after: %s", errs.ErrFailed, cause.Error())
	isFirst := e.failure.CompareAndSwap(nil, &refusal)
	if isFirst {
		e.opts.Logger.Error("the partition takes no writes until it is reopened", "dir", meta.Root(e.dir).String(), "error", cause)
	}
	return fmt.Errorf("%w; reopen the partition to see what it holds: %w", log.ErrUnknownOutcome, cause)
}

// needStore refuses to remove uploaded records, from offset on, while the partition is open
// without its store. The store could not be told, and a restore would bring them back.
func (e *env) needStore(s *snapshot.Snapshot, offset int64) error {
	if !e.opts.Retention.HasStore && offset < s.UploadedEnd() {
		return cold.ErrNoStore
	}
	return nil
}

// commitSlots durably replaces both slots of an existing side file.
func (e *env) commitSlots(file meta.File, payload []byte) error {
	return e.writeSlots(file, func(slots *sidefile.Slots) error { return slots.Commit(payload) })
}

func (e *env) writeSlots(file meta.File, write func(*sidefile.Slots) error) error {
	slots, err := file.Open()
	if err != nil {
		return err
	}
	if err := errors.Join(write(slots), slots.Close()); err != nil {
		return e.fail(err)
	}
	return nil
}

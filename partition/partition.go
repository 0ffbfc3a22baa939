package partition

import (
	"fmt"
	"math"
	"path/filepath"
	"sync/atomic"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

type (
	// Record is one entry of the log: Offset, Time, Key, Value and Headers.
	Record = log.Record
	// Header is a Key and a Value attached to a record.
	Header = log.Header
)

// Earliest and Latest stand for the start and the end of the log wherever a
// parameter is named from. Any other negative offset is out of range.
const (
	Earliest int64 = math.MinInt64
	Latest   int64 = math.MaxInt64
)

// Partition is an open log.
type Partition struct {
	dir  *segment.Dir
	opts Options

	// Readers need only these, and take no lock of the partition's.
	view    atomic.Pointer[view]
	synced  atomic.Int64
	changed signal

	// Each of these has a lock. They are taken in this order.
	cold     coldTier
	upkeep   upkeep
	settings settingsStore
	cursors  cursorStore
	syncer   syncer
	tail     tail

	commits  groupCommit
	budget   budget
	watcher  watcher
	counters counters
	lock     *dirLock
	torn     []TornTail
	failure  atomic.Pointer[error]
}

// StartOffset is the lowest offset that can be read.
func (p *Partition) StartOffset() int64 { return p.latestView().start }

// EndOffset is one past the last record that readers can see.
func (p *Partition) EndOffset() int64 { return p.latestView().end() }

// SyncedOffset is one past the last record that survives power loss.
func (p *Partition) SyncedOffset() int64 {
	p.latestView()
	return p.synced.Load()
}

// writable says why the partition can take no change, or returns nil.
func (p *Partition) writable() error {
	switch {
	case p.view.Load().closed:
		return ErrClosed
	case p.opts.ReadOnly:
		return ErrReadOnly
	}
	if cause := p.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail stops all writing, because what the disk holds is no longer known. It
// returns the error for the call that was under way.
func (p *Partition) fail(cause error) error {
	// Not wrapped: the outcome of a later write is known. It wrote nothing.
	refusal := fmt.Errorf("%w, after: %s", ErrFailed, cause.Error())
	if p.failure.CompareAndSwap(nil, &refusal) {
		p.opts.Logger.Error("the partition takes no writes until it is reopened", "dir", p.dir.Path, "error", cause)
	}
	return fmt.Errorf("%w; reopen the partition to see what it holds: %w", ErrUnknownOutcome, cause)
}

// warn logs the failure of work that loses nothing by failing.
func (p *Partition) warn(what string, err error) {
	if err != nil {
		p.opts.Logger.Warn(what, "dir", p.dir.Path, "error", err)
	}
}

func (p *Partition) path(name string) string { return filepath.Join(p.dir.Path, name) }

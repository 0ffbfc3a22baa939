package compaction

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/logqueue"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/ctxmutex"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/read"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Store is the tiering of a log.
type Store interface {
	// UploadSealed uploads and publishes the sealed segments.
	UploadSealed(ctx context.Context) error
	// Replace uploads seg if the segments that it replaces are in the store, and then calls commit.
	Replace(ctx context.Context, seg *segment.Segment, commit func(*cold.Entry) error) error
	// DeleteUnused publishes, and deletes the objects that were replaced.
	DeleteUnused(ctx context.Context) error
}

// Options configure New.
type Options struct {
	Engine *engine.Engine
	Reads  *read.Log
	Dir    *segment.Dir
	Store  Store // nil if the partition has none
	Logger *logqueue.Queue
	// MaxMemory bounds the keys that a round holds at one time. Zero is DefaultMaxMemory.
	MaxMemory int
}

// DefaultMaxMemory holds about three million keys of 16 bytes.
const DefaultMaxMemory = 128 << 20

// Compactor compacts and erases one open log.
type Compactor struct {
	Options
	mu      ctxmutex.Mutex
	state   atomic.Pointer[meta.CompactionState] // nil until it is needed
	backups atomic.Int32
}

// New returns a Compactor. It touches no file until it is used.
func New(opts Options) *Compactor {
	opts.MaxMemory = cmp.Or(opts.MaxMemory, DefaultMaxMemory)
	return &Compactor{Options: opts, mu: ctxmutex.New(opts.Engine.Current().Closed())}
}

// Result reaches users as partition.Compaction.
type Result struct {
	RemovedRecords, FreedBytes int64
	RewrittenSegments          int
	CleanOffset                int64
}

// Compact seals the active segment, and compacts all that min.compaction.lag.ms allows.
func (c *Compactor) Compact(ctx context.Context) (Result, error) {
	if err := c.mu.Lock(ctx); err != nil {
		return Result{}, err
	}
	defer c.mu.Unlock()
	if config := c.Engine.Config(); !config.Compacts() {
		policy := &settings.Table[settings.CleanupPolicy]
		return Result{}, &settings.Error{
			Name: policy.Name, Value: policy.Format(config.Values[settings.CleanupPolicy]),
			Reason: "compaction removes records for good, so it needs compact or compact,delete",
		}
	}
	if err := c.seal(ctx); err != nil {
		return Result{}, err
	}
	if c.Store != nil {
		if err := c.Store.UploadSealed(ctx); err != nil {
			return Result{}, err
		}
	}
	return c.compactLocked(ctx)
}

// CompactIfDue is the compaction of a retention run. It leaves the work to a later run while
// another compaction, an erasure or a backup is under way.
func (c *Compactor) CompactIfDue(ctx context.Context) (ran bool, err error) {
	if !c.Engine.Config().Compacts() || c.backups.Load() > 0 {
		return false, nil
	}
	locked := c.mu.TryLock()
	if !locked {
		return false, nil
	}
	defer c.mu.Unlock()
	due, err := c.isDue(ctx)
	if !due {
		return false, err
	}
	_, err = c.compactLocked(ctx)
	return true, err
}

// MakeRoom compacts for an append that is over the disk budget, unless hasRoom says that another
// call has done so meanwhile. An append makes no request to a store, so it leaves a tiered log alone.
func (c *Compactor) MakeRoom(hasRoom func() bool) (ran bool, err error) {
	ctx := context.Background()
	if !c.Engine.Config().Compacts() || c.isTiered(c.Engine.Current().Load()) {
		return false, nil
	}
	if err := c.mu.Lock(ctx); err != nil {
		return false, err
	}
	defer c.mu.Unlock()
	if hasRoom() {
		return false, nil
	}
	if err := c.seal(ctx); err != nil {
		return false, err
	}
	_, err = c.compactLocked(ctx)
	return true, err
}

// NoteBackup keeps retention runs from starting a compaction, which would make the backup start
// again, until done is called.
func (c *Compactor) NoteBackup() (done func()) {
	c.backups.Add(1)
	return func() { c.backups.Add(-1) }
}

func (c *Compactor) isTiered(s *snapshot.Snapshot) bool { return c.Store != nil || s.HasManifest }

// seal puts every record in a sealed segment, unless a rewrite would be refused anyway.
func (c *Compactor) seal(ctx context.Context) error {
	if _, err := c.snapshot(ctx); err != nil {
		return err
	}
	return c.Engine.SealAll()
}

// snapshot returns the latest snapshot, or the reason why the log cannot be rewritten.
func (c *Compactor) snapshot(ctx context.Context) (*snapshot.Snapshot, error) {
	s, err := c.Engine.Current().LoadOpen(ctx)
	if err == nil && s.HasManifest && c.Store == nil {
		return nil, cold.ErrNoStore
	}
	return s, err
}

func (c *Compactor) deleteUnusedObjects(ctx context.Context) error {
	if c.Store == nil {
		return nil
	}
	return c.Store.DeleteUnused(ctx)
}

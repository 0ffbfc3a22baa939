package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/chanmutex"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/expiry"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// syncer makes what the tail wrote durable. It is also the only writer of the checkpoint.
type syncer struct {
	*env
	tail           *tail
	checkpointSync delayedCall // for a checkpoint that was written but not synced
	saveFailed     atomic.Bool // these two are for retrySaves
	savedRebuilds  atomic.Uint32
	onSync         atomic.Pointer[func(records, bytes int64)]

	mu         chanmutex.Mutex // held for a whole flush
	checkpoint *meta.CheckpointWriter
	indexedAt  int64 // the size of the active segment when its indexes were last flushed
}

func (s *syncer) init(shared *env, t *tail) {
	s.env, s.tail, s.mu = shared, t, chanmutex.New()
	s.checkpointSync.init(s.syncCheckpoint)
}

func (s *syncer) pause() (resume func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// commitSyncs is the work of the group commit for calls of Sync.
func (s *syncer) commitSyncs(group []*request) {
	err := s.flush(syncCheckpoint)
	if errors.Is(err, errs.ErrFailed) { // the appends since the last sync may or may not be on the disk
		err = fmt.Errorf("%w: %w", log.ErrUnknownOutcome, err)
	}
	for _, r := range group {
		r.err = err
	}
}

// Checkpoint returns the checkpoint that was written last.
func (s *syncer) Checkpoint() meta.Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkpoint.Last()
}

func (s *syncer) durable() (*snapshot.Snapshot, meta.Checkpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.flushTailLocked(syncData)
	return s.current.Load(), s.checkpoint.Last(), err
}

func (s *syncer) flush(d depth) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flushTailLocked(d)
}

// rollIf is tail.rollIf, and then seals the old segment unless the background will.
func (s *syncer) rollIf(due func(expiry.State) bool, now time.Time) error {
	rolled, err := s.tail.rollIf(due, now)
	if rolled && s.opts.SyncInterval == 0 {
		return s.flush(sealRolled)
	}
	return err
}

// commitGroup writes and syncs requests, shows them to readers, and sets their results. rest is
// as from writeAllLocked.
func (s *syncer) commitGroup(group []*request) (rest []*request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	guardsMade := s.tail.guards.made.Load()
	w, rest := s.tail.writeGroup(group)
	err := s.writable()
	if err == nil {
		err = s.flushLocked(w)
	}
	if err == nil {
		s.tail.guards.noteAgain(group[:len(group)-len(rest)], guardsMade)
		return rest
	}
	if !errors.Is(err, errs.ErrClosed) {
		err = s.fail(err) // also if every append was refused, because one may have rolled first
	}
	for _, r := range group[:len(group)-len(rest)] {
		if r.err == nil {
			r.err = err
		}
	}
	return rest
}

// syncDir takes the lock because, of two concurrent syncs, only one is told of a failure.
func (s *syncer) syncDir() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.lock.Sync(); err != nil {
		return s.fail(err)
	}
	return nil
}

func (s *syncer) syncCheckpoint() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writable() != nil {
		return
	}
	if err := s.checkpoint.Sync(); err != nil {
		_ = s.fail(err) // kept for the next call
	}
}

// commitStart durably raises the start of the log. It returns the base offset of the first
// segment that is not sealed.
func (s *syncer) commitStart(start int64) (sealedBelow int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := sealRolled
	if start > s.checkpoint.Last().Synced.Offset {
		d = syncData // the start must not be above the synced position
	}
	if err := s.flushTailLocked(d); err != nil {
		return 0, err
	}
	c := s.checkpoint.Last()
	if start > c.Start {
		c.Start = start
		if err := s.checkpoint.Commit(c); err != nil {
			return 0, s.fail(err)
		}
	}
	return c.Synced.Segment, nil
}

// commitCold durably changes the state of tiering, and then publishes what change makes of
// the snapshot. If the state is the same as before, it does neither. change may be nil.
func (s *syncer) commitCold(state meta.ColdState, change func(*snapshot.Snapshot, *budget.Usage)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.checkpoint.Last()
	if err := s.writable(); err != nil || c.Cold == state {
		return err
	}
	c.Cold = state
	if err := s.checkpoint.Commit(c); err != nil {
		return s.fail(err)
	}
	s.tail.publish(func(next *snapshot.Snapshot, u *budget.Usage) {
		next.HasManifest, next.Published = true, state.Published
		if change != nil {
			change(next, u)
		}
	})
	return nil
}

// commit durably stores what change makes of the checkpoint.
func (s *syncer) commit(change func(*meta.Checkpoint)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.checkpoint.Last()
	change(&c)
	if err := s.checkpoint.Commit(c); err != nil {
		return s.fail(err)
	}
	return nil
}

// openCheckpointLocked opens the checkpoint that a scan read. Recovery is about to act on
// it, so it must be on the disk and not only in the page cache.
func (s *syncer) openCheckpointLocked(r *scan.Result) (err error) {
	if s.checkpoint, err = meta.OpenCheckpoint(s.dir, r.Stored); err != nil {
		return err
	}
	if r.TruncationPending {
		return nil // the truncation record replaces the checkpoint
	}
	// Once recovery has sealed a segment, no later scan finds its transactions again.
	foundTransactions := r.Checkpoint.NoTransactionsFrom > r.Stored.NoTransactionsFrom
	if r.Settled && !foundTransactions {
		return nil
	}
	c := r.Stored
	c.NoTransactionsFrom = r.Checkpoint.NoTransactionsFrom
	return s.checkpoint.Commit(c)
}

func (s *syncer) commitTruncationLocked(c meta.Checkpoint) error { return s.checkpoint.Commit(c) }

// noteSettingsLocked records that the settings file exists.
func (s *syncer) noteSettingsLocked() error {
	c := s.checkpoint.Last()
	c.HasSettings = true
	return s.checkpoint.Write(c)
}

func (s *syncer) mirrorCheckpointLocked() error { return s.checkpoint.Mirror() }

func (s *syncer) closeLocked() error {
	s.checkpointSync.stop()
	if s.checkpoint == nil {
		return nil
	}
	return s.checkpoint.Close()
}

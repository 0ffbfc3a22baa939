package engine

import (
	"time"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

const (
	// checkpointDelay leaves time for a written checkpoint to be synced within a second.
	checkpointDelay = 800 * time.Millisecond
	// indexFlushInterval bounds how many synced bytes recovery has to index again.
	indexFlushInterval = 8 << 20
)

// depth is how much a flush makes durable. Each depth includes the ones before it.
type depth int

const (
	sealRolled     depth = iota // the segments before the active one
	syncData                    // the active segment; the checkpoint follows within checkpointDelay
	syncCheckpoint              // the checkpoint
	syncIndexes                 // the active segment's indexes
)

// work is what a flush must do, as the tail stood at one moment.
type work struct {
	depth                  depth
	rolled                 []*segment.Segment
	active                 *segment.Segment
	end                    log.Position
	last                   segment.Info // of active
	appended               snapshot.Appended
	firstAppend, lastWrite int64
}

// flushTailLocked flushes what the tail has now. Appends wait only while it takes the work.
func (s *syncer) flushTailLocked(d depth) error {
	if err := s.writable(); err != nil {
		return err
	}
	if err := s.flushLocked(s.tail.takeWork(d)); err != nil {
		return s.fail(err)
	}
	return s.tail.checkPresence()
}

// flushLocked does the work. After an error, the caller must stop all writing.
func (s *syncer) flushLocked(w work) error {
	if w.depth == sealRolled && len(w.rolled) == 0 {
		return nil
	}
	if err := s.sealLocked(w.rolled); err != nil {
		return err
	}
	c := s.checkpoint.Last()
	end := meta.Position{Segment: w.active.Base(), Position: w.end}
	if c.Synced.Segment != end.Segment {
		c.IndexDigests, s.indexedAt = segment.Vouch{}, 0
	}
	hasNewData := w.depth >= syncData && c.Synced != end
	needsSync := hasNewData || w.depth == syncIndexes
	var took time.Duration
	if needsSync {
		began := time.Now()
		if err := w.active.Sync(); err != nil {
			return err
		}
		took = time.Since(began)
	}
	if w.depth == syncIndexes || end.Byte-s.indexedAt >= indexFlushInterval {
		s.indexedAt = end.Byte
		digests, err := w.active.FlushIndexes(end.Offset)
		if err == nil {
			c.IndexDigests = digests
		}
		s.Warn("the active segment's indexes stay in memory", err)
	}

	c.Synced = end
	c.FirstAppend, c.LastWrite, c.ClockBehind = w.firstAppend, w.lastWrite, w.last.ClockBehind
	c.SyncsEveryAppend = s.opts.SyncInterval == 0
	if err := s.checkpoint.Write(c); err != nil {
		return err
	}
	if w.depth >= syncCheckpoint || len(w.rolled) > 0 {
		if err := s.checkpoint.Sync(); err != nil {
			return err
		}
	} else {
		s.checkpointSync.schedule(checkpointDelay)
	}

	s.current.Advance(func(p *snapshot.Progress) {
		p.Synced = end.Offset
		if s.opts.SyncInterval == 0 { // otherwise the tail has moved the end already
			p.Last, p.Appended, p.LastWrite = w.last, w.appended, w.lastWrite
		}
		if needsSync {
			p.CountSync(took, w.appended)
		}
	})
	s.reportSync(w)
	return nil
}

// sealLocked finishes rolled segments. A seal proves that its .log is whole and that the
// next .log exists, so it is written only when both are durable.
func (s *syncer) sealLocked(rolled []*segment.Segment) error {
	if len(rolled) == 0 {
		return nil
	}
	defer s.tail.unsealed.Add(-int32(len(rolled)))
	for _, seg := range rolled {
		if err := seg.Finish(); err != nil {
			return err
		}
	}
	if err := s.lock.Sync(); err != nil {
		return err
	}
	s.saveIndexes(rolled)
	return s.lock.Sync()
}

// saveIndexes writes the indexes and seals of finished segments, where they are not on the
// disk yet. It needs no lock.
func (s *syncer) saveIndexes(finished []*segment.Segment) {
	for _, seg := range finished {
		if err := seg.Save(); err != nil {
			s.saveFailed.Store(true)
			s.Warn("a segment's indexes and seal will be written later", err)
		}
	}
}

// retrySaves is saveIndexes for every sealed segment, if a save has failed or an index has
// been rebuilt since the last call. The caller holds a Tx, so that none of them is closed.
func (s *syncer) retrySaves() {
	rebuilds := s.dir.IndexRebuilds()
	failed, rebuildsBefore := s.saveFailed.Swap(false), s.savedRebuilds.Swap(rebuilds)
	if failed || rebuilds != rebuildsBefore {
		unsealed, now := s.Checkpoint().Synced.Segment, s.current.Load()
		s.saveIndexes(now.Segments[:now.Find(unsealed)])
	}
}

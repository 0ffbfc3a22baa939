package partition

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// Sync returns when every record appended before the call survives power loss.
func (p *Partition) Sync() error {
	err := p.flush(syncAll)
	if errors.Is(err, ErrFailed) {
		err = fmt.Errorf("%w: %w", ErrUnknownOutcome, err) // of the appends since the last sync
	}
	return p.opError("sync", err)
}

const (
	// maxUnsealed is how far a writer may run ahead of background sealing, in segments.
	maxUnsealed = 16
	// markDelay leaves a mark time to be synced within a second.
	markDelay = 800 * time.Millisecond
	// vouchInterval bounds how much synced log an open has to index again.
	vouchInterval = 8 << 20
)

// syncer makes what the tail wrote durable, and records that in the checkpoint.
type syncer struct {
	unsealed   atomic.Int32 // rolled segments
	background sync.WaitGroup

	mu        sync.Mutex // held for a whole flush
	dir       vfs.Dir
	file      checkpointFile
	vouchedAt int64       // the size of the active segment when its indexes were last flushed
	timer     *time.Timer // for the sync of a mark that was only written
	timerSet  bool
}

// depth is how much a flush makes durable. Each includes the one before.
type depth int

const (
	sealRolled  depth = iota // the segments before the active one
	syncData                 // the active segment; its mark follows within markDelay
	syncAll                  // the mark
	syncIndexes              // the active segment's indexes
)

// work is what a flush must do, as the tail stood at one moment.
type work struct {
	depth                  depth
	rolled                 []*segment.Segment
	active                 *segment.Segment
	end                    log.Position
	firstAppend, lastWrite int64
}

// takeWorkLocked needs tail.mu, and syncer.mu from now until the work is done.
func (p *Partition) takeWorkLocked(d depth) work {
	t := &p.tail
	w := work{depth: d, rolled: t.rolled, active: t.active, end: t.active.End(), firstAppend: t.firstAppend, lastWrite: t.lastWrite}
	t.rolled = nil
	if d == sealRolled {
		w.end = log.Position{Offset: t.active.Base()}
	}
	return w
}

func (p *Partition) flush(d depth) error {
	p.syncer.mu.Lock()
	defer p.syncer.mu.Unlock()
	return p.flushTailLocked(d)
}

// flushTailLocked needs syncer.mu, and takes tail.mu only for a moment.
func (p *Partition) flushTailLocked(d depth) error {
	if err := p.writable(); err != nil {
		return err
	}
	p.tail.mu.Lock()
	w := p.takeWorkLocked(d)
	p.tail.mu.Unlock()
	if err := p.flushLocked(w); err != nil {
		return p.fail(err)
	}
	return nil
}

// flushLocked needs syncer.mu. After an error, the partition must fail.
func (p *Partition) flushLocked(w work) error {
	s := &p.syncer
	if w.depth == sealRolled && len(w.rolled) == 0 {
		return nil
	}
	if err := p.seal(w.rolled); err != nil {
		return err
	}
	c := s.file.checkpoint
	if c.Mark.Segment != w.active.Base() {
		c.Vouch, s.vouchedAt = segment.Vouch{}, 0
	}
	if w.depth >= syncData && (w.depth == syncIndexes || c.Mark != mark{w.active.Base(), w.end}) {
		began := time.Now()
		if err := w.active.Sync(); err != nil {
			return err
		}
		p.counters.synced(time.Since(began))
	}
	if w.depth == syncIndexes || w.end.Byte-s.vouchedAt >= vouchInterval {
		s.vouchedAt = w.end.Byte
		if vouch, err := w.active.FlushIndexes(w.end.Offset); err == nil {
			c.Vouch = vouch
		} else {
			p.warn("the active segment's indexes stay in memory", err)
		}
	}

	c.Mark = mark{w.active.Base(), w.end}
	c.FirstAppend, c.LastWrite, c.ClockBehind = w.firstAppend, w.lastWrite, w.active.Info().ClockBehind
	c.SyncsEveryAppend = p.opts.SyncInterval == 0
	if err := s.file.write(c); err != nil {
		return err
	}
	p.synced.Store(w.end.Offset)
	if w.depth >= syncAll || len(w.rolled) > 0 {
		return s.file.sync()
	}
	if !s.timerSet {
		s.timerSet = true
		s.timer.Reset(markDelay)
	}
	return nil
}

// seal finishes rolled segments. A seal proves that the .log is whole and that
// its successor exists, so it is written only when both are durable.
func (p *Partition) seal(rolled []*segment.Segment) error {
	if len(rolled) == 0 {
		return nil
	}
	defer p.syncer.unsealed.Add(-int32(len(rolled)))
	for _, s := range rolled {
		if err := s.Finish(); err != nil {
			return err
		}
	}
	if err := p.syncer.dir.Sync(); err != nil {
		return err
	}
	p.save(rolled)
	return p.syncer.dir.Sync()
}

// save writes the indexes and seals that are not on the disk yet.
func (p *Partition) save(finished []*segment.Segment) {
	for _, s := range finished {
		p.warn("a segment's indexes and seal will be written later", s.Save())
	}
}

// startTimers makes the two timers, stopped. An idle partition has no goroutine.
func (p *Partition) startTimers() {
	stopped := func(f func()) *time.Timer {
		timer := time.AfterFunc(time.Hour, f)
		timer.Stop()
		return timer
	}
	p.tail.timer = stopped(func() {
		p.tail.mu.Lock()
		p.tail.timerSet = false
		p.tail.mu.Unlock()
		_ = p.flush(syncData) // a failure is kept for the next call
	})
	p.syncer.timer = stopped(func() {
		p.syncer.mu.Lock()
		defer p.syncer.mu.Unlock()
		if p.syncer.timerSet = false; p.writable() != nil {
			return
		}
		if err := p.syncer.file.sync(); err != nil {
			_ = p.fail(err) // kept for the next call
		}
	})
}

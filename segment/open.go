package segment

import (
	"errors"
	"sync/atomic"

	"github.com/seglog/seglog/log"
)

// acquire returns the open files, which stay open until release.
func (s *Segment) acquire() (*files, error) { return s.acquireFor(false) }

// acquireFor is acquire for a read that may be a point lookup.
func (s *Segment) acquireFor(lookup bool) (*files, error) {
	for {
		s.mu.RLock()
		if s.files != nil && !s.closed() {
			if !s.used.Load() {
				s.used.Store(true)
			}
			return s.files, nil
		}
		s.release()
		before := s.seal.Load()
		if err := s.load(lookup); err != nil {
			return nil, err
		}
		// If Load had to rebuild the indexes of a sealed segment, store them and a new seal.
		// A read never writes a segment's first seal: only the partition knows when the next
		// segment's name is durable, which a seal implies.
		if before != nil && before.saved {
			_, _ = s.save() // on failure, the rebuilt indexes stay in memory
		}
	}
}

// Load opens the files of a finished segment, as the first read would. If the stored
// indexes are missing or do not match the seal, it rebuilds them in memory.
func (s *Segment) Load() error { return s.load(false) }

func (s *Segment) load(lookup bool) error {
	if s.closed() {
		return ErrClosed
	}
	s.mu.RLock()
	isOpen := s.files != nil
	s.release()
	if isOpen { // the write lock would wait for every read
		return nil
	}
	s.mu.Lock()
	defer s.unlock()
	if s.closed() {
		return ErrClosed
	}
	if s.files != nil {
		return nil
	}
	err := cache.withDescriptors(func() (err error) {
		s.files, err = s.open()
		return err
	})
	if err == nil {
		cache.add(s, lookup)
	}
	return err
}

// evict closes the files until the next read.
func (s *Segment) evict() error {
	s.mu.Lock()
	defer s.unlock()
	cache.remove(s)
	return s.evictLocked()
}

// evictIfIdle is evict, but leaves a segment that is being read to the cache.
func (s *Segment) evictIfIdle() error {
	locked := s.mu.TryLock()
	if !locked {
		return nil
	}
	defer s.unlock()
	cache.remove(s)
	return s.evictLocked()
}

// evictLocked closes the files while s.mu is held. Otherwise a concurrent Close could
// return, and its caller remove the files, while they are still open.
func (s *Segment) evictLocked() error {
	f := s.files
	s.files = nil
	return f.close()
}

// open returns the files of a finished segment, with the indexes rebuilt in
// memory if the stored ones cannot be trusted.
func (s *Segment) open() (*files, error) {
	file, err := log.Open(s.file(Log).Ref())
	if missing, ok := errors.AsType[*log.CorruptError](err); ok {
		missing.Offset = s.base
	}
	if err != nil {
		return nil, err
	}
	f, sealed := s.newFiles(file), s.seal.Load()
	s.stale = nil
	if sealed.saved {
		f, err = s.loadIndexes(file, sealed.digests, !s.dir.ReadOnly)
	}
	if err == nil && (!sealed.saved || s.stale != nil) {
		err = s.reindex(f)
	}
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	if !s.dir.ReadOnly {
		if size, err := file.Size(); err == nil {
			file.Map(min(size, s.size.Load())) // past the end of a short file, a mapping shows zeros
		}
	}
	return f, nil
}

// reindex fills the empty indexes of f by reading the whole .log.
func (s *Segment) reindex(f *files) error {
	known := Known{Synced: s.End()}
	if s.gaps.Load() {
		known.DenseFrom = known.Synced.Offset
	}
	x, damage, err := s.scan(f, known)
	if err != nil {
		return err
	}
	x.addTimeEntry()
	s.setDamage(damage)
	s.seal.Store(unsaved(f))
	atomic.AddUint32(&s.dir.indexRebuilds, 1)
	return nil
}

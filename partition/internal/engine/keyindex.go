package engine

import "github.com/seglog/seglog/partition/internal/budget"

// This file has what the key index needs of the engine besides guards.

// HadKeyIndex reports whether Open found any file of the key index.
func (e *Engine) HadKeyIndex() bool { return e.hadKeyIndex }

// OnSync makes each sync of the log call f, with the records and bytes that were appended since
// Open and are now synced. f runs under the engine's locks, and must not wait. It may be nil.
func (s *syncer) OnSync(f func(records, bytes int64)) { s.onSync.Store(&f) }

func (s *syncer) reportSync(w work) {
	if f := s.onSync.Load(); f != nil && *f != nil && w.depth >= syncData {
		(*f)(w.appended.Records, w.appended.Bytes)
	}
}

// SyncDir makes the names in the directory durable.
func (s *syncer) SyncDir() error {
	if err := s.writable(); err != nil {
		return err
	}
	return s.syncDir()
}

// CountKeyIndex tells the disk budget how much space the key index takes.
func (e *Engine) CountKeyIndex(space int64) {
	e.tail.account(func(u *budget.Usage) { u.KeyIndex = space })
}

// KeyIndexLimit is the most space that the disk budget lets the key index take.
func (e *Engine) KeyIndexLimit() int64 { return budget.Usage{Config: e.Config()}.KeyIndexLimit() }

// GrowKeyIndex counts more space for the key index, and reports whether the budget allowed that.
func (e *Engine) GrowKeyIndex(space int64) bool {
	t := &e.tail
	t.mu.Lock()
	defer t.mu.Unlock()
	allowed := t.usageLocked(t.Config()).AllowsKeyIndex(space)
	if allowed {
		t.accountLocked(func(u *budget.Usage) { u.KeyIndex += space })
	}
	return allowed
}

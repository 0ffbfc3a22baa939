package compaction

import (
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Status is what Stats shows of compaction.
type Status struct {
	// DirtyBytes is the size of the sealed segments that have not been compacted.
	DirtyBytes int64
	Failure    string
}

// Status returns the status of s, a snapshot of the Compactor's log.
func (c *Compactor) Status(s *snapshot.Snapshot) Status { return statusOf(c.stateOf(s), s) }

// ReadStatus is Status for a log that another process writes.
func ReadStatus(dir *segment.Dir, s *snapshot.Snapshot) Status {
	return statusOf(validFor(readState(dir), s), s)
}

func statusOf(state meta.CompactionState, s *snapshot.Snapshot) Status {
	sealed := s.Summary()
	return Status{DirtyBytes: sealed.BytesFrom(sealed.Below(state.Clean)), Failure: state.Failure}
}

// readState returns a state that is valid for no log if the file cannot be read.
func readState(dir *segment.Dir) meta.CompactionState {
	state, err := meta.ReadCompactionState(dir)
	if err != nil {
		return meta.CompactionState{}
	}
	return state
}

// validFor returns what is known about s. After a truncation that is nothing.
func validFor(state meta.CompactionState, s *snapshot.Snapshot) meta.CompactionState {
	if state.ID != s.ID || state.Epoch != s.Epoch.Number || state.Clean > s.Active().Base() {
		state = meta.CompactionState{}
		state.ID, state.Epoch, state.Damaged, state.Tombstones = s.ID, s.Epoch.Number, meta.Never, meta.NoTombstones
	}
	state.Clean = max(state.Clean, s.Start)
	return state
}

func (c *Compactor) stateOf(s *snapshot.Snapshot) meta.CompactionState {
	if c.state.Load() == nil {
		c.state.CompareAndSwap(nil, new(readState(c.Dir)))
	}
	return validFor(*c.state.Load(), s)
}

func (c *Compactor) saveLocked(state meta.CompactionState) {
	old := c.state.Swap(&state)
	if old != nil && *old == state {
		return
	}
	_ = c.Engine.Edit(func(*engine.Tx) error { // a closed log may have another writer by now
		c.Engine.Warn("after a restart, compaction will read some segments again", state.Write(c.Dir))
		return nil
	})
}

package compaction

import (
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

// cleaner decides which records one round keeps.
type cleaner struct {
	*pass
	keys       *keyMap
	end        int64           // the records from here on stay as they are
	tombstones meta.Tombstones // those that stay

	// These are for the segments that are being rewritten.
	dropTombstonesBelow int64
	droppedTombstoneEnd int64 // one past the last tombstone that was dropped
}

// expectedSize guesses how large a segment will be, as if each of its offsets took the same room.
func (c *cleaner) expectedSize(info segment.Info) int64 {
	dropped := c.keys.superseded.count(info.Base, min(info.Next, c.end))
	return info.Size - info.Size*dropped/(info.Next-info.Base)
}

func (c *cleaner) begin() error {
	passed, err := c.passedByCursors()
	c.dropTombstonesBelow, c.droppedTombstoneEnd = min(passed, c.state.Clean, c.state.Damaged, c.firstDamaged), 0
	return err
}

// check starts the rewrite again if a cursor has moved back before a tombstone that it drops.
func (c *cleaner) check() error {
	passed, err := c.passedByCursors()
	if err == nil && passed < c.droppedTombstoneEnd {
		return engine.ErrLogChanged
	}
	return err
}

func (c *cleaner) clean(b log.Batch, hidden bool) (cleaned, error) {
	if hidden {
		return cleaned{changed: true}, nil
	}
	horizon, hasHorizon := b.DeleteHorizon()
	if !hasHorizon {
		horizon = c.now + min(c.config.Values[settings.DeleteRetentionMs], meta.Never-max(c.now, 0))
	}
	keptTombstone := false
	result, err := c.keepOnly(b, func(r *log.Record) bool {
		switch {
		case r.Key == nil || r.Offset >= c.end:
			return true
		case c.keys.supersedes(r.Key, r.Offset):
			// The newer record may yet be truncated, and a segment that was left may have an older value.
			return r.Value == nil && (c.overBudget != nil || r.Offset >= min(c.state.Damaged, c.firstDamaged))
		case r.Value != nil:
			return true
		}
		keep := c.keepsTombstone(r.Offset, horizon)
		keptTombstone = keptTombstone || keep
		return keep
	})
	// The time of a tombstone runs only once the older records of its key are gone. One horizon
	// serves the whole batch.
	olderAreGone := c.overBudget == nil && b.NextOffset() <= c.end
	if err == nil && keptTombstone && !hasHorizon && olderAreGone {
		result.changed = true
		result.batch, err = result.batch.WithDeleteHorizon(horizon)
	}
	return result, err
}

func (c *cleaner) keepsTombstone(offset, horizon int64) bool {
	t, expired := &c.tombstones, horizon <= c.now
	switch {
	case expired && offset < c.dropTombstonesBelow:
		c.droppedTombstoneEnd = offset + 1
		return false
	case expired:
		t.Held = min(t.Held, offset)
	default:
		t.Horizon = min(t.Horizon, horizon)
	}
	t.First = min(t.First, offset)
	return true
}

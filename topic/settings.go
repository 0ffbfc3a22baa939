package topic

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
)

// This file has what compaction and the key index demand of a topic.

func compacts(p *partition.Partition) bool {
	return p.Settings()[settings.CleanupPolicy].Value != "delete"
}

func isIndexed(p *partition.Partition) bool { return p.Settings()[settings.KeyIndex].Value == "true" }

// checkKeysMayMove fails if the topic relies on each key having one partition. md may have
// overrides that the partitions have yet to apply.
func (s *state) checkKeysMayMove(md *metadata, move *KeysMoveError) error {
	policy, isOverridden := md.Overrides[settings.Table[settings.CleanupPolicy].Name]
	switch {
	case isOverridden && policy != "delete" || slices.ContainsFunc(s.partitions, compacts):
		return fmt.Errorf("%w; a compacted topic never allows that, as a key's old value would outlive its tombstone", move)
	case md.Overrides[settings.Table[settings.KeyIndex].Name] == "true" || slices.ContainsFunc(s.partitions, isIndexed):
		return fmt.Errorf("%w; a topic with key.index never allows that, as look-ups and conditions would miss the old records", move)
	}
	return nil
}

// noteSettingsLocked follows a change to the settings of a writer's partitions.
func (t *Topic) noteSettingsLocked() {
	s := t.state.Load()
	was, is := s.compacted, slices.ContainsFunc(s.partitions, compacts)
	t.update(func(s *state) { s.compacted = is })
	if is && !was && s.metadata.KeysMoved {
		t.dir.warn("compaction will not remove the old records of a key that has moved, even after its tombstone", t.name, errKeysMoved)
	}
}

// checkKeyless refuses a whole call for a record with no key, before any other partition has
// taken its share. n is the partition that the record would go to.
func (s *state) checkKeyless(n, record int) error {
	if !s.compacted || !compacts(s.partitions[n]) {
		return nil
	}
	return fmt.Errorf("record %d has no key, which every record needs while cleanup.policy has compact: %w", record, fs.ErrInvalid)
}

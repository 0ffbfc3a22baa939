package segment

import (
	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// Search returns the offset from which to scan for the first record with a timestamp of ms
// or later. No record of the segment before that offset has such a timestamp.
func (s *Segment) Search(ms int64) (int64, error) {
	entry, err := s.timeEntryBelow(ms)
	retry := s.evictAfterFault(err)
	if retry {
		entry, err = s.timeEntryBelow(ms)
	}
	if err != nil || entry.LastOffset < s.base || entry.LastOffset >= s.next.Load() {
		return s.base, s.faultAsCorruption(err)
	}
	// Check the entry against its batch, and ignore it if they disagree. If the batch is
	// damaged, trust the entry.
	batches, _, err := s.Get(nil, entry.LastOffset)
	b := log.Batch(batches)
	disagrees := len(b) > 0 && (b.NextOffset() != entry.LastOffset+1 || b.MaxTime() != entry.Time)
	if disagrees {
		return s.base, nil
	}
	return entry.LastOffset + 1, ignoreDamage(err)
}

func (s *Segment) timeEntryBelow(ms int64) (index.Peak, error) {
	f, err := s.acquire()
	if err != nil {
		return index.NoPeak, err
	}
	defer s.release()
	return f.times.Below(ms)
}

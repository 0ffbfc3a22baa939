package segment

import (
	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// Search returns an offset of the segment before which no record has a time of
// ms or later: the one after the last peak below ms.
func (s *Segment) Search(ms int64) (int64, error) {
	peak, err := s.peakBelow(ms)
	if s.mendIndexes(err) {
		peak, err = s.peakBelow(ms)
	}
	if err != nil || peak.LastOffset < s.base || peak.LastOffset >= s.next.Load() {
		return s.base, s.blameIndexes(err)
	}
	// Where the batch is damaged, the index is all that there is to go by.
	batches, _, err := s.Get(nil, peak.LastOffset)
	if b := log.Batch(batches); len(b) > 0 && (b.NextOffset() != peak.LastOffset+1 || b.MaxTime() != peak.Time) {
		return s.base, nil
	}
	return peak.LastOffset + 1, ignoreDamage(err)
}

func (s *Segment) peakBelow(ms int64) (index.Peak, error) {
	f, err := s.acquire()
	if err != nil {
		return index.NoPeak, err
	}
	defer s.release()
	return f.times.Below(ms)
}

package snapshot

import (
	"slices"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/segment"
)

// When the clock steps back, either the reading before the step was too late, or those after it
// are too early. Nothing tells which at the time, so the log keeps both: the checkpoint has the
// latest reading at any write, and a segment that is written while the clock is behind that has
// its own last reading, and ClockBehind. Each retention run then believes whichever of the two is
// nearer to the present reading.

// ClockTolerance is how many milliseconds a reading may be behind another without counting as
// a step. Appends read the clock before they take a lock, so they arrive slightly out of order.
const ClockTolerance = 1000

// CorrectTimes sets the times of a log's segments to those by which they age. lastWrite is the
// latest reading of the clock at any write. Afterwards WrittenAt never decreases.
func CorrectTimes(infos []segment.Info, lastWrite, now int64) {
	believed := func(later, earlier int64) bool { return later-now <= max(now-earlier, 0) }
	onTime, next := lastWrite, now // the first write after a segment with the clock not behind, and the first of all
	for i := range slices.Backward(infos) {
		info := &infos[i]
		switch {
		case info.Size == 0 && !info.ClockBehind:
			continue
		case !info.ClockBehind:
			onTime = min(info.WrittenAt, lastWrite)
		case believed(onTime, info.WrittenAt): // the records are newer than their times say
			info.WrittenAt = max(info.WrittenAt, onTime)
			info.MaxTime = max(info.MaxTime, info.WrittenAt)
		}
		if !believed(info.WrittenAt, next) {
			info.WrittenAt = min(info.WrittenAt, next)
		}
		next = info.WrittenAt
	}
	for i := 1; i < len(infos); i++ {
		infos[i].WrittenAt = max(infos[i].WrittenAt, infos[i-1].WrittenAt)
	}
}

// ClockSteppedBack reports whether any segment was written with the clock behind.
func (s *Snapshot) ClockSteppedBack() bool {
	m := s.Summary()
	return s.Active().Info().ClockBehind || m.Len() > 0 && m.totals[m.Len()-1].behindBelow > s.FirstBase()
}

// ForPolicy returns the segments before the active one, and the active one, as a retention policy
// sees them. The times are as for CorrectTimes. The caller must not change the slice.
func (s *Snapshot) ForPolicy(lastWrite, now int64) (sealed []retention.Segment, active retention.Segment) {
	if !s.ClockSteppedBack() {
		return s.Summary().described, Describe(s.Active().Info())
	}
	infos := slices.Collect(s.Infos)
	CorrectTimes(infos, lastWrite, now)
	all := make([]retention.Segment, len(infos))
	for i, info := range infos {
		all[i] = Describe(info)
	}
	return all[:len(all)-1], all[len(all)-1]
}

// AppendTime returns the stamp that LogAppendTime gives a record at the reading now. It is behind
// no record that the log still has, but a record that is gone holds nothing back.
func (s *Snapshot) AppendTime(lastWrite, now int64) int64 {
	if now >= lastWrite-ClockTolerance {
		return max(now, lastWrite)
	}
	return max(now, min(lastWrite, s.maxTime()))
}

// maxTime is the largest time in the segments that have a record at or after the start.
func (s *Snapshot) maxTime() int64 {
	if m := s.Summary(); m.Len() > 0 && m.described[0].NextOffset > s.Start {
		return max(m.totals[m.Len()-1].maxTime, s.Active().Info().MaxTime)
	}
	latest := log.NoTime
	for info := range s.Infos {
		if info.Next > s.Start {
			latest = max(latest, info.MaxTime)
		}
	}
	return latest
}

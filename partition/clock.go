package partition

import "time"

func (p *Partition) clock() time.Time {
	if p.opts.Clock != nil {
		return p.opts.Clock()
	}
	return time.Now()
}

func (p *Partition) now() int64 { return p.clock().UnixMilli() }

// stopwatch gives the same answers as Partition.now at half the cost. time.Now
// reads two clocks; while the millisecond lasts, one is enough to know that it does.
type stopwatch struct {
	read  time.Time
	lasts time.Duration
	ms    int64
}

func (s *stopwatch) now(p *Partition) int64 {
	if p.opts.Clock != nil {
		return p.now()
	}
	if s.lasts <= 0 || time.Since(s.read) >= s.lasts {
		const margin = time.Microsecond // between the two readings of time.Now
		s.read = time.Now()
		s.ms = s.read.UnixMilli()
		s.lasts = time.Millisecond - time.Duration(s.read.Nanosecond())%time.Millisecond - margin
	}
	return s.ms
}

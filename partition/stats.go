package partition

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/retention"
)

// Segment describes one segment: BaseOffset, NextOffset, Bytes, MaxTime and WrittenAt.
type Segment struct {
	retention.Segment
	// Active is true of the last segment, which takes the appends.
	Active bool
	Tier   Tier
}

// Tier is where a segment is kept.
type Tier string

// The tiers, in the order that a segment goes through them.
const (
	TierLocal Tier = "local"
	TierBoth  Tier = "both"
	TierCold  Tier = "cold"
)

// Segments lists the segments of both tiers, oldest first.
func (p *Partition) Segments() []Segment {
	v := p.latestView()
	list := make([]Segment, 0, len(v.coldOnly())+len(v.segments))
	for info := range v.infos {
		if info.Size == 0 {
			info.WrittenAt = log.NoTime
		}
		s := Segment{Segment: describe(info), Active: info.Base == v.active().Base(), Tier: TierLocal}
		if info.Base < v.segments[0].Base() {
			s.Tier = TierCold
		} else if len(v.uploaded) > 0 && info.Base < v.uploadedEnd() {
			s.Tier = TierBoth
		}
		list = append(list, s)
	}
	return list
}

// Stats is the partition in numbers. The counters start at zero with each Open.
type Stats struct {
	StartOffset, EndOffset, SyncedOffset int64
	// Segments counts the active one too, and Bytes is all their .log data.
	Segments int
	Bytes    int64
	// Of those, Local are on the disk and Cold in the store; a segment can be both.
	// Backlog are the sealed ones of a tiered partition that wait to be uploaded.
	LocalSegments, ColdSegments, BacklogSegments int
	LocalBytes, ColdBytes, BacklogBytes          int64

	// Appends counts batches.
	Appends, AppendedRecords, AppendedBytes int64
	// Syncs counts those of the active segment.
	Syncs int64
	// SyncMicros has the time of each sync, in microseconds, and GroupSizes the
	// number of appends that came since the sync before, if any did.
	SyncMicros, GroupSizes Histogram
	Rolls                  int64
	// DroppedSegments and DroppedBytes count what Retain and DeleteBefore removed.
	DroppedSegments, DroppedBytes int64

	// Failed means that writes get ErrFailed.
	Failed bool
}

// Histogram counts values by powers of two.
type Histogram struct {
	// Counts[i] is how many were at most 1<<i, and above the bound before. The last has no bound.
	Counts []int64
	Sum    int64
}

// Stats returns the partition's numbers. It waits for no write.
func (p *Partition) Stats() Stats {
	v, c := p.latestView(), &p.counters
	stats := Stats{
		StartOffset: v.start, SyncedOffset: p.synced.Load(), EndOffset: v.end(),
		Appends: c.appends.Load(), AppendedRecords: c.records.Load(), AppendedBytes: c.bytes.Load(),
		Syncs: c.syncs.Load(), Rolls: c.rolls.Load(),
		SyncMicros: c.syncMicros.load(), GroupSizes: c.groupSizes.load(),
		DroppedSegments: c.droppedSegments.Load(), DroppedBytes: c.droppedBytes.Load(),
		Failed: p.failure.Load() != nil,
	}
	for info := range v.infos {
		stats.Segments, stats.Bytes = stats.Segments+1, stats.Bytes+info.Size
		if info.Base >= v.segments[0].Base() {
			stats.LocalSegments, stats.LocalBytes = stats.LocalSegments+1, stats.LocalBytes+info.Size
		}
		if len(v.uploaded) > 0 && info.Base < v.uploadedEnd() {
			stats.ColdSegments, stats.ColdBytes = stats.ColdSegments+1, stats.ColdBytes+info.Size
		} else if p.tiered(v) && info.Base < v.active().Base() {
			stats.BacklogSegments, stats.BacklogBytes = stats.BacklogSegments+1, stats.BacklogBytes+info.Size
		}
	}
	return stats
}

type counters struct {
	appends, records, bytes       atomic.Int64
	syncs, rolls                  atomic.Int64
	droppedSegments, droppedBytes atomic.Int64
	syncMicros, groupSizes        histogram
}

type histogram struct {
	counts [26]atomic.Int64
	sum    atomic.Int64
}

func (h *histogram) add(value int64) {
	h.counts[min(bits.Len64(uint64(max(value, 1)-1)), len(h.counts)-1)].Add(1)
	h.sum.Add(value)
}

func (h *histogram) load() Histogram {
	loaded := Histogram{Counts: make([]int64, len(h.counts)), Sum: h.sum.Load()}
	for i := range h.counts {
		loaded.Counts[i] = h.counts[i].Load()
	}
	return loaded
}

func (c *counters) appended(batches int, records int64, bytes int) {
	c.appends.Add(int64(batches))
	c.records.Add(records)
	c.bytes.Add(int64(bytes))
}

// synced needs syncer.mu. It works the group out from the counters, so an append does nothing for it.
func (c *counters) synced(took time.Duration) {
	c.syncs.Add(1)
	c.syncMicros.add(took.Microseconds())
	if group := c.appends.Load() - c.groupSizes.sum.Load(); group > 0 {
		c.groupSizes.add(group)
	}
}

func (c *counters) dropped(bytes int64) {
	c.droppedSegments.Add(1)
	c.droppedBytes.Add(bytes)
}

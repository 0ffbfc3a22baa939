package engine

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Counters are the counts that partition.Stats reports and documents.
type Counters struct {
	Appends, Records, Bytes       atomic.Int64
	Syncs, Rolls                  atomic.Int64
	DroppedSegments, DroppedBytes atomic.Int64
	SyncMicros, GroupSizes        Histogram
}

// Histogram counts values by powers of two.
type Histogram struct {
	Counts [26]atomic.Int64
	Sum    atomic.Int64
}

func (h *Histogram) add(value int64) {
	h.Counts[min(bits.Len64(uint64(max(value, 1)-1)), len(h.Counts)-1)].Add(1)
	h.Sum.Add(value)
}

func (c *Counters) appended(batches int, records int64, bytes int) {
	c.Appends.Add(int64(batches))
	c.Records.Add(records)
	c.Bytes.Add(int64(bytes))
}

// synced needs one caller at a time. It derives the size of the group from the other
// counts, so that an append has no extra work.
func (c *Counters) synced(took time.Duration) {
	c.Syncs.Add(1)
	c.SyncMicros.add(took.Microseconds())
	if group := c.Appends.Load() - c.GroupSizes.Sum.Load(); group > 0 {
		c.GroupSizes.add(group)
	}
}

func (c *Counters) dropped(bytes int64) {
	c.DroppedSegments.Add(1)
	c.DroppedBytes.Add(bytes)
}

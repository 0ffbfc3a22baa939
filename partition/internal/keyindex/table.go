package keyindex

import (
	"slices"
	"sync"
	"sync/atomic"
)

// table has the entries of the offsets from from up to end, in memory.
type table struct {
	from int64
	end  atomic.Int64

	mu       sync.RWMutex
	entries  []entry          // in the order of their offsets
	previous []int32          // for each entry, the number of the one before it with its hash, or 0
	newest   map[uint64]int32 // for each hash, the number of its last entry; the first is number 1
}

func newTable(from int64) *table {
	t := &table{from: from, newest: map[uint64]int32{}}
	t.end.Store(from)
	return t
}

// extend takes the entries of the offsets up to end, which start at or before the table's end.
func (t *table) extend(entries []entry, end int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	from := t.end.Load()
	for _, e := range entries {
		if from <= e.offset && e.offset < end {
			t.entries, t.previous = append(t.entries, e), append(t.previous, t.newest[e.hash])
			t.newest[e.hash] = int32(len(t.entries))
		}
	}
	t.end.Store(max(from, end))
}

// after returns a table without the offsets below from.
func (t *table) after(from int64) *table {
	t.mu.RLock()
	entries, end := t.entries, t.end.Load()
	t.mu.RUnlock()
	rest := newTable(from)
	rest.extend(entries, end)
	return rest
}

// find implements source. Oldest first, it returns all the offsets, as it has to pass them anyway.
func (t *table) find(q query, offsets []int64) ([]int64, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for n := t.newest[q.hash]; n > 0; n = t.previous[n-1] {
		offset := t.entries[n-1].offset
		if offset < q.from || q.newestFirst && len(offsets) == cap(offsets) {
			break
		}
		if offset < q.to {
			offsets = append(offsets, offset)
		}
	}
	if !q.newestFirst {
		slices.Reverse(offsets)
	}
	return offsets, nil
}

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
	entries  []entry // in the order of their offsets; the first is number 1
	previous []int32 // for each entry, the number of the one before it with its hash, or 0
	slots    []slot  // open addressing, at most half full; a map would take several cache misses
	hashes   int     // how many slots are in use
}

// slot stands for one hash.
type slot struct {
	low    uint32 // of the hash
	newest int32  // the number of its last entry, or 0 if the slot is free
}

func newTable(from int64) *table {
	t := &table{from: from, slots: make([]slot, 8)}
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
			t.addLocked(e)
		}
	}
	t.end.Store(max(from, end))
}

func (t *table) addLocked(e entry) {
	s := t.slotLocked(e.hash)
	if s.newest == 0 {
		t.hashes++
	}
	t.entries, t.previous = append(t.entries, e), append(t.previous, s.newest)
	*s = slot{uint32(e.hash), int32(len(t.entries))}
	if 2*t.hashes > len(t.slots) {
		t.growLocked()
	}
}

// slotLocked returns the slot of a hash, or the free one that it would get.
func (t *table) slotLocked(hash uint64) *slot {
	mask := uint32(len(t.slots) - 1)
	for at := uint32(hash); ; at++ {
		s := &t.slots[at&mask]
		if s.newest == 0 || s.low == uint32(hash) && t.entries[s.newest-1].hash == hash {
			return s
		}
	}
}

func (t *table) growLocked() {
	old := t.slots
	t.slots = make([]slot, 2*len(old))
	for _, s := range old {
		if s.newest != 0 {
			*t.slotLocked(t.entries[s.newest-1].hash) = s
		}
	}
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
	for n := t.slotLocked(q.hash).newest; n > 0; n = t.previous[n-1] {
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

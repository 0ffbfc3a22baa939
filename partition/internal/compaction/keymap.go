package compaction

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"runtime"
)

// keyMap finds the dirty records that a newer one of the same key supersedes. It is given the records
// in order, and holds the newest offset of each key, with the key in full. It takes only the keys
// whose hashes lie in one range, so that any number of keys can be handled a part at a time.
//
// It is a hash table with open addressing and no pointers. The hash has a random seed, so no
// choice of keys can make it slow.
type keyMap struct {
	superseded *supersededSet
	seed       maphash.Seed
	hashes     hashRange
	maxBytes   int

	slots  []slot
	used   int
	chunks [][]byte // of entries: the newest offset less superseded.start, the length of the key, and the key
	bytes  int      // of chunks

	queue      []queued // the latest records, which are not in the table yet
	queuedKeys []byte
}

// hashRange is a range of the upper 32 bits of a hash.
type hashRange struct{ from, width uint64 }

var allHashes = hashRange{width: 1 << 32}

func (r hashRange) isLast() bool { return r.from+r.width >= allHashes.width }

type queued struct {
	hash, sinceStart uint32
	keyEnd           int
}

type slot struct {
	hash  uint32 // never 0, unless the slot is free
	entry uint32 // the number of a chunk times chunkSize, plus a position in it
}

const (
	slotSize, entryHeader   = 8, 8
	chunkSize               = 1 << 20
	queueLength, queueBytes = 64, 64 << 10
)

func newKeyMap(superseded *supersededSet, maxBytes int) *keyMap {
	return &keyMap{superseded: superseded, seed: maphash.MakeSeed(), hashes: allHashes, maxBytes: maxBytes, slots: make([]slot, 256)}
}

// reset empties the map, for another range of hashes. What it has found to be superseded stays.
func (m *keyMap) reset(hashes hashRange) {
	clear(m.slots)
	m.hashes, m.used, m.chunks, m.bytes, m.queue, m.queuedKeys = hashes, 0, nil, 0, m.queue[:0], m.queuedKeys[:0]
}

// add takes the next record, or returns false if the map is full. It is never full with one key, or
// with the keys of one hash.
func (m *keyMap) add(key []byte, offset int64) bool {
	hash, inRange := m.hash(key)
	if !inRange {
		return true
	}
	if len(m.queue) == queueLength || len(m.queuedKeys) >= queueBytes {
		m.flush()
		if hasRoom := m.makeRoom(); !hasRoom {
			return false
		}
	}
	m.queuedKeys = append(m.queuedKeys, key...)
	m.queue = append(m.queue, queued{hash: hash, sinceStart: uint32(offset - m.superseded.start), keyEnd: len(m.queuedKeys)})
	return true
}

// makeRoom prepares the map for another queue of records, unless that would pass maxBytes.
func (m *keyMap) makeRoom() bool {
	tableBytes, mustGrow := slotSize*len(m.slots), 4*(m.used+queueLength) > 3*len(m.slots)
	if mustGrow {
		tableBytes *= 3 // both tables exist while it grows
	}
	if canBeSplit := m.used > 1 && m.hashes.width > 1; canBeSplit && m.bytes+tableBytes > m.maxBytes {
		return false
	}
	if mustGrow {
		m.grow()
	}
	return true
}

// flush puts the queued records in the table. It must be called after the last add.
func (m *keyMap) flush() {
	m.prefetch()
	keyStart := 0
	for _, q := range m.queue {
		key := m.queuedKeys[keyStart:q.keyEnd]
		at, entry := m.find(key, q.hash)
		if entry != nil {
			m.superseded.add(binary.LittleEndian.Uint32(entry))
		} else {
			m.slots[at] = slot{q.hash, m.store(key)}
			m.used++
			entry = m.entry(m.slots[at])
		}
		binary.LittleEndian.PutUint32(entry, q.sinceStart)
		keyStart = q.keyEnd
	}
	m.queue, m.queuedKeys = m.queue[:0], m.queuedKeys[:0]
}

// prefetch loads the slots of the queued keys, and then their entries. The processor overlaps these
// cache misses. flush alone would take them one by one, and be three times as slow.
func (m *keyMap) prefetch() {
	mask, sum := uint32(len(m.slots)-1), uint32(0)
	for _, q := range m.queue {
		sum += m.slots[q.hash&mask].entry
	}
	var entries [queueLength]uint32
	found := 0
	for _, q := range m.queue {
		at := q.hash & mask
		for m.slots[at].hash != 0 && m.slots[at].hash != q.hash {
			at = (at + 1) & mask
		}
		if m.slots[at].hash != 0 {
			entries[found], found = m.slots[at].entry, found+1
		}
	}
	for _, entry := range entries[:found] {
		rest := m.chunks[entry/chunkSize][entry%chunkSize:]
		sum += uint32(rest[0] + rest[min(len(rest), 32)-1]) // a short key may end in the next cache line
	}
	runtime.KeepAlive(sum)
}

// supersedes reports whether the record of key at an offset is known to have a newer one.
func (m *keyMap) supersedes(key []byte, offset int64) bool {
	if offset >= m.superseded.start {
		return m.superseded.has(offset)
	}
	hash, inRange := m.hash(key)
	if !inRange {
		return false
	}
	_, entry := m.find(key, hash)
	return entry != nil
}

func (m *keyMap) hash(key []byte) (forSlot uint32, inRange bool) {
	hash := maphash.Bytes(m.seed, key)
	return uint32(hash) | 1<<31, hash>>32-m.hashes.from < m.hashes.width
}

// find returns the slot and the entry of key, or the free slot for it and nil.
func (m *keyMap) find(key []byte, hash uint32) (at uint32, entry []byte) {
	mask := uint32(len(m.slots) - 1)
	for at = hash & mask; m.slots[at].hash != 0; at = (at + 1) & mask {
		if m.slots[at].hash != hash {
			continue
		}
		if entry = m.entry(m.slots[at]); bytes.Equal(entry[entryHeader:], key) {
			return at, entry
		}
	}
	return at, nil
}

func (m *keyMap) entry(s slot) []byte {
	entry := m.chunks[s.entry/chunkSize][s.entry%chunkSize:]
	return entry[:entryHeader+binary.LittleEndian.Uint32(entry[4:])]
}

// store adds an entry for key, and returns where. A key that is longer than a chunk gets its own.
func (m *keyMap) store(key []byte) uint32 {
	size, last := entryHeader+len(key), len(m.chunks)-1
	if last < 0 || len(m.chunks[last])+size > min(cap(m.chunks[last]), chunkSize) {
		capacity := max(size, min(max(m.bytes, 4<<10), chunkSize)) // a small log takes little
		m.chunks, last = append(m.chunks, make([]byte, 0, capacity)), last+1
		m.bytes += capacity
	}
	chunk := m.chunks[last]
	m.chunks[last] = append(binary.LittleEndian.AppendUint64(chunk, uint64(len(key))<<32), key...)
	return uint32(last*chunkSize + len(chunk))
}

func (m *keyMap) grow() {
	slots := make([]slot, 2*len(m.slots))
	mask := uint32(len(slots) - 1)
	for _, s := range m.slots {
		if s.hash == 0 {
			continue
		}
		at := s.hash & mask
		for slots[at].hash != 0 {
			at = (at + 1) & mask
		}
		slots[at] = s
	}
	m.slots = slots
}

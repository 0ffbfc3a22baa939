package compaction

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"runtime"
)

// keyMap knows which records a newer one of the same key supersedes. It is given the records of
// the offsets from start up to end, in order, and holds each of their keys once, in full.
//
// It is a hash table with open addressing and no pointers, which takes about a third of the memory
// of a Go map. The hash has a random seed, so no choice of keys can make it slow.
type keyMap struct {
	start, end int64
	maxBytes   int
	bytes      int // of chunks and superseded

	seed   maphash.Seed
	slots  []slot
	used   int
	chunks [][]byte // of entries: the newest offset less start, the length of the key, and the key
	// superseded has a bit for each offset from start on, so that those need no second look-up.
	superseded []*bitmapPage

	queue      []queued // the latest records, which are not in the table yet
	queuedKeys []byte
}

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
	pageBytes, pageBits     = 512, 8 * pageBytes
	queueLength, queueBytes = 64, 64 << 10
	// maxSpan bounds the offsets of one map, and so the length of superseded.
	maxSpan = 1 << 31
)

type bitmapPage [pageBytes]byte

func newKeyMap(start int64, maxBytes int) *keyMap {
	return &keyMap{start: start, end: start, maxBytes: maxBytes, seed: maphash.MakeSeed(), slots: make([]slot, 256)}
}

// add takes the next record, or returns false if the map is full. An empty map is never full.
func (m *keyMap) add(key []byte, offset int64) bool {
	if key == nil {
		return true
	}
	if len(m.queue) == queueLength || len(m.queuedKeys) >= queueBytes {
		m.flush()
	}
	if isEmpty := m.used+len(m.queue) == 0; isEmpty {
		m.start = offset
	} else if offset-m.start >= maxSpan {
		return false
	} else if len(m.queue) == 0 {
		if hasRoom := m.makeRoom(); !hasRoom {
			return false
		}
	}
	m.queuedKeys = append(m.queuedKeys, key...)
	m.queue = append(m.queue, queued{hash: m.hash(key), sinceStart: uint32(offset - m.start), keyEnd: len(m.queuedKeys)})
	m.end = offset + 1
	return true
}

// makeRoom prepares the map for another queue of records, unless that would pass maxBytes.
func (m *keyMap) makeRoom() bool {
	tableBytes, mustGrow := slotSize*len(m.slots), 4*(m.used+queueLength) > 3*len(m.slots)
	if mustGrow {
		tableBytes *= 3 // both tables exist while it grows
	}
	if m.bytes+tableBytes > m.maxBytes {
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
			m.markSuperseded(binary.LittleEndian.Uint32(entry))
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
		sum += uint32(m.chunks[entry/chunkSize][entry%chunkSize])
	}
	runtime.KeepAlive(sum)
}

// supersedes reports whether the map was given a record of key after the one at offset.
func (m *keyMap) supersedes(key []byte, offset int64) bool {
	if m.used == 0 {
		return false
	}
	if offset < m.start {
		_, entry := m.find(key, m.hash(key))
		return entry != nil
	}
	page, bit := (offset-m.start)/pageBits, (offset-m.start)%pageBits
	return page < int64(len(m.superseded)) && m.superseded[page] != nil && m.superseded[page][bit/8]&(1<<(bit%8)) != 0
}

func (m *keyMap) hash(key []byte) uint32 { return uint32(maphash.Bytes(m.seed, key)) | 1<<31 }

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

func (m *keyMap) markSuperseded(sinceStart uint32) {
	page, bit := int(sinceStart/pageBits), sinceStart%pageBits
	for len(m.superseded) <= page {
		m.superseded = append(m.superseded, nil)
		m.bytes += 8
	}
	if m.superseded[page] == nil {
		m.superseded[page] = new(bitmapPage)
		m.bytes += pageBytes
	}
	m.superseded[page][bit/8] |= 1 << (bit % 8)
}

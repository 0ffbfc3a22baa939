package compaction

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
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
}

type slot struct {
	hash  uint32 // never 0, unless the slot is free
	entry uint32 // the number of a chunk times chunkSize, plus a position in it
}

const (
	slotSize, entryHeader = 8, 8
	chunkSize             = 1 << 20
	pageBytes, pageBits   = 512, 8 * pageBytes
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
	if m.used == 0 {
		m.start = offset
	} else if offset-m.start >= maxSpan || m.bytes+slotSize*len(m.slots) > m.maxBytes {
		return false
	}
	hash := m.hash(key)
	at, entry := m.find(key, hash)
	if entry != nil {
		m.markSuperseded(binary.LittleEndian.Uint32(entry))
	} else {
		if 4*m.used >= 3*len(m.slots) {
			if m.bytes+3*slotSize*len(m.slots) > m.maxBytes { // both tables exist while it grows
				return false
			}
			m.grow()
			at, _ = m.find(key, hash)
		}
		m.slots[at] = slot{hash, m.store(key)}
		m.used++
		entry = m.entry(m.slots[at])
	}
	binary.LittleEndian.PutUint32(entry, uint32(offset-m.start))
	m.end = offset + 1
	return true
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

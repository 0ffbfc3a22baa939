package compaction

import "math/bits"

// maxSpan bounds the offsets of one round, so that its bitmap takes 32 MiB at most.
const maxSpan = 1 << 28

const pageBytes, pageBits = 512, 8 * pageBytes

// supersededSet is a bitmap of the dirty records that a newer one of the same key supersedes.
// It covers the offsets from start up to end.
type supersededSet struct {
	start, end int64
	pages      []*[pageBytes]byte
}

// newSupersededSet covers the offsets from start up to limit, or as many as maxSpan allows.
func newSupersededSet(start, limit int64) *supersededSet {
	return &supersededSet{start: start, end: start + min(limit-start, maxSpan)}
}

func (s *supersededSet) add(sinceStart uint32) {
	page, bit := int(sinceStart/pageBits), sinceStart%pageBits
	for len(s.pages) <= page {
		s.pages = append(s.pages, nil)
	}
	if s.pages[page] == nil {
		s.pages[page] = new([pageBytes]byte)
	}
	s.pages[page][bit/8] |= 1 << (bit % 8)
}

// count returns how many of the offsets from one up to another are in the set.
func (s *supersededSet) count(from, to int64) (n int64) {
	to = min(to, s.end) - s.start
	for at := max(from, s.start) - s.start; at < to && at/pageBits < int64(len(s.pages)); {
		page, width := s.pages[at/pageBits], min(8-at%8, to-at)
		if page == nil {
			at += pageBits - at%pageBits
			continue
		}
		n += int64(bits.OnesCount8(page[at%pageBits/8] >> (at % 8) << (8 - width)))
		at += width
	}
	return n
}

// has needs an offset that the set covers.
func (s *supersededSet) has(offset int64) bool {
	page, bit := (offset-s.start)/pageBits, (offset-s.start)%pageBits
	return page < int64(len(s.pages)) && s.pages[page] != nil && s.pages[page][bit/8]&(1<<(bit%8)) != 0
}

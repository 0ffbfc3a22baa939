package index

import "github.com/seglog/seglog/internal/vfs"

// OffsetEntrySize is the size of an entry of the offset index.
const OffsetEntrySize = 8

var lastOffset, position = column{0, 4}, column{4, 4}

// Offsets finds the bytes of a .log file that hold an offset.
type Offsets struct{ table }

// Entry locates a batch: its last offset, and the byte position at which it starts.
type Entry struct{ LastOffset, Position int64 }

// None is the result of a search that finds no entry.
var None = Entry{LastOffset: -1, Position: -1}

// NewOffsets returns an empty index for the segment that starts at base. It
// touches no file.
func NewOffsets(path string, base int64) *Offsets {
	return &Offsets{table{path: vfs.At(path), base: base, width: OffsetEntrySize, offset: lastOffset}}
}

// Add appends an entry, which must lie after the last and within 31 bits of the base.
func (x *Offsets) Add(e Entry) {
	var entry [OffsetEntrySize]byte
	be.PutUint32(entry[lastOffset.at:], uint32(e.LastOffset-x.base))
	be.PutUint32(entry[position.at:], uint32(e.Position))
	x.add(entry[:])
}

// AroundOffset returns the last entry below offset, and the one that follows it.
func (x *Offsets) AroundOffset(offset int64) (before, next Entry, err error) {
	return x.around(lastOffset, offset-x.base)
}

// AroundPosition returns the last entry below a byte position, and the one that follows it.
func (x *Offsets) AroundPosition(at int64) (before, next Entry, err error) {
	return x.around(position, at)
}

func (x *Offsets) around(c column, target int64) (before, next Entry, err error) {
	i, below, at, found, err := x.search(c, target)
	before, next = None, None
	if i > 0 {
		before = Entry{x.base + lastOffset.of(below[:]), position.of(below[:])}
	}
	if found {
		next = Entry{x.base + lastOffset.of(at[:]), position.of(at[:])}
	}
	return before, next, err
}

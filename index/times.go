package index

import (
	"math"

	"github.com/seglog/seglog/internal/vfs"
)

// TimeEntrySize is the size of an entry of the time index.
const TimeEntrySize = 12

var timeColumn, timeOffsetColumn = column{0, 8}, column{8, 4}

// Times finds the offset at which a segment's timestamps first reached a given time.
type Times struct{ table }

// Peak is an entry of the time index. It says that the batch which ends at LastOffset
// raised the segment's largest timestamp so far to Time, in milliseconds.
type Peak struct{ Time, LastOffset int64 }

// NoPeak is the result of a search that finds no entry.
var NoPeak = Peak{Time: -1, LastOffset: -1}

// NewTimes returns an empty index for the segment that starts at base. It
// touches no file.
func NewTimes(path string, base int64) *Times {
	return &Times{table{path: vfs.At(path), base: base, width: TimeEntrySize, offset: timeOffsetColumn}}
}

// Add appends an entry, whose Time must be greater than that of the last.
func (x *Times) Add(p Peak) {
	var entry [TimeEntrySize]byte
	be.PutUint64(entry[timeColumn.at:], uint64(p.Time))
	be.PutUint32(entry[timeOffsetColumn.at:], uint32(p.LastOffset-x.base))
	x.add(entry[:])
}

// Below returns the last entry whose Time is less than ms, or NoPeak.
func (x *Times) Below(ms int64) (Peak, error) { return x.before(timeColumn, ms) }

// Last returns the last entry, which has the largest Time, or NoPeak.
func (x *Times) Last() (Peak, error) { return x.before(timeOffsetColumn, math.MaxInt64) }

func (x *Times) before(c column, target int64) (Peak, error) {
	i, entry, _, _, err := x.search(c, target)
	if i == 0 || err != nil {
		return NoPeak, err
	}
	return Peak{timeColumn.of(entry[:]), x.base + timeOffsetColumn.of(entry[:])}, nil
}

package index

import "math"

// TimeEntrySize is the size of an entry of the time index.
const TimeEntrySize = 12

var peakTime, peakOffset = column{0, 8}, column{8, 4}

// Times finds the offsets of a segment at which a time was first reached.
type Times struct{ table }

// Peak says that the batch which ends at LastOffset raised the segment's largest
// time, in milliseconds, to Time.
type Peak struct{ Time, LastOffset int64 }

// NoPeak stands for the peak before the first.
var NoPeak = Peak{Time: -1, LastOffset: -1}

// NewTimes returns an empty index for the segment that starts at base. It
// touches no file.
func NewTimes(path string, base int64) *Times {
	return &Times{table{path: path, base: base, width: TimeEntrySize, offset: peakOffset}}
}

// Add appends a peak, which must be higher than the last.
func (x *Times) Add(p Peak) {
	var entry [TimeEntrySize]byte
	be.PutUint64(entry[peakTime.at:], uint64(p.Time))
	be.PutUint32(entry[peakOffset.at:], uint32(p.LastOffset-x.base))
	x.add(entry[:])
}

// Below returns the highest peak below a time, or NoPeak.
func (x *Times) Below(ms int64) (Peak, error) { return x.before(peakTime, ms) }

// Last returns the highest peak, or NoPeak.
func (x *Times) Last() (Peak, error) { return x.before(peakOffset, math.MaxInt64) }

func (x *Times) before(c column, target int64) (Peak, error) {
	i, entry, _, _, err := x.search(c, target)
	if i == 0 || err != nil {
		return NoPeak, err
	}
	return Peak{peakTime.of(entry[:]), x.base + peakOffset.of(entry[:])}, nil
}

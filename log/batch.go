package log

import (
	"encoding/binary"

	"github.com/seglog/seglog/internal/crc32c"
)

const (
	// HeaderSize is the size of a batch that holds no record.
	HeaderSize = 61
	// MaxBatchSize is the fixed limit on a batch's size, both as stored and decompressed.
	MaxBatchSize = 256 << 20
)

// The byte positions of the header's fields.
const (
	lengthAt     = 8
	epochAt      = 12
	magicAt      = 16
	crcAt        = 17
	attributesAt = 21
	lastDeltaAt  = 23
	baseTimeAt   = 27
	maxTimeAt    = 35
	producerAt   = 43
	countAt      = 57
)

const (
	magic = 2

	codecMask     = 0x07
	appendTimeBit = 0x08
	controlBit    = 0x20
)

var be = binary.BigEndian

// Batch is an encoded batch. Its methods need at least HeaderSize bytes.
type Batch []byte

// First splits off the first of one or more complete batches, such as Encode and
// File.Read return. Both results point into batches.
func First(batches []byte) (first Batch, rest []byte) {
	size := Batch(batches).Size()
	return batches[:size:size], batches[size:]
}

// BaseOffset is the first offset that the batch covers.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b)) }

// NextOffset is one past the last offset that the batch covers. After
// compaction, not every offset that it covers has a record.
func (b Batch) NextOffset() int64 { return b.BaseOffset() + b.span() }

// Size is the length of the whole batch, as its header states it.
func (b Batch) Size() int64 { return epochAt + int64(int32(be.Uint32(b[lengthAt:]))) }

// MaxTime is the largest timestamp of the batch's records.
func (b Batch) MaxTime() int64 { return int64(be.Uint64(b[maxTimeAt:])) }

// HasAppendTime reports whether the batch uses Kafka's LogAppendTime: MaxTime is then the
// time of the append, and is the timestamp of every record.
func (b Batch) HasAppendTime() bool { return b.attributes()&appendTimeBit != 0 }

// SetBaseOffset sets the batch's first offset. The CRC does not cover it, and stays valid.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b, uint64(offset)) }

// SetAppendTime switches the batch to LogAppendTime, so that every record has the
// timestamp ms, and updates the CRC.
func (b Batch) SetAppendTime(ms int64) {
	if b.HasAppendTime() && b.MaxTime() == ms {
		return
	}
	be.PutUint16(b[attributesAt:], b.attributes()|appendTimeBit)
	be.PutUint64(b[maxTimeAt:], uint64(ms))
	b.finish()
}

func (b Batch) attributes() uint16 { return be.Uint16(b[attributesAt:]) }
func (b Batch) codec() Codec       { return Codec(b.attributes() & codecMask) }
func (b Batch) span() int64        { return int64(int32(be.Uint32(b[lastDeltaAt:]))) + 1 }
func (b Batch) baseTime() int64    { return int64(be.Uint64(b[baseTimeAt:])) }
func (b Batch) count() int         { return int(int32(be.Uint32(b[countAt:]))) }
func (b Batch) crc() uint32        { return be.Uint32(b[crcAt:]) }
func (b Batch) checksum() uint32   { return crc32c.Sum(b[attributesAt:]) }

// finish fills in the length and the CRC.
func (b Batch) finish() {
	be.PutUint32(b[lengthAt:], uint32(len(b)-epochAt))
	be.PutUint32(b[crcAt:], b.checksum())
}

// plausible reports whether b starts with bytes that could be a header. It checks no CRC.
func (b Batch) plausible() bool {
	return len(b) >= HeaderSize && b[magicAt] == magic && b.Size() >= HeaderSize && b.Size() <= MaxBatchSize &&
		b.BaseOffset() >= 0 && b.NextOffset() > b.BaseOffset()
}

// legacy reports whether b starts like a message in one of Kafka's old formats, magic 0
// or 1. A torn v2 header can also have a magic of 0, but then has zeros around it, where
// an old message has its CRC.
func (b Batch) legacy() bool {
	const smallest = epochAt + 14
	return len(b) >= smallest && b.Size() >= smallest &&
		(b[magicAt] == 1 || b[magicAt] == 0 && be.Uint64(b[epochAt:]) != 0)
}

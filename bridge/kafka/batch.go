package kafka

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/partition"
)

// Byte positions in a record batch's header, and its size. Package log has the layout.
const lengthAt, crcAt, producerAt, headerSize = 8, 17, 43, 61

// batch is a record batch for one Kafka partition, encoded as a producer sends it.
type batch struct {
	offsets            []int64 // of its records in the local log
	firstTime, maxTime int64
	uncompressed       []byte // space for the header, and then the records
	compressed         []byte
	wire               []byte // the bytes to send; finish points it at one of the two buffers
}

var batches = sync.Pool{New: func() any { return &batch{uncompressed: make([]byte, headerSize)} }}

var scratchBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// release returns b to the pool, unless its buffer is mostly unused. If oversized buffers
// were pooled, every queue would eventually hold one of the largest size.
func (b *batch) release() {
	if cap(b.uncompressed) > 4*len(b.uncompressed)+4096 {
		return
	}
	b.offsets, b.uncompressed = b.offsets[:0], b.uncompressed[:headerSize]
	batches.Put(b)
}

// encoder fills batches. It is not safe for concurrent use.
type encoder struct {
	compressor kgo.Compressor // nil for no compression
	origin     []byte         // the prefix of OriginHeader's value; nil without Options.Origin
}

// add encodes r into the last batch of queue, or into a new batch if the last would exceed
// limit bytes. It returns r's encoded size.
func (e *encoder) add(queue *[]*batch, r *partition.Record, limit int) int {
	ms := max(r.Time.UnixMilli(), -1) // a zero Time is Kafka's "no timestamp"
	headers, origin := len(r.Headers), []byte(nil)
	size := 1 + fieldSize(len(r.Key)) + fieldSize(len(r.Value))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	if e.origin != nil {
		origin = strconv.AppendInt(e.origin, r.Offset, 10)
		headers++
		size += fieldSize(len(OriginHeader)) + fieldSize(len(origin))
	}

	const varints = 4 * binary.MaxVarintLen64 // the length, two deltas and the count of headers
	if n := len(*queue); n == 0 || len((*queue)[n-1].uncompressed)+size+varints > limit {
		fresh, _ := batches.Get().(*batch)
		fresh.firstTime, fresh.maxTime = ms, ms
		*queue = append(*queue, fresh)
	}
	b := (*queue)[len(*queue)-1]
	timeDelta, offsetDelta := ms-b.firstTime, int64(len(b.offsets))
	size += varintSize(timeDelta) + varintSize(offsetDelta) + varintSize(int64(headers))

	out := append(binary.AppendVarint(b.uncompressed, int64(size)), 0)
	out = binary.AppendVarint(binary.AppendVarint(out, timeDelta), offsetDelta)
	out = binary.AppendVarint(appendField(appendField(out, r.Key), r.Value), int64(headers))
	for _, h := range r.Headers {
		out = appendField(appendText(out, h.Key), h.Value)
	}
	if origin != nil {
		out = appendField(appendText(out, OriginHeader), origin)
	}
	b.uncompressed = out
	b.offsets = append(b.offsets, r.Offset)
	b.maxTime = max(b.maxTime, ms)
	return fieldSize(size)
}

// finish compresses each batch, if that makes it smaller, and writes the part of its
// header that stamp does not.
func (e *encoder) finish(queue []*batch) {
	scratch, _ := scratchBuffers.Get().(*bytes.Buffer)
	defer scratchBuffers.Put(scratch)
	for _, b := range queue {
		header := kmsg.RecordBatch{
			PartitionLeaderEpoch: -1, Magic: 2,
			FirstTimestamp: b.firstTime, MaxTimestamp: b.maxTime, NumRecords: int32(len(b.offsets)), LastOffsetDelta: int32(len(b.offsets) - 1),
		}
		b.wire = b.uncompressed
		if e.compressor != nil {
			scratch.Reset()
			data, codec := e.compressor.Compress(scratch, b.uncompressed[headerSize:])
			if codec > kgo.CodecNone && headerSize+len(data) < len(b.uncompressed) {
				b.compressed = append(append(b.compressed[:0], b.uncompressed[:headerSize]...), data...)
				b.wire, header.Attributes = b.compressed, int16(codec)
			}
		}
		header.AppendTo(b.wire[:0])
		binary.BigEndian.PutUint32(b.wire[lengthAt:], uint32(len(b.wire)-lengthAt-4))
	}
}

// stamp writes the producer, the sequence number of the first record, and the CRC.
func (b *batch) stamp(as identity, sequence int32) {
	if as.protection == unprotected {
		sequence = -1
	}
	binary.BigEndian.PutUint64(b.wire[producerAt:], uint64(as.id))
	binary.BigEndian.PutUint16(b.wire[producerAt+8:], uint16(as.epoch))
	binary.BigEndian.PutUint32(b.wire[producerAt+10:], uint32(sequence))
	binary.BigEndian.PutUint32(b.wire[crcAt:], crc32c.Sum(b.wire[crcAt+4:]))
}

// decode returns the records that add encoded into b, so that a failed batch can be split.
func (e *encoder) decode(b *batch) ([]partition.Record, error) {
	records, rest := make([]partition.Record, len(b.offsets)), bytes.Clone(b.uncompressed[headerSize:])
	for i, offset := range b.offsets {
		var sent kmsg.Record
		if err := sent.ReadFrom(rest); err != nil {
			return nil, err
		}
		rest = rest[fieldSize(int(sent.Length)):]
		r := partition.Record{Offset: offset, Key: sent.Key, Value: sent.Value}
		if ms := b.firstTime + sent.TimestampDelta64; ms >= 0 {
			r.Time = time.UnixMilli(ms)
		}
		if e.origin != nil {
			sent.Headers = sent.Headers[:len(sent.Headers)-1]
		}
		for _, h := range sent.Headers {
			r.Headers = append(r.Headers, partition.Header{Key: h.Key, Value: h.Value})
		}
		records[i] = r
	}
	return records, nil
}

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

// fieldSize is the encoded size of a field with its length prefix. A nil field has the
// prefix -1, which takes one byte, as 0 does.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func appendField(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendVarint(b, int64(len(text))), text...)
}

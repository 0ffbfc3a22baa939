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

// The layout of a batch's header: see package log.
const lengthAt, crcAt, headerSize = 8, 17, 61

// batch is records on their way to one partition of Kafka's, as a producer sends them.
type batch struct {
	offsets            []int64 // in the local log
	firstTime, maxTime int64
	plain              []byte // room for the header, and then the records
	compressed         []byte
	wire               []byte // in one of those two, once sealed
}

var batches = sync.Pool{New: func() any { return &batch{plain: make([]byte, headerSize)} }}

func (b *batch) release() {
	if cap(b.plain) > 4*len(b.plain)+4096 {
		return // or every lane would in time hold a buffer of the largest size
	}
	b.offsets, b.plain = b.offsets[:0], b.plain[:headerSize]
	batches.Put(b)
}

// encoder fills batches. It is not safe for concurrent use.
type encoder struct {
	compressor kgo.Compressor // or nil
	origin     []byte         // the log's ID and a colon, if records are to carry it
	scratch    bytes.Buffer
}

// add puts r in the last batch of a lane or, if that would pass limit, in a new one.
// It returns how many bytes r takes.
func (e *encoder) add(lane *[]*batch, r *partition.Record, limit int) int {
	ms := max(r.Time.UnixMilli(), -1) // a zero Time is Kafka's "no timestamp"
	headers, origin := len(r.Headers), []byte(nil)
	size := 1 + fieldSize(len(r.Key)) + fieldSize(len(r.Value))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	if e.origin != nil {
		origin = strconv.AppendInt(e.origin, r.Offset, 10)
		headers, size = headers+1, size+fieldSize(len(OriginHeader))+fieldSize(len(origin))
	}

	const varints = 4 * binary.MaxVarintLen64 // the length, two deltas and the count of headers
	if n := len(*lane); n == 0 || len((*lane)[n-1].plain)+size+varints > limit {
		fresh, _ := batches.Get().(*batch)
		fresh.firstTime, fresh.maxTime = ms, ms
		*lane = append(*lane, fresh)
	}
	b := (*lane)[len(*lane)-1]
	timeDelta, offsetDelta := ms-b.firstTime, int64(len(b.offsets))
	size += varintSize(timeDelta) + varintSize(offsetDelta) + varintSize(int64(headers))

	out := append(binary.AppendVarint(b.plain, int64(size)), 0)
	out = binary.AppendVarint(binary.AppendVarint(out, timeDelta), offsetDelta)
	out = binary.AppendVarint(appendField(appendField(out, r.Key), r.Value), int64(headers))
	for _, h := range r.Headers {
		out = appendField(appendText(out, h.Key), h.Value)
	}
	if origin != nil {
		out = appendField(appendText(out, OriginHeader), origin)
	}
	b.plain, b.offsets, b.maxTime = out, append(b.offsets, r.Offset), max(b.maxTime, ms)
	return fieldSize(size)
}

// seal makes the batches of a lane ready to send.
func (e *encoder) seal(lane []*batch) {
	for _, b := range lane {
		header := kmsg.RecordBatch{
			PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
			FirstTimestamp: b.firstTime, MaxTimestamp: b.maxTime, NumRecords: int32(len(b.offsets)), LastOffsetDelta: int32(len(b.offsets) - 1),
		}
		if b.wire = b.plain; e.compressor != nil {
			e.scratch.Reset()
			if data, codec := e.compressor.Compress(&e.scratch, b.plain[headerSize:]); codec > kgo.CodecNone && headerSize+len(data) < len(b.plain) {
				b.compressed = append(append(b.compressed[:0], b.plain[:headerSize]...), data...)
				b.wire, header.Attributes = b.compressed, int16(codec)
			}
		}
		header.AppendTo(b.wire[:0])
		binary.BigEndian.PutUint32(b.wire[lengthAt:], uint32(len(b.wire)-lengthAt-4))
		binary.BigEndian.PutUint32(b.wire[crcAt:], crc32c.Sum(b.wire[crcAt+4:]))
	}
}

// records gets back what add was given. Only a refusal needs that.
func (e *encoder) records(b *batch) ([]partition.Record, error) {
	records, rest := make([]partition.Record, len(b.offsets)), bytes.Clone(b.plain[headerSize:])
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

// fieldSize holds for nil too, since -1 takes a byte as 0 does.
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

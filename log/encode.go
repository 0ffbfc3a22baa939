package log

import (
	"errors"
	"math"
	"math/bits"
	"slices"
	"time"
)

// Encoding holds the settings for encoding records as a batch.
type Encoding struct {
	Codec Codec
	// MaxSize limits the batch as stored, up to MaxBatchSize.
	MaxSize int64
	// Now is the timestamp given to records whose Time is zero.
	Now int64
	// Earliest and Latest bound the timestamps of the other records. Neither is negative.
	Earliest, Latest int64
	// AppendTime gives every record the timestamp Now, whatever its Time, like Kafka's
	// LogAppendTime.
	AppendTime bool
}

// Encode returns records as one batch at offset 0, in buf if that has room.
// It neither keeps nor changes the records.
func (e *Encoding) Encode(buf []byte, records []Record) (Batch, error) {
	if len(records) == 0 {
		return nil, errors.New("a batch needs at least one record")
	}
	b := Batch(slices.Grow(buf[:0], HeaderSize)[:HeaderSize])
	var baseTime, maxTime int64
	for i := range records {
		r := &records[i]
		ms, ok := e.timeOf(r)
		if !ok {
			return nil, e.timestampError(i, r)
		}
		if i == 0 {
			baseTime = ms
		}
		maxTime = max(maxTime, ms)

		size := recordSize(r, ms-baseTime, int64(i))
		total := int64(len(b)) + varintSize(size) + size
		if total > MaxBatchSize || total > e.MaxSize && e.Codec == Uncompressed {
			return nil, e.tooLargeError(records, baseTime)
		}
		at := len(b)
		b = slices.Grow(b, int(total)-at)[:total]
		putRecord(b[at:], r, size, ms-baseTime, int64(i))
	}

	attributes := uint16(e.Codec)
	if e.AppendTime {
		attributes |= appendTimeBit
	}
	be.PutUint64(b, 0)
	be.PutUint32(b[epochAt:], 0)
	b[magicAt] = magic
	be.PutUint16(b[attributesAt:], attributes)
	be.PutUint32(b[lastDeltaAt:], uint32(len(records)-1))
	be.PutUint64(b[baseTimeAt:], uint64(baseTime))
	be.PutUint64(b[maxTimeAt:], uint64(maxTime))
	be.PutUint64(b[producerAt:], math.MaxUint64) // no producer id, epoch or sequence
	be.PutUint64(b[countAt-8:], math.MaxUint64)
	be.PutUint32(b[countAt:], uint32(len(records)))

	if e.Codec != Uncompressed {
		var err error
		if b, err = compress(b); err != nil {
			return nil, err
		}
	}
	if limit := min(e.MaxSize, MaxBatchSize); int64(len(b)) > limit {
		return nil, &TooLargeError{Size: int64(len(b)), Limit: limit}
	}
	b.finish()
	return b, nil
}

func (e *Encoding) timeOf(r *Record) (ms int64, ok bool) {
	if e.AppendTime || r.Time.IsZero() {
		return e.Now, e.Now >= 0
	}
	ms = r.Time.UnixMilli()
	overflows := uint64(r.Time.Unix()) > math.MaxInt64/1000
	return ms, !overflows && e.Earliest <= ms && ms <= e.Latest
}

func (e *Encoding) timestampError(i int, r *Record) error {
	t, limit := r.Time, time.UnixMilli(e.Earliest)
	if e.AppendTime || t.IsZero() {
		t = time.UnixMilli(e.Now)
	}
	if t.Unix() < 0 {
		limit = time.UnixMilli(0)
	} else if t.After(limit) {
		limit = time.UnixMilli(e.Latest)
	}
	// Rebuilt from its parts, so that the caller's records need not escape to the heap.
	return &TimestampError{Index: i, Time: time.Unix(t.Unix(), int64(t.Nanosecond())), Limit: limit}
}

func (e *Encoding) tooLargeError(records []Record, baseTime int64) error {
	total := int64(HeaderSize)
	for i := range records {
		ms, _ := e.timeOf(&records[i])
		size := recordSize(&records[i], ms-baseTime, int64(i))
		total += varintSize(size) + size
	}
	if total > MaxBatchSize {
		return &TooLargeError{Size: total, Limit: MaxBatchSize, Expanded: true}
	}
	return &TooLargeError{Size: total, Limit: e.MaxSize}
}

// recordSize is the encoded length of a record, not counting its length prefix.
func recordSize(r *Record, timeDelta, offsetDelta int64) int64 {
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) +
		fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return size
}

func fieldSize(n int) int64 { return varintSize(int64(n)) + int64(n) }

func varintSize(v int64) int64 {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return int64(uint(bits.Len64(zigzag|1)*9+64) / 64) // bits / 7, rounded up
}

func putRecord(b []byte, r *Record, size, timeDelta, offsetDelta int64) {
	at := putVarint(b, 0, size)
	b[at] = 0 // attributes
	at = putVarint(b, at+1, timeDelta)
	at = putVarint(b, at, offsetDelta)
	at = putField(b, at, r.Key)
	at = putField(b, at, r.Value)
	at = putVarint(b, at, int64(len(r.Headers)))
	for _, h := range r.Headers {
		at = putVarint(b, at, int64(len(h.Key)))
		at = putField(b, at+copy(b[at:], h.Key), h.Value)
	}
}

// putField and putVarint write at b[at] and return the position after what they wrote.
func putField(b []byte, at int, field []byte) int {
	if field == nil {
		b[at] = 1 // -1
		return at + 1
	}
	at = putVarint(b, at, int64(len(field)))
	return at + copy(b[at:], field)
}

func putVarint(b []byte, at int, v int64) int {
	u := uint64(v<<1 ^ v>>63)
	for ; u >= 0x80; u, at = u>>7, at+1 {
		b[at] = byte(u) | 0x80
	}
	b[at] = byte(u)
	return at + 1
}

// Before returns a new batch with only the offsets of b below end, which must
// lie inside b. The records keep their bytes and the batch its codec.
func (b Batch) Before(end int64) (Batch, error) {
	var d Decoder
	if err := d.Reset(b); err != nil {
		return nil, err
	}
	body := d.rest
	size, count, maxTime := 0, 0, NoTime // of the records kept
	for r := new(Record); d.More(); count++ {
		if err := d.Next(r); err != nil {
			return nil, err
		}
		if r.Offset >= end {
			break
		}
		size = len(body) - len(d.rest)
		if !r.Time.IsZero() {
			maxTime = max(maxTime, r.Time.UnixMilli())
		}
	}
	kept := slices.Concat(b[:HeaderSize], body[:size])
	if count == 0 {
		be.PutUint16(kept[attributesAt:], b.attributes()&^codecMask)
	}
	be.PutUint32(kept[lastDeltaAt:], uint32(end-1-b.BaseOffset()))
	be.PutUint64(kept[maxTimeAt:], uint64(maxTime))
	be.PutUint32(kept[countAt:], uint32(count))
	kept, err := compress(kept)
	if err != nil {
		return nil, err
	}
	kept.finish()
	return kept, nil
}

package log

import "encoding/binary"

// deleteHorizonBit says that the base time is a delete horizon. The records' times are still
// relative to it, so their deltas are usually negative.
const deleteHorizonBit = 0x40

// Filter removes records from batches as Kafka's compaction does. The zero value is ready for use.
type Filter struct {
	decoder Decoder
	record  Record
	out     []byte
}

// Apply returns b with only the records that keep accepts. They keep their offsets and times, and
// the batch keeps its range of offsets, its codec and its producer. If no record is removed the
// result is b, and if all are it is nil. Otherwise it is valid until the next call.
func (f *Filter) Apply(b Batch, keep func(*Record) bool) (Batch, error) {
	d, r := &f.decoder, &f.record
	d.Discard()
	d.Recycle()
	if err := d.Reset(b); err != nil {
		return nil, err
	}
	body, maxTime, removed := d.rest, NoTime, 0
	for d.More() {
		from := len(body) - len(d.rest)
		if err := d.Next(r); err != nil {
			return nil, err
		}
		if keep(r) {
			maxTime = max(maxTime, d.sinceNoTime+NoTime)
			if removed > 0 {
				f.out = append(f.out, body[from:len(body)-len(d.rest)]...)
			}
			continue
		}
		removed++
		if removed == b.count() {
			return nil, nil
		} else if removed == 1 {
			f.out = append(append(f.out[:0], b[:HeaderSize]...), body[:from]...)
		}
	}
	if removed == 0 {
		return b, nil
	}
	be.PutUint64(f.out[maxTimeAt:], uint64(maxTime))
	be.PutUint32(f.out[countAt:], uint32(b.count()-removed))
	return compressAndFinish(f.out)
}

// DeleteHorizon returns the time from which compaction may remove the batch's tombstones, if
// it has been given one.
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	return b.baseTime(), b.attributes()&deleteHorizonBit != 0
}

// WithDeleteHorizon returns a new batch that has the records of b and a delete horizon.
func (b Batch) WithDeleteHorizon(ms int64) (Batch, error) {
	var d Decoder
	if err := d.Reset(b); err != nil {
		return nil, err
	}
	out := append(make([]byte, 0, HeaderSize+len(d.rest)+8*d.left), b[:HeaderSize]...)
	for r := new(Record); d.More(); {
		encoded := d.rest
		if err := d.Next(r); err != nil {
			return nil, err
		}
		_, start := varint(encoded, 0)
		timeDelta, restAt := varint(encoded, start+1)
		timeDelta += b.baseTime() - ms
		rest := encoded[restAt : len(encoded)-len(d.rest)]
		out = binary.AppendVarint(out, 1+varintSize(timeDelta)+int64(len(rest)))
		out = append(binary.AppendVarint(append(out, encoded[start]), timeDelta), rest...)
	}
	be.PutUint16(out[attributesAt:], b.attributes()|deleteHorizonBit)
	be.PutUint64(out[baseTimeAt:], uint64(ms))
	return compressAndFinish(out)
}

// compressAndFinish fails with ErrTooLarge if the batch has outgrown MaxBatchSize.
func compressAndFinish(b Batch) (Batch, error) {
	expanded := len(b)
	b, err := compress(b)
	if err != nil {
		return nil, err
	}
	if size := max(expanded, len(b)); size > MaxBatchSize {
		return nil, &TooLargeError{Size: int64(size), Limit: MaxBatchSize, Expanded: true}
	}
	b.finish()
	return b, nil
}

// EmptyBatch returns a batch that covers one offset and has no record. At the end of a compacted
// segment, it lets a reader reach the offset at which the next segment starts.
func EmptyBatch(offset int64) Batch {
	b := Batch(make([]byte, HeaderSize))
	b.SetBaseOffset(offset)
	b[magicAt] = magic
	for at := baseTimeAt; at < countAt; at++ {
		b[at] = 0xff // -1: no times, and no producer
	}
	b.finish()
	return b
}

package log

// Singles is a faster Reset and Next for what single appends write: batches of one uncompressed
// record, with no headers and in no transaction. It decodes such batches into records, and returns
// how many it decoded and the batches that remain. It stops at any other batch, at an incomplete
// or malformed one, and at one whose offset is not below end.
func (d *Decoder) Singles(records []Record, batches []byte, end int64) (n int, rest []byte) {
	for ; n < len(records) && len(batches) >= HeaderSize; n++ {
		b := Batch(batches)
		size, offset := b.Size(), b.BaseOffset()
		if b.attributes()&^appendTimeBit != 0 || b.count() != 1 || b.span() != 1 || size < HeaderSize || size > int64(len(b)) || offset >= end {
			break
		}
		ms := b.baseTime()
		if b.HasAppendTime() {
			ms = b.MaxTime()
		}
		b = b[:size]
		length, at := varint(b, HeaderSize)
		if length != size-int64(at) || length < 3 || b[at+1]|b[at+2] != 0 { // the deltas of its time and offset
			break
		}
		length, at = varint(b, at+3)
		key, at := field(b, at, length)
		length, at = varint(b, at)
		value, at := field(b, at, length)
		if at != len(b)-1 || b[at] != 0 { // the count of its headers
			break
		}
		r := &records[n]
		r.Offset, r.Time, r.Key, r.Value, r.Headers = offset, d.timeOf(ms), key, value, nil
		batches = batches[size:]
	}
	return n, batches
}

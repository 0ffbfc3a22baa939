package log

import (
	"errors"
	"time"

	"github.com/seglog/seglog/internal/reuse"
)

var errRecord = errors.New("a record is malformed")

// Decoder reads the records of one batch after another. Keys and values point into the
// batch or, if the batch is compressed, into a buffer that the Decoder owns. The Decoder
// overwrites that buffer only after a call to Recycle.
//
// An error from a Decoder means that the batch is malformed, even if its CRC matches.
type Decoder struct {
	rest []byte // the records not yet read
	left int

	baseOffset, span, lastDelta int64
	baseTime                    int64
	appendTime                  bool

	// The last timestamp decoded, cached because consecutive records mostly share it.
	// sinceNoTime is that timestamp minus NoTime, so that in a zero Decoder both fields
	// stand for NoTime.
	sinceNoTime int64
	time        time.Time

	recycling bool
	expanded  []byte
	headers   []Header
	names     map[string]string
}

// Recycle lets the Decoder overwrite the records that it has returned. In the middle of a
// batch, only their headers are overwritten.
func (d *Decoder) Recycle() {
	d.recycling = true
	if len(d.headers) > 0 {
		clear(d.headers) // their values point into batches, which they would keep in memory
		d.headers = reuse.Keep(d.headers, len(d.headers))
	}
	if !d.More() && len(d.expanded) > 0 {
		d.expanded = reuse.Keep(d.expanded, len(d.expanded))
	}
}

// Expanded is the number of bytes of decompressed records that the Decoder holds. Between
// batches, Recycle resets it to zero.
func (d *Decoder) Expanded() int { return len(d.expanded) }

// Reset starts decoding b, which must be a complete batch. A control batch, such as a
// transaction marker, yields no records.
func (d *Decoder) Reset(b Batch) error { return d.reset(b, maxExpanded) }

func (d *Decoder) reset(b Batch, limit int) error {
	d.rest, d.left = b[HeaderSize:], 0
	if b.attributes()&controlBit != 0 {
		return nil
	}
	if b.codec() != Uncompressed {
		if !d.recycling {
			d.expanded = nil
		}
		expanded, err := expand(b.codec(), d.expanded, d.rest, limit)
		if err != nil {
			return err
		}
		d.rest, d.expanded = expanded[len(d.expanded):], expanded
	}
	if b.count() < 0 || b.count() == 0 && len(d.rest) > 0 {
		return errors.New("the record count is wrong")
	}
	d.left, d.baseOffset, d.span, d.lastDelta = b.count(), b.BaseOffset(), b.span(), -1
	d.baseTime, d.appendTime = b.baseTime(), b.HasAppendTime()
	if d.appendTime {
		d.baseTime = b.MaxTime()
	}
	return nil
}

// Discard skips the remaining records of the batch, so that More returns false.
func (d *Decoder) Discard() { d.rest, d.left = nil, 0 }

// More reports whether the batch has another record.
func (d *Decoder) More() bool { return d.left > 0 }

// Skip passes over the records below offset without decoding their keys, values and headers.
// It leaves the batch's last record, and one whose length or offset is malformed, to Next.
func (d *Decoder) Skip(offset int64) {
	data, start, left, lastDelta := d.rest, 0, d.left, d.lastDelta // in registers
	for ; left > 1; left-- {
		size, at := varint(data, start)
		if size < 1 || size > int64(len(data)-at) {
			break
		}
		b := data[:at+int(size)]
		_, at = varint(b, at+1) // the timestamp
		delta, at := varint(b, at)
		valid := at <= len(b) && lastDelta < delta && delta < d.span
		if !valid || d.baseOffset+delta >= offset {
			break
		}
		start, lastDelta = len(b), delta
	}
	d.rest, d.left, d.lastDelta = data[start:], left, lastDelta
}

// Next decodes the next record into r.
func (d *Decoder) Next(r *Record) error {
	size, at := varint(d.rest, 0)
	if size < 1 || size > int64(len(d.rest)-at) {
		return d.fail()
	}
	b := d.rest[:at+int(size)]
	var timeDelta, offsetDelta, n int64
	if at+4 <= len(b) && be.Uint32(b[at:])&0x808080 == 0 { // three varints of a byte each, as is usual
		timeDelta, offsetDelta, n, at = zigzag(b[at+1]), zigzag(b[at+2]), zigzag(b[at+3]), at+4
	} else {
		timeDelta, at = varint(b, at+1)
		offsetDelta, at = varint(b, at)
		n, at = varint(b, at)
	}
	r.Key, at = field(b, at, n)
	n, at = varint(b, at)
	r.Value, at = field(b, at, n)
	r.Headers = nil
	if at < len(b) && b[at] == 0 { // a header count of zero
		at++
	} else {
		r.Headers, at = d.decodeHeaders(b, at)
	}
	d.rest = d.rest[len(b):]
	d.left--
	if at != len(b) || offsetDelta <= d.lastDelta || offsetDelta >= d.span {
		return d.fail()
	}
	if d.left == 0 && len(d.rest) > 0 { // bytes after the last record
		return d.fail()
	}
	if d.appendTime {
		timeDelta = 0
	}
	r.Offset, r.Time, d.lastDelta = d.baseOffset+offsetDelta, d.timeOf(d.baseTime+timeDelta), offsetDelta
	return nil
}

func (d *Decoder) timeOf(ms int64) time.Time {
	if ms-NoTime != d.sinceNoTime {
		d.setTime(ms)
	}
	return d.time
}

// setTime is apart so that timeOf is inlined.
//
//go:noinline
func (d *Decoder) setTime(ms int64) { d.sinceNoTime, d.time = ms-NoTime, Time(ms) }

func (d *Decoder) fail() error {
	d.Discard()
	return errRecord
}

func (d *Decoder) decodeHeaders(b []byte, at int) ([]Header, int) {
	count, at := varint(b, at)
	if count == 0 {
		return nil, at
	} else if count < 0 || count > int64(len(b)-at)/2 { // a header takes at least two bytes
		return nil, len(b) + 1
	}
	if spare := cap(d.headers) - len(d.headers); spare < int(count) {
		size := 2*cap(d.headers) + 1
		if !d.recycling {
			size = min(size, 256) // the caller keeps these, and may keep only one
		}
		d.headers = make([]Header, 0, max(size, int(count)))
	}
	first := len(d.headers)
	for range count {
		var key, value []byte
		var n int64
		n, at = varint(b, at)
		key, at = field(b, at, n)
		n, at = varint(b, at)
		value, at = field(b, at, n)
		if key == nil || at > len(b) {
			return nil, len(b) + 1
		}
		d.headers = append(d.headers, Header{Key: d.intern(key), Value: value})
	}
	return d.headers[first:len(d.headers):len(d.headers)], at
}

// intern returns key as a string. It caches the strings, since a log has few distinct
// header keys, and so avoids an allocation for each header.
func (d *Decoder) intern(key []byte) string {
	name, ok := d.names[string(key)]
	if ok {
		return name
	}
	if d.names == nil || len(d.names) >= 1024 {
		d.names = map[string]string{}
	}
	name = string(key)
	if len(name) <= 256 {
		d.names[name] = name
	}
	return name
}

// varint and field read at b[at], and return the position after what they read. On bad
// input they return len(b)+1, as do later calls given that position, so the caller needs
// only one check for a whole record.
// Both are small enough to be inlined, and must stay so.
func varint(b []byte, at int) (int64, int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(b)) && shift < 64; shift += 7 {
		c := b[at]
		u |= uint64(c&0x7f) << shift
		at++
		if c < 0x80 {
			return int64(u>>1 ^ -(u & 1)), at
		}
	}
	return 0, len(b) + 1
}

// field returns the next n bytes, or nil if n is -1.
func field(b []byte, at int, n int64) ([]byte, int) {
	switch {
	case n == -1:
		return nil, at
	case n < 0 || n > int64(len(b)-at):
		return nil, len(b) + 1
	}
	end := at + int(n)
	return b[at:end:end], end
}

func zigzag(c byte) int64 { return int64(c>>1) ^ -int64(c&1) }

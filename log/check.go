package log

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"time"
)

// Checked is a batch that someone else encoded, such as a Kafka producer, and that Check has accepted.
type Checked struct {
	batch        Batch
	earliest     int64 // of the records that have a timestamp
	hasKeys      bool
	firstKeyless int // -1 if every record has a key
}

var checkers = sync.Pool{New: func() any { return new(Decoder) }}

// Check accepts data if it is one batch that a producer may send: complete, with consecutive
// offsets, and in no transaction. It decodes every record. The result refers to data, whose
// header Check may correct, as a broker does.
//
// The error is ErrCorrupt if the CRC is wrong, errors.ErrUnsupported for an older
// format or an unknown codec, ErrTooLarge if the records decompress to more than limit bytes,
// ErrTimestamp for a time before 1970, and otherwise fs.ErrInvalid.
func Check(data []byte, limit int) (Checked, error) {
	b := Batch(data)
	if err := b.checkHeader(); err != nil {
		return Checked{}, err
	}
	if b.HasAppendTime() { // which is not the producer's to choose
		be.PutUint16(b[attributesAt:], b.attributes()&^appendTimeBit)
		b.finish()
	}
	d := checkers.Get().(*Decoder)
	defer func() {
		d.Discard()
		d.Recycle()
		checkers.Put(d)
	}()
	d.Recycle()
	if err := d.reset(b, min(max(limit, 0), maxExpanded)); errors.Is(err, errExpands) {
		return Checked{}, fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, min(limit, maxExpanded))
	} else if err != nil {
		return Checked{}, fmt.Errorf("the batch cannot be decompressed (%s): %w", err.Error(), fs.ErrInvalid)
	}
	c, latest := Checked{batch: b, earliest: math.MaxInt64, firstKeyless: -1}, NoTime
	for i := range b.count() {
		ms, hasKey, ok := d.checkNext(int64(i))
		switch {
		case !ok:
			return Checked{}, fmt.Errorf("record %d is malformed: %w", i, fs.ErrInvalid)
		case ms < NoTime:
			return Checked{}, &TimestampError{Index: i, Time: time.UnixMilli(ms), Limit: time.UnixMilli(0)}
		case ms != NoTime:
			c.earliest, latest = min(c.earliest, ms), max(latest, ms)
		}
		if hasKey {
			c.hasKeys = true
		} else if c.firstKeyless < 0 {
			c.firstKeyless = i
		}
	}
	if len(d.rest) > 0 {
		return Checked{}, fmt.Errorf("the batch has bytes after its last record: %w", fs.ErrInvalid)
	}
	b.SetBaseOffset(0)
	be.PutUint32(b[epochAt:], 0)
	if b.MaxTime() != latest { // some clients leave it unset
		be.PutUint64(b[maxTimeAt:], uint64(latest))
		b.finish()
	}
	return c, nil
}

func (b Batch) checkHeader() error {
	switch {
	case len(b) > magicAt && b[magicAt] != magic:
		return fmt.Errorf("the batch has magic %d, and not %d: %w", b[magicAt], magic, errors.ErrUnsupported)
	case len(b) < HeaderSize || b.Size() < HeaderSize || b.Size() > int64(len(b)):
		return fmt.Errorf("the batch is incomplete: %w", fs.ErrInvalid)
	case b.Size() < int64(len(b)):
		return fmt.Errorf("there is more than one batch: %w", fs.ErrInvalid)
	case b.crc() != b.checksum():
		return fmt.Errorf("%w: the batch's CRC does not match", ErrCorrupt)
	case b.codec() > Zstd:
		return fmt.Errorf("the batch has codec %d: %w", b.codec(), errors.ErrUnsupported)
	case b.attributes()&^(codecMask|appendTimeBit) != 0:
		return fmt.Errorf("the batch is transactional, a control batch or compacted: %w", fs.ErrInvalid)
	case b.count() <= 0 || int64(b.count()) != b.span():
		return fmt.Errorf("the batch has %d records for %d offsets: %w", b.count(), b.span(), fs.ErrInvalid)
	}
	return nil
}

// checkNext passes over the next record, which must have the given offset delta. Unlike Next, it
// allocates nothing for headers, of which a small compressed batch can hold millions.
func (d *Decoder) checkNext(wantDelta int64) (ms int64, hasKey, ok bool) {
	size, at := varint(d.rest, 0)
	if size < 1 || size > int64(len(d.rest)-at) {
		return 0, false, false
	}
	b := d.rest[:at+int(size)]
	d.rest = d.rest[len(b):]
	timeDelta, at := varint(b, at+1)
	offsetDelta, at := varint(b, at)
	next := func() (content []byte) {
		var n int64
		n, at = varint(b, at)
		content, at = field(b, at, n)
		return content
	}
	key, _ := next(), next()
	headers, at := varint(b, at)
	for ; headers > 0 && next() != nil; headers-- {
		next()
	}
	return d.baseTime + timeDelta, key != nil, offsetDelta == wantDelta && headers == 0 && at == len(b)
}

// HasKeys reports whether any record has a key.
func (c Checked) HasKeys() bool { return c.hasKeys }

// FirstKeyless returns the index of the first record that has no key, if there is one.
func (c Checked) FirstKeyless() (index int, found bool) { return c.firstKeyless, c.firstKeyless >= 0 }

// Accept is Encode for a batch that is already encoded. It applies the limits, and keeps the
// batch's codec. With AppendTime it sets the time, in the memory that Check was given.
func (e *Encoding) Accept(c Checked) (Batch, error) {
	b := c.batch
	switch limit := min(e.MaxSize, MaxBatchSize); {
	case b == nil:
		return nil, fmt.Errorf("the batch is not from Check: %w", fs.ErrInvalid)
	case int64(len(b)) > limit:
		return nil, &TooLargeError{Size: int64(len(b)), Limit: limit}
	case e.AppendTime && e.Now < 0:
		return nil, e.timestampError(0, &Record{})
	case e.AppendTime:
		b.SetAppendTime(e.Now)
	case b.HasAppendTime():
		return nil, fmt.Errorf("%w: an earlier append gave the batch LogAppendTime", ErrTimestamp)
	case c.earliest < e.Earliest || b.MaxTime() > e.Latest:
		return nil, e.firstTimestampError(b)
	}
	return b, nil
}

func (e *Encoding) firstTimestampError(b Batch) error {
	var d Decoder
	if err := d.Reset(b); err != nil {
		return err
	}
	for i := range b.count() {
		if ms, _, _ := d.checkNext(int64(i)); ms != NoTime && (ms < e.Earliest || ms > e.Latest) {
			return e.timestampError(i, &Record{Time: time.UnixMilli(ms)})
		}
	}
	return ErrTimestamp
}

package log

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/seglog/seglog/internal/crc32c"
)

// Skip returns the position of the first valid batch after the damage that starts at at,
// or end if there is none. end is a known batch boundary, or the end of the file with an
// upper bound for its offsets.
//
// A record's value can hold bytes that look like batches, so a matching CRC is not enough.
// Skip first tries to learn where the damaged batch ends from what is left of its header.
// Failing that, it accepts a run of batches only if the run's offsets fit between those of
// its neighbours, and the run does not appear to be the value of a record.
func (f *File) Skip(at, end Position) (Position, error) {
	from, known, err := f.extent(at, end)
	if err != nil {
		return end, err
	}
	var runs []run
	for from < end.Byte {
		start, err := f.findHeader(from, end.Byte)
		if err != nil {
			return end, err
		}
		r, err := f.follow(start, end.Byte)
		if err != nil {
			return end, err
		}
		from = max(r.end.Byte, start+1)
		if r.end.Byte == start {
			continue
		}
		if r.start == known && r.end.Offset <= end.Offset {
			return r.start, nil
		}
		runs = append(runs, r)
		if r.end.Byte-r.start.Byte > MaxBatchSize {
			break // too long to lie inside a batch
		}
	}
	next := end
	for _, r := range slices.Backward(runs) {
		if !r.fits(at, next) {
			continue
		}
		inner, err := f.isValue(r, at, next)
		if err != nil {
			return end, err
		}
		if !inner {
			next = r.start
		}
	}
	return next, nil
}

// run is a sequence of adjacent batches with matching CRCs and consecutive offsets.
type run struct{ start, end Position }

// fits reports whether r can lie between two boundaries. Damaged bytes on either
// side of r were once at least one batch, so r must leave at least one offset for them.
func (r run) fits(before, after Position) bool {
	if r.start.Offset <= before.Offset {
		return false
	}
	if r.end.Byte == after.Byte {
		return r.end.Offset <= after.Offset
	}
	return r.end.Offset < after.Offset
}

// extent returns the first byte that is not known to belong to the damaged batch. If the
// batch's end can be worked out, after is that position; otherwise after.Byte is -1.
func (f *File) extent(at, end Position) (from int64, after Position, err error) {
	data, err := f.readUpTo(make([]byte, HeaderSize), at.Byte)
	if err != nil || len(data) < HeaderSize {
		return end.Byte, end, err
	}
	b := Batch(data)

	// If the damage is outside the CRC, the batch ends where the CRC matches.
	buf := make([]byte, 32<<10)
	sum, summed := uint32(0), at.Byte+attributesAt // the CRC so far, and the byte it has reached
	for next, last := at.Byte+HeaderSize, min(end.Byte, at.Byte+MaxBatchSize); next <= last; next++ {
		if next, err = f.findHeader(next, last); err != nil {
			return 0, end, err
		}
		for summed < next {
			n := min(next-summed, int64(len(buf)))
			if data, err = f.readUpTo(buf[:n], summed); err != nil {
				return 0, end, err
			}
			sum, summed = crc32.Update(sum, crc32c.Table, data), summed+n
		}
		if sum == b.crc() {
			return next, Position{next, at.Offset + b.span()}, nil
		}
	}

	// Otherwise the length is likely right, if the fields around it are.
	if b.plausible() && b.BaseOffset() == at.Offset && int64(b.count()) == b.span() {
		next := at.Byte + b.Size()
		return next, Position{next, b.NextOffset()}, nil
	}
	return at.Byte + 1, Position{Byte: -1}, nil
}

// findHeader returns the first byte in [from, end) that could start a batch, or end.
func (f *File) findHeader(from, end int64) (int64, error) {
	buf := make([]byte, 4<<10)
	for from+HeaderSize <= end {
		data, err := f.readUpTo(buf[:min(end-from, int64(len(buf)))], from)
		if len(data) < HeaderSize {
			return end, err
		}
		for i := 0; i+HeaderSize <= len(data); i++ {
			skip := bytes.IndexByte(data[i+magicAt:], magic)
			if skip < 0 {
				break
			}
			i += skip
			b, start := Batch(data[i:]), from+int64(i)
			if b.plausible() && b.Size() <= end-start && b.countFitsOffsets() {
				return start, nil
			}
		}
		from += int64(len(data)) - HeaderSize + 1
	}
	return end, nil
}

func (b Batch) countFitsOffsets() bool { return b.count() >= 0 && int64(b.count()) <= b.span() }

// follow returns the run that starts at byte position start. The run may be empty.
func (f *File) follow(start, end int64) (run, error) {
	r := run{start: Position{Byte: start}, end: Position{Byte: start}}
	for buf := make([]byte, 16<<10); r.end.Byte < end && r.end.Byte-start <= MaxBatchSize; {
		data, _, err := f.Read(buf, r.end, end)
		if isNoBatch(err) {
			break
		} else if err != nil {
			return r, err
		}
		for len(data) > 0 {
			var b Batch
			b, data = First(data)
			if r.end.Byte == start {
				r.start.Offset = b.BaseOffset()
			} else if b.BaseOffset() != r.end.Offset {
				return r, nil
			}
			r.end = Position{r.end.Byte + b.Size(), b.NextOffset()}
		}
	}
	return r, nil
}

// isValue reports whether r appears to lie inside a record's key or value: the bytes just
// before r are a length prefix that covers r and ends before the boundary after.
func (f *File) isValue(r run, before, after Position) (bool, error) {
	if r.end.Byte == after.Byte && r.end.Offset == after.Offset {
		return false, nil
	}
	from := max(before.Byte, r.start.Byte-binary.MaxVarintLen32)
	data, err := f.readUpTo(make([]byte, r.start.Byte-from), from)
	for i := range data {
		size, n := binary.Varint(data[i:])
		if i+n == len(data) && size >= r.end.Byte-r.start.Byte && size < after.Byte-r.start.Byte {
			return true, nil
		}
	}
	return false, err
}

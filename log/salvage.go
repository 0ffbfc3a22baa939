package log

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/seglog/seglog/internal/crc32c"
)

// Skip returns where good batches resume after the damage at a position, or end
// if none do. End is a known boundary, or the end of the file with an upper
// bound for its offsets.
//
// A value can hold bytes that look like batches, so a matching CRC proves
// nothing. Skip first tries to learn the extent of the damaged batch from what is
// left of its header. Failing that, it takes a run of batches only if its
// offsets fit between its neighbours' and no record claims it as a value.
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
		if from = max(r.end.Byte, start+1); r.end.Byte == start {
			continue
		}
		if r.start == known && r.end.Offset <= end.Offset {
			return r.start, nil
		}
		if runs = append(runs, r); r.end.Byte-r.start.Byte > MaxBatchSize {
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

// run is batches with matching CRCs and offsets that follow on.
type run struct{ start, end Position }

// fits reports whether r can lie between two boundaries. Damaged bytes on either
// side of it were at least one batch, which took at least one offset.
func (r run) fits(before, after Position) bool {
	if r.start.Offset <= before.Offset {
		return false
	}
	if r.end.Byte == after.Byte {
		return r.end.Offset <= after.Offset
	}
	return r.end.Offset < after.Offset
}

// extent returns the first byte that is not known to belong to the damaged batch
// and, if its header can be believed, the position that follows it.
func (f *File) extent(at, end Position) (from int64, after Position, err error) {
	data, err := f.readUpTo(make([]byte, HeaderSize), at.Byte)
	if err != nil || len(data) < HeaderSize {
		return end.Byte, end, err
	}
	b := Batch(data)

	// If the damage is outside the CRC, the batch ends where the CRC matches.
	sum, summed, buf := uint32(0), at.Byte+attributesAt, make([]byte, 32<<10)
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
	if b.sane() && b.BaseOffset() == at.Offset && int64(b.count()) == b.span() {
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
			if b := Batch(data[i:]); b.sane() && b.Size() <= end-from-int64(i) && b.count() >= 0 && int64(b.count()) <= b.span() {
				return from + int64(i), nil
			}
		}
		from += int64(len(data)) - HeaderSize + 1
	}
	return end, nil
}

// follow returns the run that starts at a byte, which may be empty.
func (f *File) follow(start, end int64) (run, error) {
	r := run{start: Position{Byte: start}, end: Position{Byte: start}}
	for buf := make([]byte, 16<<10); r.end.Byte < end && r.end.Byte-start <= MaxBatchSize; {
		data, _, err := f.Read(buf, r.end, end)
		if errors.Is(err, ErrCorrupt) {
			break
		} else if err != nil {
			return r, err
		}
		for len(data) > 0 {
			var b Batch
			if b, data = First(data); r.end.Byte == start {
				r.start.Offset = b.BaseOffset()
			} else if b.BaseOffset() != r.end.Offset {
				return r, nil
			}
			r.end = Position{r.end.Byte + b.Size(), b.NextOffset()}
		}
	}
	return r, nil
}

// isValue reports whether the bytes before r are the length of a field that
// holds it and ends before the next boundary.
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

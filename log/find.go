package log

import (
	"runtime"
	"runtime/debug"

	"github.com/seglog/seglog/internal/vfs"
)

// Find returns where the batch with an offset starts, and its size. It follows the
// headers from an earlier batch, which starts at from.Byte and ends with from.Offset,
// and looks no further than the byte end. stride is the likely size of the batches
// between, or 0.
//
// It is a short cut that checks no CRC, and Read must check what it finds. The size
// is 0 if the file is not mapped, if the offsets do not run on without a break, or if
// a batch on the way is not one uncompressed record.
func (f *File) Find(offset int64, from Position, end, stride int64) (at Position, size int64) {
	f.mapped.RLock()
	defer f.mapped.RUnlock()
	data := f.mappedLocked(from.Byte)
	if len(data) == 0 || offset <= from.Offset || end <= from.Byte {
		return at, 0
	}
	data = data[:min(end-from.Byte, int64(len(data)))]
	var fault error // which a Read will meet again
	defer vfs.Guard(debug.SetPanicOnFault(true), &fault)
	if stride > 0 {
		warm(data, offset-from.Offset, stride)
	}
	b := Batch(data)
	if !b.sane() || b.NextOffset() != from.Offset+1 {
		return at, 0
	}
	for b.NextOffset() <= offset {
		next := b[min(b.Size(), int64(len(b))):]
		if !b.sizeIsStatedTwice() || !next.sane() || next.BaseOffset() != b.NextOffset() {
			return at, 0
		}
		b = next
	}
	if b.Size() > int64(len(b)) {
		return at, 0
	}
	return Position{Byte: from.Byte + int64(len(data)-len(b)), Offset: b.BaseOffset()}, b.Size()
}

// sizeIsStatedTwice reports whether b is one record whose own length agrees with the
// header's. Without that or a CRC, a damaged length could lead to a batch inside a value.
func (b Batch) sizeIsStatedTwice() bool {
	size, at := varint(b, HeaderSize)
	return b.count() == 1 && b.codec() == Uncompressed && size > 0 && size == b.Size()-int64(at)
}

// warm touches the headers of so many batches, if each is of the size stride, and
// then the batch that follows. The processor waits for these loads together. It would
// wait for those of Find one by one, as each header says where the next is.
func warm(data []byte, batches, stride int64) {
	const line, most = 64, 1 << 10
	if batches > 32 {
		return
	}
	var sum byte
	at, end := int64(0), min(batches*stride+min(stride, most), int64(len(data))-HeaderSize)
	for ; at < min(batches*stride, end); at += stride {
		sum += data[at] + data[at+HeaderSize]
	}
	for ; at < end+HeaderSize && at < int64(len(data)); at += line {
		sum += data[at]
	}
	runtime.KeepAlive(sum)
}

package log

import (
	"runtime/debug"

	"github.com/seglog/seglog/internal/prefetch"
	"github.com/seglog/seglog/internal/vfs"
)

// Find returns the position and size of the batch that holds offset. It follows the length
// fields from an earlier batch, which starts at from.Byte and whose last offset is
// from.Offset, and looks no further than byte position end. stride is the likely size of
// the batches in between, or 0 if that is unknown.
//
// Find is a fast path that checks no CRC, so the caller must use Read on the result. A size
// of 0 means that the caller must search with Read: the file is not mapped, the offsets are
// not consecutive, or a batch on the way is not a single uncompressed record.
func (f *File) Find(offset int64, from Position, end, stride int64) (at Position, size int64) {
	f.mapped.RLock()
	defer f.mapped.RUnlock()
	data := f.mappedLocked(from.Byte)
	if len(data) == 0 || offset <= from.Offset || end <= from.Byte {
		return at, 0
	}
	data = data[:min(end-from.Byte, int64(len(data)))]
	var fault error // ignored, since the caller's Read will hit the same fault
	defer vfs.Guard(debug.SetPanicOnFault(true), &fault)
	if stride > 0 {
		prefetchHeaders(data, offset-from.Offset, stride)
	}
	b := Batch(data)
	if !b.plausible() || b.NextOffset() != from.Offset+1 {
		return at, 0
	}
	for b.NextOffset() <= offset {
		next := b[min(b.Size(), int64(len(b))):]
		if !b.sizeIsStatedTwice() || !next.plausible() || next.BaseOffset() != b.NextOffset() {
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
// header's. Find checks no CRC, so without this check a damaged length could lead it into a
// record's value, to bytes that only look like a batch.
func (b Batch) sizeIsStatedTwice() bool {
	size, at := varint(b, HeaderSize)
	return b.count() == 1 && b.codec() == Uncompressed && size > 0 && size == b.Size()-int64(at)
}

// prefetchHeaders prefetches the headers of the next batches, assuming that each is stride bytes
// long, and then the start of the batch that follows them. The processor overlaps these cache
// misses. Find alone would take them one by one, as each header says where the next is.
func prefetchHeaders(data []byte, batches, stride int64) {
	const mostBatches, mostBytes = 32, 1 << 10
	if batches > mostBatches {
		return
	}
	for i := int64(0); i <= batches && i*stride < int64(len(data)); i++ {
		b, size := data[i*stride:], int64(HeaderSize+2) // with the record's length
		if i == batches {
			size = min(stride, mostBytes)
		}
		prefetch.Bytes(b[:min(size, int64(len(b)))])
	}
}

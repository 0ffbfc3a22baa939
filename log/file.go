package log

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/bits"
	"os"
	"sync"

	"github.com/seglog/seglog/internal/crc32c"
	"github.com/seglog/seglog/internal/prefetch"
	"github.com/seglog/seglog/internal/vfs"
)

// Position is a boundary between batches: its byte position in the file, and the offset
// that follows the batches before it.
type Position struct{ Byte, Offset int64 }

// File reads a .log file. It is safe for concurrent use, and the bytes that it
// returns are always copies.
type File struct {
	path    vfs.Path
	file    vfs.File
	patchAt int64
	patch   []byte
	// unmappedReads keeps reads away from the mapping.
	unmappedReads bool

	mapped struct {
		sync.RWMutex // held to copy out of the mapping, and to replace it
		vfs.Mapping
		size int64
	}
}

// Open opens a .log file for reading. A missing file is reported as ErrCorrupt, since
// callers open only segments that should exist.
func Open(path string) (*File, error) {
	at := vfs.At(path)
	file, err := at.Open(os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &CorruptError{Path: at.String(), Offset: -1, Reason: "the segment is missing"}
	} else if err != nil {
		return nil, err
	}
	return &File{path: at, file: file}, nil
}

// Patch makes reads return patch from byte position at, and end of file after it. The file
// on disk does not change. Call Patch before any read.
func (f *File) Patch(at int64, patch []byte) { f.patchAt, f.patch = at, patch }

// Map memory-maps the first size bytes for reading. If the system refuses, reads keep
// using system calls.
func (f *File) Map(size int64) { f.remap(size, false) }

// DisableMappedReads makes every read a system call, even if the file is mapped. Call it before any read.
func (f *File) DisableMappedReads() { f.unmappedReads = true }

func (f *File) remap(size int64, writable bool) (ok bool) {
	var mapping vfs.Mapping
	if size > 0 && bits.UintSize == 64 { // logs would exhaust a 32-bit address space
		mapping, _ = f.file.Map(int(size), writable) // on failure, fall back to system calls
	}
	if mapping == nil {
		size = 0
	}
	f.mapped.Lock()
	old := f.mapped.Mapping
	f.mapped.Mapping, f.mapped.size = mapping, size
	f.mapped.Unlock()
	if old != nil {
		_ = old.Close() // fails only for a range that was never mapped
	}
	return mapping != nil
}

// Size is the length of the file, with any space reserved at its end.
func (f *File) Size() (int64, error) { return f.file.Size() }

// Close releases the file.
func (f *File) Close() error {
	f.remap(0, false)
	return f.file.Close()
}

// ReadAt reads raw bytes, as io.ReaderAt does.
func (f *File) ReadAt(p []byte, at int64) (int, error) {
	if f.patch != nil && at+int64(len(p)) > f.patchAt {
		return f.readPatched(p, at)
	}
	if f.readMapped(p, at) {
		return len(p), nil
	}
	// If the mapped read faulted, the system call tells a short file from a failed disk.
	return f.file.ReadAt(p, at)
}

func (f *File) readMapped(p []byte, at int64) bool {
	f.mapped.RLock()
	defer f.mapped.RUnlock()
	if f.unmappedReads || len(p) == 0 || at+int64(len(p)) > f.mapped.size {
		return false
	}
	// A read of this size is probably one batch, and in no cache. A copy would have fewer loads in flight.
	if 2<<10 < len(p) && len(p) < 32<<10 {
		data := f.mappedLocked(at)
		prefetch.Bytes(data[:min(len(p), len(data))])
	}
	_, err := f.mapped.ReadAt(p, at)
	return err == nil
}

// mappedLocked returns the mapped memory, not a copy, from byte position from onward.
// Read it only under vfs.Guard.
func (f *File) mappedLocked(from int64) []byte {
	if f.unmappedReads || from < 0 || from >= f.mapped.size {
		return nil
	}
	data := f.mapped.Bytes()
	return data[min(from, int64(len(data))):]
}

func (f *File) readPatched(p []byte, at int64) (n int, err error) {
	if at < f.patchAt {
		if n, err = f.file.ReadAt(p[:f.patchAt-at], at); err != nil {
			return n, err
		}
	}
	n += copy(p[n:], f.patch[min(at+int64(n)-f.patchAt, int64(len(f.patch))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// readUpTo is like ReadAt, but returns a short result in place of io.EOF.
func (f *File) readUpTo(p []byte, at int64) ([]byte, error) {
	n, err := f.ReadAt(p, at)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return p[:n], nil
}

// Read returns complete batches from between at and byte position end, each with a
// matching CRC: as many as fit the capacity of buf, and at least one. If the first is too
// large for buf, it is returned in new memory. If the first is damaged, the error is a
// *CorruptError. If it is intact but in another format, the error is errors.ErrUnsupported.
//
// The CRC does not cover base offsets. If the batches' offsets are consecutive from
// at.Offset, next is the offset after the last batch. Otherwise next is -1, and the caller
// must decide whether the jump is a real gap or corruption.
func (f *File) Read(buf []byte, at Position, end int64) (batches []byte, next int64, err error) {
	if cap(buf) < HeaderSize {
		buf = make([]byte, HeaderSize)
	}
	data, err := f.readUpTo(buf[:min(int64(cap(buf)), end-at.Byte)], at.Byte)
	if err != nil {
		return nil, -1, err
	}
	first := Batch(data)
	if !first.plausible() || first.Size() > end-at.Byte {
		return nil, -1, f.badHeader(at, first, end)
	}
	if first.Size() > int64(len(data)) {
		if data, err = f.readLarge(at, first); err != nil {
			return nil, -1, err
		}
	}
	valid, next := f.check(data, at)
	if valid == 0 {
		return nil, -1, f.Corrupt(at, badCRC)
	}
	return data[:valid], next, nil
}

// check returns the length of the valid batches at the start of data, which was read from
// at, and the next offset as Read defines it.
func (f *File) check(data []byte, at Position) (valid int, next int64) {
	// A large read is probably part of a sequential scan. Prefetch the bytes that follow it
	// while computing the CRCs: the two take about as long, and the processor overlaps them.
	const largeRead = 16 << 10
	ahead := data
	if len(data) >= largeRead {
		f.mapped.RLock()
		defer f.mapped.RUnlock()
		if rest := f.mappedLocked(at.Byte + int64(len(data))); len(rest) >= len(data) {
			ahead = rest
		}
	}
	next = at.Offset
	for b := Batch(data); b.plausible() && b.Size() <= int64(len(b)); b = data[valid:] {
		if crc32c.SumBefore(b[attributesAt:b.Size()], ahead[valid:]) != b.crc() {
			break
		}
		valid += int(b.Size())
		if b.BaseOffset() == next {
			next = b.NextOffset()
		} else {
			next = -1
		}
	}
	return valid, next
}

const badCRC = "the CRC does not match"

// readLarge reads a batch that did not fit the caller's buffer. A damaged length
// must not cost a large allocation, so the CRC of a long batch is first checked in pieces.
func (f *File) readLarge(at Position, header Batch) ([]byte, error) {
	const trusted = 1 << 20
	if header.Size() > trusted {
		sum := crc32.New(crc32c.Table)
		if _, err := io.Copy(sum, io.NewSectionReader(f, at.Byte+attributesAt, header.Size()-attributesAt)); err != nil {
			return nil, err
		}
		if sum.Sum32() != header.crc() {
			return nil, f.Corrupt(at, badCRC)
		}
	}
	data, err := f.readUpTo(make([]byte, header.Size()), at.Byte)
	if err == nil && int64(len(data)) < header.Size() {
		return nil, f.Corrupt(at, "the file ends inside a batch")
	}
	return data, err
}

func (f *File) badHeader(at Position, b Batch, end int64) error {
	if err := f.checkFormat(at, b, end); err != nil {
		return err
	}
	err := f.Corrupt(at, "the batch header is damaged")
	switch {
	case b.legacy():
		err.Reason, err.Legacy = fmt.Sprintf("the magic byte is %d, not %d", b[magicAt], magic), true
	case len(b) < HeaderSize:
		err.Reason = "the file ends where a batch should be"
	case b.Size() < HeaderSize || b.Size() > min(end-at.Byte, MaxBatchSize):
		err.Reason = fmt.Sprintf("a batch cannot be %d bytes long here", b.Size())
	}
	return err
}

// Corrupt returns the error for damage at a position in this file.
func (f *File) Corrupt(at Position, reason string) *CorruptError {
	return &CorruptError{Path: f.path.String(), Position: at.Byte, Offset: at.Offset, Reason: reason}
}

// Header returns the batch header at a byte position, or nil if the bytes there cannot be
// a header. It does not check the CRC.
func (f *File) Header(at int64) (Batch, error) {
	data, err := f.readUpTo(make([]byte, HeaderSize), at)
	if !Batch(data).plausible() {
		return nil, err
	}
	return data, nil
}

// DataEnd returns the position after the file's last non-zero byte, or from if that is
// greater. It tells data from preallocated space, which reads as zeros.
func (f *File) DataEnd(from int64) (int64, error) {
	end, err := f.Size()
	if err != nil || end <= from {
		return from, err
	}
	buf := make([]byte, min(end-from, int64(len(zeros))))
	for end > from {
		start := max(from, end-int64(len(buf)))
		data, err := f.readUpTo(buf[:end-start], start)
		if err != nil {
			return 0, err
		}
		if !bytes.Equal(data, zeros[:len(data)]) {
			return start + int64(len(bytes.TrimRight(data, "\x00"))), nil
		}
		end = start
	}
	return from, nil
}

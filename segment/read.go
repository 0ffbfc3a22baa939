package segment

import (
	"errors"
	"fmt"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Seek is a position to pass to Read when the byte position of the offset is not known.
// Read then looks the offset up in the index.
var Seek = log.Position{Byte: -1}

// Read returns batches whose CRCs and offsets it has checked, and the position after them.
// The first batch is the one that holds offset or, if offset is in a gap, the next. at is
// Seek, or the position that the previous Read returned. The batches are in buf, unless the
// first is too large for it. At the end of the segment, Read returns no batches.
func (s *Segment) Read(buf []byte, at log.Position, offset int64) ([]byte, log.Position, error) {
	return s.read(buf, at, offset, false)
}

// Get is like Read from Seek, but for a point lookup: it reads only as far as it must to
// return the batch that holds offset.
func (s *Segment) Get(buf []byte, offset int64) ([]byte, log.Position, error) {
	return s.read(buf, Seek, offset, true)
}

func (s *Segment) read(buf []byte, at log.Position, offset int64, one bool) ([]byte, log.Position, error) {
	batches, next, err := s.readOnce(buf, at, offset, one)
	retry := s.evictAfterFault(err)
	if retry {
		batches, next, err = s.readOnce(buf, at, offset, one)
	}
	return batches, next, s.faultAsCorruption(err)
}

// evictAfterFault closes a finished segment's files if err is a memory fault, and reports
// whether it did. The caller should then retry, since reopening rebuilds the indexes. Only
// a mapped index can cause that error: reads of the .log fall back to system calls.
func (s *Segment) evictAfterFault(err error) bool {
	if err == nil || !errors.Is(err, vfs.ErrFault) || !s.Finished() {
		return false
	}
	return s.evict() == nil
}

// faultAsCorruption reports a memory fault as corruption of the index.
func (s *Segment) faultAsCorruption(err error) error {
	if err != nil && errors.Is(err, vfs.ErrFault) {
		return &log.CorruptError{Path: s.path(OffsetIndex), Offset: -1, Reason: err.Error() + "; opening the partition again rebuilds its indexes"}
	}
	return err
}

func (s *Segment) readOnce(buf []byte, at log.Position, offset int64, one bool) ([]byte, log.Position, error) {
	f, err := s.acquireFor(one)
	if err != nil {
		return nil, at, err
	}
	defer s.release()
	r := s.newReader(f)
	if at != Seek {
		return r.read(buf, at, index.None, offset)
	}
	at, entry, until, err := r.locate(offset)
	if err != nil {
		return nil, Seek, err
	}
	if one && until-at.Byte < int64(cap(buf)) {
		buf = buf[:0:max(until-at.Byte, 0)] // a digest does not prove that an index is in order
	}
	batches, next, err := r.read(buf, at, entry, offset)
	if errors.Is(err, log.ErrCorrupt) {
		// The damage may lie between the index entry and an intact batch with the offset.
		if at, err = r.seekPastDamage(offset); err == nil {
			return r.read(buf, at, index.None, offset)
		}
	}
	return batches, next, err
}

// reader reads the part of a .log that was there when the reader was made.
type reader struct {
	*files
	base int64
	end  log.Position
	// gaps means that the segment has gaps, and an index entry for the batch after each.
	gaps bool
	// gapFreeFrom is set by a scan, which has no index yet to check a gap against. The scan
	// accepts any gap that ends at or below this offset.
	gapFreeFrom int64
	unmapped    bool
}

func (s *Segment) newReader(f *files) reader {
	end := s.End()
	return reader{files: f, base: s.base, end: end, gaps: s.gaps.Load(), unmapped: s.dir.ReadOnly || s.dir.NoMappedReads}
}

// locate returns the position from which to read for offset. If from.Offset is not known to
// be right, entry is the index entry against which to check the batch there. The batch that
// holds offset probably ends at or before byte position until.
func (r *reader) locate(offset int64) (from log.Position, entry index.Entry, until int64, err error) {
	before, after, err := r.offsets.AroundOffset(offset)
	if err != nil {
		return from, before, 0, err
	}
	from, until = log.Position{Byte: max(before.Position, 0), Offset: r.base}, r.end.Byte
	var stride int64
	if after != index.None && after.Position < until {
		until = after.Position
		stride = (after.Position - before.Position) / max(after.LastOffset-before.LastOffset, 1)
	}
	// If the entries are far apart, the batches are probably large, and each has an entry.
	const short = 8 << 10
	areFar := until-from.Byte > short
	if areFar {
		if size, _ := r.sizeIfHolds(after, offset); size > 0 { // a read that needs this header meets any error again
			return log.Position{Byte: until, Offset: r.base}, after, until + size, nil
		}
	}
	if before != index.None {
		known := log.Position{Byte: before.Position, Offset: before.LastOffset}
		if at, size := r.log.Find(offset, known, r.end.Byte, stride); size > 0 {
			return at, index.None, at.Byte + size, nil
		}
		// Where each read is a system call, a short run of batches is read without a look at the header
		// after it, and only about as far as the offset should lie.
		if r.unmapped && stride > 0 && offset < after.LastOffset && !areFar {
			return from, before, min(until, from.Byte+(offset-before.LastOffset+2)*stride), nil
		}
	}
	if !areFar {
		if size, err := r.sizeIfHolds(after, offset); size > 0 || err != nil {
			return log.Position{Byte: until, Offset: r.base}, after, until + size, err
		}
	}
	return from, before, until, nil
}

// sizeIfHolds returns the size of the batch that entry locates if that holds offset, and otherwise 0.
func (r *reader) sizeIfHolds(entry index.Entry, offset int64) (int64, error) {
	if entry == index.None || entry.Position >= r.end.Byte {
		return 0, nil
	}
	header, err := r.log.Header(entry.Position)
	if header == nil || header.BaseOffset() > offset || header.NextOffset() != entry.LastOffset+1 {
		return 0, err
	}
	return header.Size(), nil
}

// read is Read from a known position, or from the batch that entry locates.
func (r *reader) read(buf []byte, at log.Position, entry index.Entry, offset int64) ([]byte, log.Position, error) {
	for at.Byte < r.end.Byte {
		data, next, err := r.log.Read(buf, at, r.end.Byte)
		if err != nil {
			return nil, at, err
		}
		offsetsChecked := next >= 0 && !r.gaps && entry == index.None
		if offsetsChecked && log.Batch(data).NextOffset() > offset {
			return data, log.Position{Byte: at.Byte + int64(len(data)), Offset: next}, nil
		}
		from, to := 0, 0
		for to < len(data) {
			b, _ := log.First(data[to:])
			if r.gaps || entry.LastOffset >= 0 || b.BaseOffset() != at.Offset {
				if err := r.checkOffset(b, at, entry); err != nil && from == to {
					return nil, at, err
				} else if err != nil {
					break // the next read reports it
				}
				entry = index.None
			}
			at = log.Position{Byte: at.Byte + int64(len(b)), Offset: b.NextOffset()}
			to += len(b)
			if at.Offset <= offset {
				from = to
			}
		}
		if from < to {
			return data[from:to], at, nil
		}
	}
	if at.Offset < r.end.Offset && !r.gaps {
		return nil, at, r.missing(at)
	}
	return nil, log.Position{Byte: at.Byte, Offset: max(at.Offset, r.end.Offset)}, nil
}

// checkOffset checks the base offset of b, which its CRC does not cover, against
// the index entry for it or else against the batch before.
func (r *reader) checkOffset(b log.Batch, at log.Position, entry index.Entry) (err error) {
	if entry.LastOffset < 0 && r.gaps {
		if _, entry, err = r.offsets.AroundPosition(at.Byte); err != nil {
			return err
		}
	}
	want := at.Offset
	if entry.LastOffset >= 0 && entry.Position == at.Byte {
		want = entry.LastOffset + 1 - (b.NextOffset() - b.BaseOffset())
	}
	if b.BaseOffset() != want {
		return r.log.Corrupt(at, fmt.Sprintf("the batch says it starts at offset %d, not %d", b.BaseOffset(), want))
	}
	return nil
}

func (r *reader) missing(at log.Position) *log.CorruptError {
	return r.log.Corrupt(at, fmt.Sprintf("offsets %d to %d are missing", at.Offset, r.end.Offset-1))
}

// seekPastDamage returns the position of the first batch that ends after offset, skipping
// earlier damage. If offset itself is in a damaged range, that damage is the error.
func (r *reader) seekPastDamage(offset int64) (log.Position, error) {
	from, err := r.indexedBatchBefore(offset)
	if err != nil {
		return from, err
	}
	for p, err := range r.walk(from) {
		switch {
		case err != nil:
			return from, err
		case p.end.Offset <= offset:
		case p.damage != nil:
			return from, p.damage
		default:
			return log.Position{Byte: p.at.Byte, Offset: p.batch.BaseOffset()}, nil
		}
	}
	return r.end, nil
}

package segment

import (
	"errors"
	"iter"
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// piece is a valid batch, or a damaged range.
type piece struct {
	at, end log.Position
	batch   log.Batch // valid until the next piece
	damage  *log.CorruptError
}

// walk yields every piece from at to the reader's end. It yields damage as a piece, and
// continues after it. An error is an I/O error, and ends the walk.
func (r *reader) walk(at log.Position) iter.Seq2[piece, error] {
	return func(yield func(piece, error) bool) {
		buf := make([]byte, max(0, min(r.end.Byte-at.Byte, scanBuffer)))
		var data []byte
		for at.Byte < r.end.Byte {
			p := piece{at: at}
			var err error
			if len(data) == 0 {
				data, _, err = r.log.Read(buf, at, r.end.Byte)
			}
			if err == nil {
				p.batch, data = log.First(data)
				p.end = log.Position{Byte: at.Byte + int64(len(p.batch)), Offset: p.batch.NextOffset()}
				err = r.checkOffsetRange(p, data)
			}
			if damage, ok := errors.AsType[*log.CorruptError](err); ok {
				p.batch, p.damage, data = nil, damage, nil
				p.end, err = r.skip(at)
			}
			if !yield(p, err) || err != nil {
				return
			}
			at = p.end
		}
		mayEndInGap := r.gaps || r.end.Offset <= r.gapFreeFrom
		if at.Offset < r.end.Offset && !mayEndInGap {
			yield(piece{at: at, end: r.end, damage: r.missing(at)}, nil)
		}
	}
}

const scanBuffer = 128 << 10

// checkOffsetRange checks that a batch's offsets are possible at its position in the segment.
// next has the batches after it that have been read, if any.
func (r *reader) checkOffsetRange(p piece, next log.Batch) (err error) {
	fitsIndexEntry := p.end.Offset-1-r.base <= math.MaxInt32 && p.at.Byte <= math.MaxInt32
	if p.end.Offset > r.end.Offset || !fitsIndexEntry {
		return r.log.Corrupt(p.at, "the batch lies outside the range of its segment")
	}
	if base := p.batch.BaseOffset(); p.at.Offset < base && base <= r.gapFreeFrom {
		// This looks like an allowed gap. But if the next batch starts where this one would
		// end without the gap, then this batch's base offset is corrupt.
		if len(next) == 0 {
			next, err = r.log.Header(p.end.Byte)
		}
		if next == nil || next.BaseOffset() != p.at.Offset+p.end.Offset-base {
			return err
		}
	}
	return r.checkOffset(p.batch, p.at, index.None)
}

// skip returns where valid batches resume after the damage that starts at at. The next
// intact batch that has an index entry bounds the search.
func (r *reader) skip(at log.Position) (log.Position, error) {
	for from := at.Byte + 1; ; {
		_, entry, err := r.offsets.AroundPosition(from)
		if err != nil {
			return at, err
		}
		if entry == index.None || entry.Position >= r.end.Byte {
			return r.log.Skip(at, r.end)
		}
		if start, ok, err := r.indexedBatch(entry); err != nil {
			return at, err
		} else if ok {
			return r.log.Skip(at, start)
		}
		from = entry.Position + 1
	}
}

// indexedBatchBefore returns the start of the last intact batch that has an index entry and
// ends before offset, or else the start of the file.
func (r *reader) indexedBatchBefore(offset int64) (log.Position, error) {
	for {
		entry, _, err := r.offsets.AroundOffset(offset)
		if err != nil || entry == index.None {
			return log.Position{Offset: r.base}, err
		}
		if start, ok, err := r.indexedBatch(entry); ok || err != nil {
			return start, err
		}
		offset = entry.LastOffset
	}
}

// indexedBatch returns the start of the batch that entry locates. ok is false if the batch
// is damaged, or does not match the entry.
func (r *reader) indexedBatch(entry index.Entry) (_ log.Position, ok bool, err error) {
	if entry.Position >= r.end.Byte {
		return log.Position{}, false, nil
	}
	data, _, err := r.log.Read(nil, log.Position{Byte: entry.Position}, r.end.Byte)
	if err != nil {
		if errors.Is(err, errors.ErrUnsupported) { // a wrong entry may point into a record's value
			err = nil
		}
		return log.Position{}, false, ignoreDamage(err)
	}
	b := log.Batch(data)
	return log.Position{Byte: entry.Position, Offset: b.BaseOffset()}, b.NextOffset() == entry.LastOffset+1, nil
}

func ignoreDamage(err error) error {
	if errors.Is(err, log.ErrCorrupt) {
		return nil
	}
	return err
}

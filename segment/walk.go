package segment

import (
	"errors"
	"iter"
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// piece is a good batch, or the damage between two.
type piece struct {
	at, end log.Position
	batch   log.Batch // valid until the next piece
	damage  *log.CorruptError
}

// walk yields all that lies between a position and the reader's end. Its errors
// are those of the system: damage is a piece like any other.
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
				err = r.checkPlace(p)
			}
			if errors.As(err, &p.damage) {
				p.batch, data = nil, nil
				p.end, err = r.skip(at)
			}
			if !yield(p, err) || err != nil {
				return
			}
			at = p.end
		}
		if at.Offset < r.end.Offset && !r.gaps && r.end.Offset > r.denseFrom {
			yield(piece{at: at, end: r.end, damage: r.missing(at)}, nil)
		}
	}
}

const scanBuffer = 128 << 10

// checkPlace checks that the offsets of a batch are right for where it lies.
func (r *reader) checkPlace(p piece) error {
	if p.end.Offset > r.end.Offset || p.end.Offset-1-r.base > math.MaxInt32 || p.at.Byte > math.MaxInt32 {
		return r.log.Corrupt(p.at, "the batch lies outside the range of its segment")
	}
	if base := p.batch.BaseOffset(); p.at.Offset < base && base <= r.denseFrom {
		// A gap, unless the next batch shows that this one was moved up by damage.
		next, err := r.log.Header(p.end.Byte)
		if next == nil || next.BaseOffset() != p.at.Offset+p.end.Offset-base {
			return err
		}
	}
	return r.checkOffset(p.batch, p.at, index.None)
}

// skip returns where good batches resume after damage.
func (r *reader) skip(at log.Position) (log.Position, error) {
	for from := at.Byte + 1; ; {
		_, entry, err := r.offsets.AroundPosition(from)
		if err != nil {
			return at, err
		}
		if entry == index.None || entry.Position >= r.end.Byte {
			return r.log.Skip(at, r.end)
		}
		if anchor, ok, err := r.anchor(entry); err != nil {
			return at, err
		} else if ok {
			return r.log.Skip(at, anchor)
		}
		from = entry.Position + 1
	}
}

// anchorBefore returns the last boundary that the index proves among the batches
// that end before offset, or the start of the file.
func (r *reader) anchorBefore(offset int64) (log.Position, error) {
	for {
		entry, _, err := r.offsets.AroundOffset(offset)
		if err != nil || entry == index.None {
			return log.Position{Offset: r.base}, err
		}
		if anchor, ok, err := r.anchor(entry); ok || err != nil {
			return anchor, err
		}
		offset = entry.LastOffset
	}
}

// anchor returns the boundary before the batch that entry locates, if that is intact.
func (r *reader) anchor(entry index.Entry) (_ log.Position, ok bool, err error) {
	if entry.Position >= r.end.Byte {
		return log.Position{}, false, nil
	}
	data, _, err := r.log.Read(nil, log.Position{Byte: entry.Position}, r.end.Byte)
	if err != nil {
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

package partition

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/seglog/seglog/log"
)

// checkCut refuses a truncation that would keep records of a committed transaction
// but not its marker, which would hide them. An abort marker may go: seglog writes
// no marker, so nothing can commit those records later.
//
// It may wait for the store, so it runs before the truncation takes its locks. What
// is appended meanwhile is in no transaction.
func (p *Partition) checkCut(cut int64) error {
	v, ownFrom := p.view.Load(), p.ownFrom()
	if cut <= v.start || cut >= ownFrom {
		return nil
	}
	if err := errors.Join(p.writable(), p.needStore(v, cut)); err != nil {
		return err
	}
	err := p.checkCutIn(v, cut, ownFrom)
	if stands, _ := p.stands(v, err); !stands {
		return errMoved
	}
	return err
}

func (p *Partition) checkCutIn(v *view, cut, ownFrom int64) error {
	commits, err := p.commitsIn(v, Range{From: cut, To: ownFrom})
	if !commits && !errors.Is(err, ErrCorrupt) { // damage may have been a marker
		return err
	}
	s := splits{cut: cut, open: map[int64]int64{}}
	for b, err := range p.batches(v, Range{From: v.start, To: ownFrom}) {
		if errors.Is(err, ErrCorrupt) && !commits && len(s.open) == 0 {
			break // with no sign of a transaction, damage must not keep other damage from being cut away
		} else if err != nil {
			return fmt.Errorf("cannot tell whether a cut at %d would split one of Kafka's transactions; "+
				"repair the log if it is damaged, and try again: %w", cut, err)
		}
		if s.note(b, v.start); len(s.open) == 0 && b.NextOffset() >= cut {
			break
		}
	}
	return s.refusal()
}

// commitsIn reports whether a commit marker lies in a range.
func (p *Partition) commitsIn(v *view, r Range) (bool, error) {
	for b, err := range p.batches(v, r) {
		if err != nil {
			return false, err
		}
		if _, committed, _ := b.Marker(); committed {
			return true, nil
		}
	}
	return false, nil
}

// batches yields those of both tiers in a range, and maybe a few after it. Each is
// valid until the next.
func (p *Partition) batches(v *view, r Range) iter.Seq2[log.Batch, error] {
	return func(yield func(log.Batch, error) bool) {
		var pl place
		for buf, from := make([]byte, 64<<10), r.From; from < min(r.To, v.end()); from = max(from, pl.at.Offset) {
			batches, err := pl.read(context.Background(), p, v, buf, from)
			if err != nil {
				yield(nil, err)
				return
			}
			for len(batches) > 0 {
				var b log.Batch
				if b, batches = log.First(batches); !yield(b, nil) {
					return
				}
			}
		}
	}
}

// splits follows a log's transactions in order, to find those that a cut falls inside.
// A Range here runs from a committed transaction's first offset to just past its marker.
type splits struct {
	cut   int64
	open  map[int64]int64 // for each producer, the first offset of the transaction that it is in
	split Range           // one that the cut falls inside
	runs  []Range         // the latest, merged where they overlap, so a cut is possible at each end
}

func (s *splits) inside(r Range) bool { return r.From < s.cut && s.cut < r.To }

func (s *splits) note(b log.Batch, start int64) {
	if producer, ok := b.Transaction(); ok {
		if len(s.open) == 0 {
			s.runs = s.runs[:0]
		}
		if _, begun := s.open[producer]; !begun {
			s.open[producer] = max(b.BaseOffset(), start)
		}
	} else if producer, committed, ok := b.Marker(); ok {
		if first, begun := s.open[producer]; begun && committed {
			s.commit(Range{From: first, To: b.NextOffset()})
		}
		delete(s.open, producer)
	}
}

func (s *splits) commit(r Range) {
	if s.inside(r) && !s.inside(s.split) {
		s.split = r
	}
	n := len(s.runs)
	for ; n > 0 && s.runs[n-1].To > r.From; n-- {
		r.From = min(r.From, s.runs[n-1].From)
	}
	s.runs = append(s.runs[:n], r)
}

func (s *splits) refusal() error {
	for _, run := range s.runs {
		if s.inside(run) {
			return fmt.Errorf("a cut at %d would hide records below it, of the Kafka transaction that starts at offset %d and commits at %d; "+
				"cut at %d or at %d, the nearest offsets that split none: %w", s.cut, s.split.From, s.split.To-1, run.From, run.To, fs.ErrInvalid)
		}
	}
	return nil
}

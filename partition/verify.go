package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/segment"
	"github.com/seglog/seglog/tier"
)

// Damage is a part of a file that cannot be read.
type Damage struct {
	Path string
	// Position and Bytes locate it in a .log. Bytes is 0 where data is missing.
	Position, Bytes int64
	// Offsets are those that cannot be read because of it. There are none for an
	// index, a seal or another side file.
	Offsets Range
	Reason  string
	// SavedAs is where Repair put the bytes.
	SavedAs string
}

func (d Damage) String() string {
	if d.Offsets.From == d.Offsets.To {
		return fmt.Sprintf("%s: %s", d.Path, d.Reason)
	}
	return fmt.Sprintf("%s: offsets %d to %d, %d bytes at byte %d: %s", d.Path, d.Offsets.From, d.Offsets.To-1, d.Bytes, d.Position, d.Reason)
}

// Report is what Verify or Repair found.
type Report struct {
	// Batches and Records count those that are whole.
	Segments         int
	Batches, Records int64
	Damage           []Damage
}

// Lost returns the offsets that the damage covers, in order.
func (r *Report) Lost() (lost []Range) {
	for _, d := range r.Damage {
		if last := len(lost) - 1; last >= 0 && lost[last].To == d.Offsets.From {
			lost[last].To = d.Offsets.To
		} else if d.Offsets.From < d.Offsets.To {
			lost = append(lost, d.Offsets)
		}
	}
	return lost
}

// note adds the damage to a side file that err describes. Any other error it returns.
func (r *Report) note(err error) error {
	corrupt, ok := errors.AsType[*CorruptError](err)
	if !ok {
		return err
	}
	r.Damage = append(r.Damage, Damage{Path: corrupt.Path, Position: corrupt.Position, Reason: corrupt.Reason})
	return nil
}

// add takes in the findings for a segment of a log that starts at start. It sorts
// their damage, and returns the entries that it made for that.
func (r *Report) add(found segment.Findings, start int64) []Damage {
	slices.SortStableFunc(found.Damage, func(a, b segment.Damage) int { return cmp.Compare(a.From.Byte, b.From.Byte) })
	r.Segments, r.Batches, r.Records = r.Segments+1, r.Batches+found.Batches, r.Records+found.Records
	_ = r.note(found.Stale) // which is nil or damage
	for _, d := range found.Damage {
		r.Damage = append(r.Damage, Damage{
			Path: d.Cause.Path, Position: d.From.Byte, Bytes: d.To.Byte - d.From.Byte,
			Offsets: Range{From: max(d.From.Offset, start), To: max(d.To.Offset, start)}, Reason: d.Cause.Reason,
		})
	}
	return r.Damage[len(r.Damage)-len(found.Damage):]
}

// VerifyOptions configure Verify.
type VerifyOptions struct {
	_ [0]func() // not comparable, so that a field of any type can join

	// Tier is the log's store, from which each segment that is only there is
	// downloaded and checked. Without it Verify checks what is local, and if that is
	// whole but not all, the error is ErrUnavailable.
	Tier tier.Store
}

// Verify checks every batch, index, seal and side file in dir. It writes nothing,
// and works beside a live writer. If it finds damage, the report lists it all
// and the error is ErrCorrupt.
func Verify(ctx context.Context, dir string, opts VerifyOptions) (Report, error) {
	var report Report
	p, err := Open(dir, Options{ReadOnly: true, Tier: opts.Tier})
	if err != nil {
		// Without its checkpoint or its settings, the log cannot be read at all.
		_ = report.note(err)
		return report, err
	}
	err = errors.Join(p.verify(ctx, &report), p.Close())
	if n := len(report.Damage); err == nil && n > 0 {
		err = fmt.Errorf("%w: %v (%d in all); restore the files or run Repair", ErrCorrupt, report.Damage[0], n)
	} else if err == nil && opts.Tier == nil && len(p.view.Load().coldOnly()) > 0 {
		err = cold.ErrNoStore
	}
	return report, opError("verify", dir, err)
}

func (p *Partition) verify(ctx context.Context, report *Report) error {
	if err := p.verifySideFiles(report); err != nil {
		return err
	}
	end, stream := p.view.Load().end(), p.cold.source.NewStream(p.view.Load().home.Label, true)
	for offset := int64(0); ; {
		v, err := p.readView(ctx)
		if err != nil {
			return err
		}
		var found segment.Findings
		seg, entries := v.segments[v.find(offset)], v.coldFrom(offset)
		next, last := seg.End().Offset, seg == v.active()
		if len(entries) > 0 && p.opts.Tier != nil {
			next, last = entries[0].Next, false
			found, err = stream.Verify(ctx, entries)
		} else {
			found, err = seg.Verify(ctx)
		}
		if v.cutting && last {
			found.Stale = nil // the truncation replaces its indexes
		}
		var suspicion error // a writer that drops or cuts a segment makes it look damaged
		if len(found.Damage) > 0 || found.Stale != nil {
			suspicion = ErrCorrupt
		}
		if stands, failure := p.stands(v, errors.Join(err, suspicion)); !stands {
			continue
		} else if err != nil || !errors.Is(failure, suspicion) {
			return failure
		}
		report.add(found, v.start)
		if offset = next; last || offset > end {
			return nil
		}
	}
}

func (p *Partition) verifySideFiles(report *Report) error {
	p.tail.mu.Lock()
	s := p.watcher.last
	p.tail.mu.Unlock()
	if s.foreign {
		return report.note(p.checkRecoveryPoint(s))
	}
	for _, err := range s.badSeals {
		_ = report.note(err) // which is damage
	}
	for _, seg := range s.sealed {
		if base := seg.Base(); base < s.stored.Mark.Segment && !s.listing.hasFile(base, segment.Seal) && !s.lacks(seg) {
			_ = report.note(sidefile.Corrupt(p.dir.File(base, segment.Seal), "it is missing, and the next Open rebuilds it"))
		}
	}
	err := p.verifySlots(report, checkpointKind, checkpointName)
	err = errors.Join(err, p.verifySlots(report, settingsKind, settingsName))
	for _, name := range s.listing.cursors() {
		err = errors.Join(err, p.verifySlots(report, cursorKind, name))
	}
	return err
}

// verifySlots reports a slot that is damaged each time it looks, as one that a
// live writer is filling is not.
func (p *Partition) verifySlots(report *Report, kind sidefile.Kind, name string) error {
	const looks = 5
	var damage error
	for range looks {
		state, err := kind.ReadSlots(p.path(name))
		if errors.Is(err, fs.ErrNotExist) || err == nil && state.Damage == nil {
			return nil
		}
		damage = errors.Join(err, state.Damage)
	}
	return report.note(damage)
}

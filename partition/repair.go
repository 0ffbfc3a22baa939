package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/partition/internal/repair"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/partition/internal/watch"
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
	// Unknown means that no file shows whether Offsets has lost records. If the end of the log
	// is unknown, Offsets.To is Latest.
	Unknown bool
}

func (d Damage) String() string {
	if d.Offsets.From == d.Offsets.To || d.Unknown && d.Offsets.To == Latest {
		return fmt.Sprintf("%s: %s", d.Path, d.Reason)
	} else if d.Unknown {
		return fmt.Sprintf("%s: offsets %d to %d: %s", d.Path, d.Offsets.From, d.Offsets.To-1, d.Reason)
	}
	return fmt.Sprintf("%s: offsets %d to %d, %d bytes at byte %d: %s", d.Path, d.Offsets.From, d.Offsets.To-1, d.Bytes, d.Position, d.Reason)
}

// Report is what Verify or Repair found.
type Report struct {
	// Batches and Records count those that are undamaged.
	Segments         int
	Batches, Records int64
	Damage           []Damage
}

func publicReport(found *repair.Report) Report {
	r := Report{Segments: found.Segments, Batches: found.Batches, Records: found.Records}
	for _, d := range found.Damage {
		r.Damage = append(r.Damage, Damage{
			Path: d.Path, Position: d.Position, Bytes: d.Bytes, Offsets: Range(d.Offsets), Reason: d.Reason, SavedAs: d.SavedAs, Unknown: d.Unknown,
		})
	}
	return r
}

// Lost returns the offsets whose records are known to be unreadable, in order.
func (r *Report) Lost() []Range { return r.ranges(false) }

// Unknown returns the offsets that may have lost records, in order. Those that can still be
// read are kept, but may be records that a truncation had replaced. If the end of the log is
// unknown, the last range ends at Latest.
func (r *Report) Unknown() []Range { return r.ranges(true) }

func (r *Report) ranges(unknown bool) (merged []Range) {
	byOffset := func(a, b Damage) int { return cmp.Compare(a.Offsets.From, b.Offsets.From) }
	for _, d := range slices.SortedFunc(slices.Values(r.Damage), byOffset) {
		if d.Unknown != unknown || d.Offsets.From >= d.Offsets.To {
			continue
		}
		if last := len(merged) - 1; last >= 0 && merged[last].To >= d.Offsets.From {
			merged[last].To = max(merged[last].To, d.Offsets.To)
		} else {
			merged = append(merged, d.Offsets)
		}
	}
	return merged
}

// VerifyOptions configure Verify.
type VerifyOptions struct {
	_ [0]func() // not comparable, so that a later release can add a field of any type

	// Tier is the log's store, from which each evicted segment is downloaded and
	// checked. Without it, Verify checks the local files only. If those are undamaged
	// but some segments are evicted, the error is ErrUnavailable.
	Tier tier.Store
}

// Verify checks every batch, index, seal and side file in dir. It writes nothing,
// and works beside a live writer. If it finds damage, the report lists it all
// and the error is ErrCorrupt.
func Verify(ctx context.Context, dir string, opts VerifyOptions) (Report, error) {
	var found repair.Report
	p, err := Open(dir, Options{ReadOnly: true, Tier: opts.Tier})
	if err != nil {
		// Without its checkpoint or its settings, the log cannot be read at all.
		_ = found.Note(err)
		return publicReport(&found), err
	}
	watcher, _ := p.source.(*watch.Watcher)
	coldReads := p.coldReads
	if opts.Tier == nil {
		coldReads = nil
	}
	err = errors.Join(repair.Verify(ctx, watcher, coldReads, &found), p.Close())
	report := publicReport(&found)
	switch {
	case err != nil:
	case len(report.Damage) > 0:
		err = fmt.Errorf("%w: %v (%d in all); restore the files or run partition.Repair (seglog repair)", ErrCorrupt, report.Damage[0], len(report.Damage))
	case opts.Tier == nil && len(watcher.Current().Load().Evicted()) > 0:
		err = cold.ErrNoStore
	}
	return report, opError("verify", dir, err)
}

// RepairOptions configure Repair.
type RepairOptions struct {
	_ [0]func() // not comparable, so that a later release can add a field of any type

	// Tier is the log's store. Repair loses no record that the store has undamaged: it
	// evicts a damaged segment whose object is good, and finds the evicted segments again
	// if the manifest or the checkpoint is lost. Where Repair needs the store and has
	// none, it stops with ErrUnavailable.
	Tier tier.Store
	// Cold extends the repair to the evicted segments that hold any of these offsets,
	// such as the Lost of a report from Verify. Each is downloaded and, if its object
	// is damaged or missing, uploaded again with what is readable. The next Retain
	// deletes the old object, unless it was inherited.
	Cold []Range
	// TrustTier says that Tier is all that is left of the log's store, so Repair does not
	// refuse it for being empty or an old copy. If Tier is in fact the wrong store, or is
	// not mounted, Repair then discards records that the real store still has.
	TrustTier bool
}

// Repair removes what is damaged in dir, so that the rest can be used. Afterwards every
// acknowledged record is at its own offset with its own bytes, or lies in the report's Lost
// or Unknown. Lost offsets become a gap. If records were discarded or anything is unknown, the
// partition gets a new ID. The damaged bytes move to files that end in ".damaged".
//
// Repair needs the writer's lock, and room for a copy of one segment. If it is interrupted,
// run it again: the report then covers both runs. docs/recovery.md says what is done about
// each kind of file.
func Repair(ctx context.Context, dir string, opts RepairOptions) (Report, error) {
	guest := Options{MustExist: true, Guest: true, Tier: opts.Tier}
	checked, err := guest.check(dir)
	if err != nil {
		return Report{}, opError("repair", dir, err)
	}
	converted := repair.Options{Engine: checked, Store: cold.Store{Tier: opts.Tier}, TrustStore: opts.TrustTier}
	for _, offsets := range opts.Cold {
		converted.Cold = append(converted.Cold, snapshot.Range(offsets))
	}
	var found repair.Report
	if err := repair.Repair(ctx, converted, &found); err != nil {
		return publicReport(&found), opError("repair", dir, err)
	}
	checked, err = guest.check(dir) // the first is bound to the directory handle that Repair closed
	if err == nil {
		err = repair.Finish(checked)
	}
	return publicReport(&found), opError("repair", dir, err)
}

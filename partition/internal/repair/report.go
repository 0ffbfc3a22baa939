package repair

import (
	"cmp"
	"errors"
	"slices"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Damage reaches users as partition.Damage.
type Damage struct {
	Path            string
	Position, Bytes int64
	Offsets         snapshot.Range
	Reason, SavedAs string
}

// Report reaches users as partition.Report.
type Report struct {
	Segments         int
	Batches, Records int64
	Damage           []Damage
}

// Note adds the damage to a side file that err describes. It returns any other error.
func (r *Report) Note(err error) error {
	corrupt, ok := errors.AsType[*log.CorruptError](err)
	if !ok {
		return err
	}
	r.Damage = append(r.Damage, Damage{Path: corrupt.Path, Position: corrupt.Position, Reason: corrupt.Reason})
	return nil
}

// noteAll is Note for errors that are each nil or damage.
func (r *Report) noteAll(damage ...error) {
	for _, err := range damage {
		_ = r.Note(err)
	}
}

// addSegment adds the findings for a segment of a log that starts at start. It sorts
// found.Damage, and returns the report's entries for it in the same order.
func (r *Report) addSegment(found segment.Findings, start int64) []Damage {
	slices.SortStableFunc(found.Damage, func(a, b segment.Damage) int { return cmp.Compare(a.From.Byte, b.From.Byte) })
	r.Segments++
	r.Batches += found.Batches
	r.Records += found.Records
	r.noteAll(found.Stale)
	for _, d := range found.Damage {
		r.Damage = append(r.Damage, Damage{
			Path: d.Cause.Path, Position: d.From.Byte, Bytes: d.To.Byte - d.From.Byte,
			Offsets: snapshot.Range{From: max(d.From.Offset, start), To: max(d.To.Offset, start)}, Reason: d.Cause.Reason,
		})
	}
	return r.Damage[len(r.Damage)-len(found.Damage):]
}

// isDamaged reports whether a segment's records or its indexes are damaged.
func isDamaged(found segment.Findings) bool { return len(found.Damage) > 0 || found.Stale != nil }

package repair

import (
	"cmp"
	"errors"
	"slices"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Damage reaches users as partition.Damage. The journal stores it as JSON.
type Damage struct {
	Path     string         `json:"Path"`
	Position int64          `json:"Position"`
	Bytes    int64          `json:"Bytes"`
	Offsets  snapshot.Range `json:"Offsets"`
	Reason   string         `json:"Reason"`
	SavedAs  string         `json:"SavedAs"`
	Unknown  bool           `json:"Unknown"`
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

// unknown adds a range, unless it is empty, of which no file shows whether it has lost records.
func (r *Report) unknown(path string, offsets snapshot.Range, reason string) {
	if offsets.From < offsets.To {
		r.Damage = append(r.Damage, Damage{Path: path, Offsets: offsets, Reason: reason, Unknown: true})
	}
}

func (r *Report) hasUnknown() bool {
	return slices.ContainsFunc(r.Damage, func(d Damage) bool { return d.Unknown })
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
		if d.Cause.Reason == segfile.Replaced {
			replaced := &r.Damage[len(r.Damage)-1]
			replaced.Offsets.From, replaced.Unknown = max(d.Cause.Offset, start), true
		}
	}
	return r.Damage[len(r.Damage)-len(found.Damage):]
}

// isDamaged reports whether a segment's records or its indexes are damaged.
func isDamaged(found segment.Findings) bool { return len(found.Damage) > 0 || found.Stale != nil }

package repair

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition/internal/meta"
)

// The journal is a side file with the lost and unknown ranges of a repair that has not finished.

const (
	journalName               = "seglog.repair"
	journalKind sidefile.Kind = "RPAR"
)

func (r *repair) journalPath() vfs.Path { return meta.Root(r.dir).Join(journalName) }

// loadJournal reads what an interrupted repair had found.
func (r *repair) loadJournal() error {
	payload, err := journalKind.Read(r.journalPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return r.report.Note(err)
	}
	return json.Unmarshal(payload, &r.journal)
}

// saveJournal makes the ranges in the report durable.
func (r *repair) saveJournal() error {
	added := without(r.report.Damage, r.journal)
	if len(added) == 0 {
		return nil
	}
	journal := slices.Concat(r.journal, added)
	payload, _ := json.Marshal(journal) // cannot fail
	if err := r.journalPath().ReplaceFile(bytes.NewReader(journalKind.Wrap(nil, payload))); err != nil {
		return err
	}
	r.journal = journal
	return r.lock.Sync()
}

// reportJournal adds the ranges that only an earlier run found to the report, and puts the
// unknown ranges last.
func (r *repair) reportJournal() {
	var known, unknown []Damage
	for _, d := range slices.Concat(without(r.journal, r.report.Damage), r.report.Damage) {
		if d.Unknown {
			unknown = append(unknown, d)
		} else {
			known = append(known, d)
		}
	}
	r.report.Damage = slices.Concat(known, unknown)
}

// without returns the entries of list that have a range, which no entry of known has.
func without(list, known []Damage) []Damage {
	seen := map[Damage]bool{}
	for _, d := range known {
		seen[Damage{Offsets: d.Offsets, Unknown: d.Unknown}] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(d Damage) bool {
		return d.Offsets.From == d.Offsets.To || seen[Damage{Offsets: d.Offsets, Unknown: d.Unknown}]
	})
}

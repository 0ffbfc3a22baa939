package repair

import (
	"math"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/scan"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// A directory with none of seglog's side files is adopted as it is, and its gaps pass for those of
// Kafka's compaction. Only Kafka's indexes show that it had more, and adoption replaces them.

// checkNotAdopted reports what the files do not confirm, before the engine adopts them.
func (r *offline) checkNotAdopted() error {
	c, err := scan.InferCheckpoint(r.dir, r.files, 0)
	if err != nil {
		return err
	}
	// If a writer has left its lock file, this is no directory of Kafka's, but has lost its side files.
	if !r.lock.CreatedFile() {
		r.startIsUnknown(0, c.Start)
		r.endIsUnknown(c.Synced.Offset, "the checkpoint is lost")
	}
	for _, base := range r.files.AllBases() {
		if err := r.confirmNotAdopted(base); err != nil {
			return err
		}
	}
	return r.saveJournal()
}

// confirmNotAdopted reports the offsets that a segment may have had after its last batch.
func (r *offline) confirmNotAdopted(base int64) error {
	path, next := meta.SegmentFile(r.dir, base, segment.Log), r.files.LogAfter(base, math.MaxInt64)
	if !r.files.HasFile(base, segment.Log) {
		r.report.unknown(path.String(), snapshot.Range{From: base, To: next}, indexWithoutLog)
		return nil
	}
	end, err := r.dir.LastBatch(base)
	if err != nil {
		return scan.ExplainLegacy(err)
	}
	file, err := log.Open(path.Ref())
	if err != nil {
		return err
	}
	defer file.Close()
	dataEnd, err := file.DataEnd(end.Byte)
	if err != nil {
		return err
	}
	last, entries, err := r.lastTimeEntry(base)
	after := snapshot.Range{From: end.Offset, To: next}
	switch {
	case dataEnd > end.Byte && next == math.MaxInt64: // in any other segment, the online phase reports them as lost
		r.report.unknown(path.String(), after, "it ends with bytes that are no batch, so the end of the log is unknown")
	case dataEnd <= end.Byte && entries > 0 && last.LastOffset >= end.Offset:
		r.report.unknown(path.String(), after, "its time index has a later record, so records may be missing")
	}
	return err
}

const indexWithoutLog = "it is missing, although an index of it is here"

// verifyNotAdopted reports each .log after the first that only its indexes show. Those before
// it may be the remains of a deletion.
func verifyNotAdopted(r *scan.Result, report *Report) error {
	for _, base := range r.Listing.AllBases() {
		if base < r.Checkpoint.Start || r.Listing.HasFile(base, segment.Log) {
			continue
		}
		// A running broker may have been renaming the files.
		now, err := meta.List(r.Dir)
		if err != nil {
			return err
		}
		if !now.HasFile(base, segment.Log) && now.HasFile(base, segment.TimeIndex) {
			report.noteAll(sidefile.Corrupt(r.Dir.File(base, segment.Log), indexWithoutLog))
		}
	}
	return report.Note(r.CheckRecoveryPoint())
}

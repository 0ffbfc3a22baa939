package repair

import (
	"encoding/json"
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

func at(base, position, offset int64) meta.Position {
	return meta.Position{Segment: base, Position: log.Position{Byte: position, Offset: offset}}
}

func TestWhichEndsLieBeyondTheCheckpoint(t *testing.T) {
	synced := at(10, 500, 15)
	for end, want := range map[meta.Position]bool{
		at(10, 500, 15): false,
		at(10, 400, 14): false, // the .log has lost a batch
		at(10, 500, 99): false, // the last batch's offset is damaged
		at(0, 1000, 10): false, // the active .log is missing
		at(10, 600, 16): true,
		at(10, 400, 16): true, // other batches, after a truncation
		at(15, 0, 15):   true,
		at(0, 1200, 12): true, // an earlier segment has become the active one
	} {
		require.Equal(t, want, isBeyond(end, &meta.Checkpoint{Synced: synced}), "%+v", end)
	}
}

func uploads(epoch uint64, bases ...int64) (entries cold.Entries) {
	for _, base := range bases {
		entries = append(entries, cold.Entry{Layout: segment.Layout{Info: segment.Info{Base: base, Next: base + 10}}, Epoch: epoch})
	}
	return entries
}

func TestUploadsEndWhereATruncationReplacedOne(t *testing.T) {
	store := &storeContents{objects: map[int64][]storedSegment{0: {{epoch: 0}}, 10: {{epoch: 1}, {epoch: 0}}}}
	require.Equal(t, uploads(0, 0), store.beforeReplaced(uploads(0, 0, 10, 20)))
	require.Equal(t, uploads(1, 0, 10), store.beforeReplaced(uploads(1, 0, 10)))
}

func TestAnUploadIsConfirmedByALaterSeal(t *testing.T) {
	entries := uploads(0, 0, 10, 20, 30)
	r := &offline{repair: &repair{dir: new(segment.Dir), report: new(Report)}, trust: lost}
	r.seals = map[int64]segment.Info{10: entries[1].Info}
	require.Equal(t, entries, r.confirmed(entries, 0))
	require.Len(t, r.report.Damage, 1)
	require.True(t, r.report.Damage[0].Unknown)
	require.Equal(t, snapshot.Range{From: 20, To: 40}, r.report.Damage[0].Offsets)
}

func TestTheReportHasEachRangeOfTheJournalOnce(t *testing.T) {
	first := Damage{Offsets: snapshot.Range{From: 1, To: 2}}
	second := Damage{Offsets: snapshot.Range{From: 5, To: 6}}
	end := Damage{Offsets: snapshot.Range{From: 9, To: 99}, Unknown: true}
	file := Damage{Path: "an index"}
	r := &repair{journal: []Damage{end, first, second}, report: &Report{Damage: []Damage{file, second}}}
	r.reportJournal()
	require.Equal(t, []Damage{first, file, second, end}, r.report.Damage)
}

func TestErrorsOfTheDiskKeepTheirCause(t *testing.T) {
	failedSync := errors.Join(log.ErrUnknownOutcome, &fs.PathError{Op: "sync", Path: "a.log", Err: syscall.EIO})
	require.ErrorIs(t, explain(failedSync), syscall.EIO)
	require.NotErrorIs(t, explain(failedSync), log.ErrUnknownOutcome)
	require.ErrorIs(t, explain(&fs.PathError{Op: "write", Path: "a.log", Err: syscall.ENOSPC}), errs.ErrFull)
}

func TestTheJournalKeepsItsSpelling(t *testing.T) {
	got, err := json.Marshal(Damage{})
	require.NoError(t, err)
	require.JSONEq(t, `{"Path":"","Position":0,"Bytes":0,"Offsets":{"From":0,"To":0},"Reason":"","SavedAs":"","Unknown":false}`, string(got))
}

// Package repair finds damage in a partition (Verify), and removes it (Repair).
//
// Repair has one rule: afterwards, every acknowledged record is at its own offset with its own
// bytes, or lies in a range that the report calls lost or unknown. It holds because each part
// of the offsets is either confirmed by a file, or reported:
//
//	part             confirmed by                                    otherwise
//	below the start  the checkpoint, or a remote manifest            unknown (checkpoint.go)
//	from the end on  a checkpoint that ends where every file does    unknown (checkpoint.go)
//	a cold segment   the checkpoint, or the seal of a later upload   unknown (manifest.go)
//	a local .log     its seal, or its time index                     unknown (confirm.go)
//	a batch          its CRC, and its neighbours' offsets            lost    (online.go, object.go)
//
// A report with anything unknown comes with an epoch that the log has never had, so an ID and
// an offset never name two records. The package partition tests the rule under every pair of faults.
//
// A repair has two phases. The offline phase works on the side files, until the directory can
// be opened. The online phase opens an engine, verifies the segments and the objects, and
// replaces the damaged ones through engine.Edit. Neither the engine nor tiering knows that a
// repair is running.
//
// Invariants:
//
//  1. Verify writes nothing.
//  2. A readable record keeps its offset, and an offset reported as lost is not given out again.
//  3. Damaged bytes are copied to a quarantine file before they are removed.
//  4. A record that the store has whole is not lost. An object counts as lost only if two
//     downloads agree, and the store is shown to be the log's own and not an old copy.
//  5. A range is in the journal before the change that hides it. So an interrupted repair can
//     be run again, and then reports what both runs found.
//
// The package has no mutex: each call runs in one goroutine. Repair holds the directory's
// writer lock through both phases.
package repair

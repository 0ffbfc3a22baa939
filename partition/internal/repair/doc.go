// Package repair finds damage in a partition (Verify), and removes it (Repair).
//
// A repair has two phases. The offline phase works on the side files alone, until the
// directory can be opened. The online phase opens an engine, verifies the segments and the
// objects, and replaces the damaged ones through engine.Edit. Neither the engine nor tiering
// knows that a repair is running.
//
// Invariants:
//
//  1. Verify writes nothing.
//  2. A readable record keeps its offset, and a lost offset is never given out again.
//  3. Damaged bytes are copied to a quarantine file before they are removed.
//  4. A record that the store has whole is not lost. An object counts as lost only if two
//     downloads agree, and the store is shown to be the log's own and not an old copy.
//  5. An interrupted repair can be run again.
//
// The package has no mutex: each call runs in one goroutine. Repair holds the directory's
// writer lock through both phases.
package repair

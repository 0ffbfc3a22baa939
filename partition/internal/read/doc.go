// Package read reads the records of a log from both tiers: in order, by offset and by time.
// It works on a snapshot.Source, so it serves the writer and a read-only partition alike.
//
// Invariants:
//
//  1. Every batch is checked against its CRC before a record of it is returned.
//  2. After each read from a file or a store, snapshot.ShouldRetry decides whether the
//     result counts. So a drop, an eviction or a truncation never looks like damage.
//  3. A reader that has returned records which a truncation then removes gets ErrTruncated.
//  4. The records of a Kafka transaction that did not commit are never returned.
//
// The package has no locks. A Log is safe for concurrent use, and a Reader is not.
package read

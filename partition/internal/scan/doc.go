// Package scan finds out what a partition's directory holds: its checkpoint, its segments
// and where the log ends. A watcher publishes the Result as it is. The engine first makes
// the disk agree with it. The package also knows the directories that Kafka writes.
//
// Invariants:
//
//  1. A scan writes nothing, so it is safe beside a writer and on a damaged log.
//  2. Below the synced position, a broken batch or a missing .log is damage, which stays
//     in the Result for reads to report. Above it, the log ends at the first broken batch.
//  3. A seal is written only once its segment and the next segment's name are durable, so
//     a scan moves the synced position past every valid seal.
//
// The package has no locks. A Result needs one caller at a time.
package scan

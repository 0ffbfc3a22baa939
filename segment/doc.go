// Package segment joins one .log file to its two indexes: append, search, seal
// and recover. It is a building block of package partition.
//
// A segment is active, then finished, then sealed, and never goes back:
//
//	Dir.Create ───────────┐
//	Dir.Scan → Activate → Append → Finish → Save
//	Dir.Sealed, Dir.Rebuild ─────────────────┘
//
// An active segment takes appends and keeps its files open. A finished segment's .log
// never changes again. Its files are opened when a read needs them, and the process keeps
// only a limited number of finished segments open. A sealed segment also has a .seal file,
// which records its offsets, size and index digests, so that it can be opened without
// reading the .log.
//
// # Invariants
//
//  1. A read returns only batches below End, and checks their CRCs and base offsets.
//  2. The .log is the only source of records. The indexes and the seal can be rebuilt from
//     it, and an index file is used only as far as it matches its digest (see Vouch).
//  3. An invalid batch below the synced position is damage: reads of its offsets fail, and
//     reads of other offsets succeed. An invalid batch at or above the synced position is a
//     torn tail, which Activate truncates.
//  4. A segment is sealed only after its .log is synced, and never if a scan found damage.
//  5. A sealed .log is never changed in place, because a backup may hold a hard link to it.
//     Truncation and Excise rename a copy over it.
//
// # Locks
//
// Info, Read, Get, Search and Verify may run concurrently with any method. The methods that
// change a segment need one caller at a time, but Sync and FlushIndexes may run concurrently
// with Append. No lock is held between calls. The locks are taken in this order:
//
//  1. Segment.mu is read-locked to use the open files, and write-locked to open or close them.
//     A read can stall under it, so Space, Finish and Save never wait for a read, and Close
//     waits a second at most.
//  2. Segment.saving lets one goroutine write the indexes and the seal. Only Close waits for it.
//  3. openSegments.mu guards a part of the process-wide cache of open segments. To evict a segment the
//     cache needs that segment's evicting and mu, out of order, so it uses TryLock and skips a
//     busy one. Close takes evicting after saving, and Save takes it alone.
package segment

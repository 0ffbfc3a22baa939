// Package snapshot is what readers see of a log. The engine, or a watcher for a
// read-only partition, publishes snapshots. Readers load them and take no lock.
//
// Invariants:
//
//  1. A published Snapshot never changes. A roll, a drop, an upload, an eviction, a
//     rewrite, a truncation and Close each publish a new one. An append only advances the
//     end, which the snapshots of one Epoch share.
//  2. Within one Epoch, an offset always means the same record. A truncation begins
//     a new Epoch.
//  3. A segment is closed only after a snapshot without it is published. So when a read
//     fails, ShouldRetry can tell a change of the log from damage.
//  4. The numbers of a Status are those of one instant: Start <= Synced <= End, and the
//     segments and the counters cover just the records below End.
//
// Locks: Current.mu is held only to change or copy a few numbers, and no other lock is taken
// under it. Nor is one under summaryCache.mu. The publisher serializes its own calls to Update and Replace.
package snapshot

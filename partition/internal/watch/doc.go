// Package watch keeps a read-only partition up to date with a writer in another process.
// No other process notifies it of a change, so it reads the writer's checkpoint before each read,
// to see what is new, and after each read, to see that the bytes were not truncated
// meanwhile. For a Get of a record that it knows of, the second look is enough. A Watcher is a snapshot.Source.
//
// Invariants:
//
//  1. A watcher writes nothing and does not take the directory's lock.
//  2. A scan is published only if the checkpoint shows no change but appends from the
//     start of the scan to its end.
//  3. The end of the log never moves back within an epoch.
//
// Locks: Watcher.policyMu is held while a dry run calls the retention policy. Watcher.mu
// comes after it, and is held to look at the directory and to publish, but never for a user's
// code. Close wakes the calls that wait for either. poller.mu is last, and is never held for I/O.
package watch

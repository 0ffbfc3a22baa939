// Package engine is the one writer of a partition. It appends, syncs, rolls, recovers,
// truncates, drops segments, and stores cursors and settings. It holds every write lock,
// and makes no request to a store. Other packages change the segments only through Edit.
//
// Invariants:
//
//  1. A call that fails has changed nothing, unless its error is ErrUnknownOutcome. After
//     that error the engine refuses every write, and never retries the failed sync.
//  2. The checkpoint's synced position is never ahead of the synced data, and no cursor
//     is ahead of the synced data.
//  3. Without a SyncInterval, readers see a record only once it is synced.
//  4. A segment leaves the log in three steps: the checkpoint or a truncation record is
//     committed, a snapshot without the segment is published, and its files are removed.
//     After a crash, recovery repeats the last step.
//
// Each lock belongs to one type. In the order in which they are taken:
//
//	Engine.downloadMu   for a truncation into an evicted segment, from its download to its end,
//	                    as two could need the same temporary file
//	retainer.mu         for a retention run or a dry run, including the policy and the clock
//	editor.mu           for a Tx: to move the start, evict, unlink or change the manifest
//	settingsStore.mu    to change the settings file
//	cursorStore.mu      to change a cursor, and to keep all as they are while retention commits
//	syncer.mu           for a whole flush or group commit, and to write the checkpoint
//	tail.mu             to write to the active segment, and to publish a snapshot
//
// Only the first two are ever held for a user's code or a store, and then alone. Close takes
// neither, and wakes the calls that wait for them. Truncation and Close take the last five
// through pauseAll. A method whose name ends in Locked needs its receiver's lock, or for an
// Engine those five.
//
// groupCommit.mu guards only a queue of appends or syncs, and is never held with another lock. No
// lock is taken under cursorStore.offsetsMu or guards.mu. Logging only queues a message, so any lock may
// be held for it.
package engine

// Package topic keeps many logs in one data directory, laid out as Kafka's. A Dir holds
// topics, a Topic spreads records over its partitions by key, and a Group shares those
// partitions among the consumers of one process. Package partition stores the records.
//
//	data/
//	  orders-0/ orders-1/ ...   one directory for each partition
//	  orders.topic              topic metadata: partition count, partitioner, overrides
//	                            (the first three partitions each hold a copy)
//	  seglog.writer.lock        held by the one Dir that writes here
//	  seglog.edit.lock          held briefly, by any process, to change a .topic file;
//	                            shows open Dirs which topics have changed
//
// Every method is safe for concurrent use, except that only one goroutine at a time may
// call a Member's Poll. Errors of package partition, such as ErrLocked, ErrReadOnly,
// ErrClosed and ErrSetting, mean here what they mean there.
//
// # Invariants
//
//  1. One write of the .topic file commits a Create, Grow, Alter or Delete, so a crash
//     leaves all of the change or none of it.
//  2. A writer syncs a .topic file before acting on it, so a power cut cannot undo a
//     change that the writer has used.
//  3. A topic is stored as keyed before a method of Topic writes its first keyed
//     record or token, so Grow knows whether keys would move.
//  4. In a group, at most one member at a time can commit a partition, and a member
//     that takes a partition over starts at the committed offset.
//  5. When a partition with uploaded segments is deleted, its manifest stays in the
//     data directory until its objects are deleted from the store.
//  6. A topic does not open while a copy shows that its .topic file is lost or old, so
//     it never shrinks or changes its partitioner unasked. Repair rebuilds the file.
//  7. A change that fails is undone, unless its error is ErrUnknownOutcome or it is a
//     Delete that could not reach the store.
//  8. Every file is reached through the directory that Open opened, and not by its path.
//  9. The write that commits a Grow also stores whether keys have moved, so no look-up
//     trusts a partition that has only some of a key's records.
//
// # Locks
//
// A Dir holds seglog.writer.lock from Open to Close, unless it is read-only. For
// contributors, the other locks are taken in this order, and all before any lock of
// package partition:
//
//  1. Topic.cursors, to add, reset or delete a group's cursors, and by Grow.
//  2. The lock of a topic's name, to open, create, change, delete or close that topic.
//     An append takes it only for a topic's first keyed record.
//  3. Either seglog.edit.lock, to change a .topic file, or Batch.mu, for a commit. The
//     topics of one Dir share seglog.edit.lock, and so do not wait for each other.
//
// Close wakes those who wait for the first two. roster.mu and the other mutexes are never held
// for I/O. No lock is held across Options.Configure, a partitioner or a store, and the Logger
// is called from a goroutine of its own. A retention policy can run under Topic.cursors, when a
// new cursor needs room in the disk budget.
package topic

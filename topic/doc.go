// Package topic keeps many logs in one data directory, laid out as Kafka's. A Dir holds
// topics, a Topic spreads records over its partitions by key, and a Group shares those
// partitions among the consumers of one process. Package partition stores the records.
//
//	data/
//	  orders-0/ orders-1/ ...   one directory for each partition
//	  orders.topic              topic metadata: partition count, partitioner, overrides
//	                            (the first three partitions each hold a copy)
//	  seglog.writer.lock        held by the one Dir that writes here
//	  seglog.edit.lock          held briefly, by any process, to change a .topic file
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
//  3. A topic is stored as keyed before Append or AppendTo writes its first keyed
//     record, so Grow knows whether keys would move.
//  4. In a group, at most one member at a time can commit a partition, and a member
//     that takes a partition over starts at the committed offset.
//  5. When a partition with uploaded segments is deleted, its manifest stays in the
//     data directory until its objects are deleted from the store.
//  6. A topic does not open while a copy shows that its .topic file is lost or old, so
//     it never shrinks or changes its partitioner unasked. Repair rebuilds the file.
//
// # Locks
//
// A Dir holds seglog.writer.lock from Open to Close, unless it is read-only. For
// contributors, the other locks are taken in this order, and all before any lock of
// package partition:
//
//  1. Dir.admin, to open, create, restore, delete or close a topic.
//  2. Topic.mu, to change a topic or its groups. An append takes Topic.mu only for a
//     topic's first keyed record.
//  3. Either seglog.edit.lock, to change a .topic file, or Batch.mu, for a commit.
//
// The mutex of the registry of open topics is a leaf. Topic.mu is held while waiting
// for a member's fetch goroutines to stop, so they must never take it.
package topic

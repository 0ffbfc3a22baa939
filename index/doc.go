// Package index holds a segment's two sparse indexes, in Kafka's format: entries
// back to back, big-endian, with no header.
//
//	.index      i32 last offset of a batch - base, i32 the batch's position
//	.timeindex  i64 largest time so far, i32 last offset of its batch - base
//
// Entries in the file are searched through a read-only mapping. New entries stay in
// memory until Flush, so adding one cannot fail, and the file is never padded with
// zeros. The format has no checksum, so Load checks a file against a Digest that
// the caller stored elsewhere.
//
// The package is a building block of package partition.
//
// # Invariants
//
//  1. Entries are in ascending order of both fields. The caller of Add ensures that.
//  2. A Digest that Flush returns describes only synced entries.
//  3. Flush never overwrites an entry that was loaded or flushed. To replace a file's
//     entries it unlinks the file, so a backup's hard link keeps the old contents.
//
// # Locks
//
// Each index has one read-write mutex, which guards its mapping and its unflushed entries.
// Flush does not hold the mutex while it writes or syncs. Searches may run concurrently
// with any method but Close. Add and Flush may run concurrently with each other, each with
// one caller at a time.
package index

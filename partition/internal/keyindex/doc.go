// Package keyindex finds records by key and by token, and makes conditional appends.
//
// The index is a list of entries, each a hash and an offset. Entries are made by reading the
// log, so an append does no work for them. A run is an immutable file that has the entries of a
// range of offsets, sorted by hash. Runs are merged, so that there are few. The table has the
// entries after the last run, in memory, and look-ups fill it. A hole is a range that neither
// covers: look-ups scan it, and the writer indexes it in the background.
//
// Invariants:
//
//  1. A run or the table has an entry for every key and token in its range. It may have more, so
//     an entry is only a candidate: the record is read, and its bytes decide.
//  2. A run covers only synced offsets, as a power cut can give the others to new records. It
//     names the log and its epoch, and is not used from the point of a later truncation on. It
//     is written only once every rewrite that it reflects is durable.
//  3. Every byte of a run is checked before it is used. A run that fails is dropped and leaves a
//     hole, so no failure of the index fails a look-up, an append or Open.
//  4. A published view never changes, except that its table grows.
//
// The locks, in the order in which they are taken:
//
//	Index.filesMu   to open, write or remove runs; never held while the log is read
//	Index.fillMu    to read local segments into the table, so that concurrent look-ups share that
//	Index.mu        to publish a view; never held for I/O
//	table.mu        to use the table's entries; never held for I/O
//
// worker.mu guards a few fields, and the engine takes it under its own locks. No lock is taken
// under it. A run has no lock: it counts its readers, so that one that hangs holds up no other.
package keyindex

// Package backup makes a new partition out of an existing one: Backup from an open log,
// and Restore from a remote manifest. It never changes the original.
//
// Invariants:
//
//  1. The copy has an identity of its own. It inherits the entries of evicted segments,
//     and never deletes their objects.
//  2. An unfinished copy never opens. Its settings are written first and its checkpoint
//     last, and a directory that has settings but no checkpoint is damaged.
//
// The package has no mutex. It holds the writer lock of the directory that it fills.
package backup

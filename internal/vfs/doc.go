// Package vfs is the one seam between seglog and the disk. Every file, lock and
// mapping passes through it, so a test can put a simulated disk under a path
// and then crash or fail it at will.
//
// # Invariants
//
//  1. Nothing is durable until it is synced: a file's contents by File.Sync, and a created,
//     renamed or removed name by a sync of its directory.
//  2. WriteFile and ReplaceFile never change an existing file's contents, so other hard
//     links to that file are unaffected.
//  3. A fault in mapped memory becomes ErrFault, provided that Mapping.Bytes is read only
//     under Guard.
//  4. A Path from a Dir stays in that directory, also after the directory is renamed or
//     another one takes its name.
//  5. A new file or directory can be used by the owner of the directory that holds it,
//     whoever creates it.
//  6. A file can be replaced or removed while it is open, and its readers keep the old
//     contents. That holds on Windows too: see OverWindows.
//
// # Locks
//
// The one mutex is that of a Dir's reserve, which only a full disk makes anyone wait for.
// Lock takes a file lock from the operating system, which excludes
// other processes and other callers in this one, and never waits.
package vfs

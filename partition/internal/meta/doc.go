// Package meta knows the side files of a partition's directory, which hold what Kafka's
// format lacks: the name and the codec of each, the listing of the directory, and its
// lock. docs/format.md has the bytes. When to write a file is for the callers to decide.
//
// Invariants:
//
//  1. A decoded file is valid. Damage is log.ErrCorrupt, and a file from a newer release
//     is errors.ErrUnsupported.
//  2. Creating a file is atomic, but durable only once the caller syncs the directory.
//  3. A Config never changes after it is published.
//
// The package has no mutex. Settings.Current may be called at any time; everything else
// needs one caller at a time. LockDir takes the operating system's lock on a directory.
package meta

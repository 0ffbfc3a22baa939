// Package partition is a durable, append-only log of records in one directory.
// Start here: Open a directory, Append, and read with Get, Records, Follow or a
// Reader. The files are in Kafka's format.
//
// With the zero Options, a record survives power loss once Append returns. An
// append that fails wrote nothing, unless its error is ErrUnknownOutcome. Every
// read is checked, and damage is ErrCorrupt, never wrong data or a silent gap.
// Nothing is dropped until you call Retain, schedule it with retention.Run, or
// set a disk budget.
//
// Every method of a Partition is safe for concurrent use, and may be called from
// inside a Records or Follow loop. One Partition at a time writes a directory;
// any number, in any process, may open it with Options.ReadOnly.
//
// This package has the public types, checks the arguments, and connects the packages
// under partition/internal, which do the work. It has no locks of its own.
// docs/architecture.md has a map of those packages.
package partition

// Package tier defines the object store for tiered storage, Kafka's remote tier. Set
// partition.Options.Tier to a Store, and Retain uploads sealed segments to it and evicts
// their local copies.
//
// Dir and ExistingDir return a Store in a directory, and package tier/s3 one in a bucket.
// To write another, implement the four methods and pass the suite in package tiertest.
//
// # Invariants
//
// A Store knows nothing of segments. Package partition relies on every Store for this:
//
//  1. Put is atomic, and a Put or Delete that returns nil is durable.
//  2. An outage never looks like missing data: not like an absent object, a short object
//     or a shorter listing.
//  3. Whatever an interrupted Put leaves can be found by List and removed by Delete.
//
// # Locks
//
// A directory store takes no file lock. One mutex keeps Delete from removing an empty
// directory that a Put on the same Store is about to use. Another guards what the store
// remembers of its directory, and is not held for any I/O.
package tier

import (
	"context"
	"io"
	"iter"
)

// Store holds objects by name. A name is a path that fs.ValidPath accepts, other
// than ".". No name is both an object and the directory of another.
//
// A Store must be safe for concurrent use, but never gets concurrent Puts of one name.
// Every call must return soon after its context ends, and no error may contain a secret.
type Store interface {
	// Put durably stores the first size bytes of data, and replaces any object of that
	// name. Get never sees a partly written object. After an error the object may be
	// absent, complete or unfinished (see Object.Unfinished).
	Put(ctx context.Context, name string, data io.ReaderAt, size int64) error

	// Get returns length bytes of an object, starting at offset. length is above zero.
	// The reader returns io.EOF before length bytes only if the object ends there; a
	// broken transfer must be a different error. Get returns fs.ErrNotExist only if the
	// store was reached and has no such object.
	Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)

	// List yields, in any order, the objects whose names start with prefix, including
	// unfinished ones. After yielding an error, it stops.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]

	// Delete durably removes an object, and any unfinished upload of that name. If
	// there is nothing to remove, Delete returns nil.
	Delete(ctx context.Context, name string) error
}

// Object is an entry of a listing.
type Object struct {
	Name string
	Size int64
	// Unfinished marks the data of a Put that is running or was interrupted. The data
	// takes space but cannot be read, and Size is meaningless. The same listing may also
	// have a finished object of that name.
	Unfinished bool
}

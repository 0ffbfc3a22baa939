// Package tier is where a log keeps the segments that its disk has no room for.
// Set partition.Options.Tier to a Store, and Retain moves sealed segments there.
//
// Dir and ExistingDir make a Store in a directory, and package tier/s3 one in a bucket.
// To write another, implement the four methods and pass the suite in package tiertest.
package tier

import (
	"context"
	"io"
	"iter"
)

// Store holds objects by name. A name is a path that fs.ValidPath accepts, other
// than ".". No name is both an object and the directory of another.
//
// A Store is safe for concurrent use, though never asked to put one name twice at
// once. Every call returns soon after its context ends, and no error holds a secret.
type Store interface {
	// Put stores the first size bytes of data, durably, in place of any object of
	// that name. Nobody ever gets a part of them. After an error the object may be
	// absent, whole or unfinished.
	Put(ctx context.Context, name string, data io.ReaderAt, size int64) error

	// Get returns length bytes of an object, from offset. Length is above zero. The
	// reader gives io.EOF before that many only if the object ends there, never for
	// a broken transfer. The error is fs.ErrNotExist only if the store was reached
	// and has no such object.
	Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)

	// List yields, in any order, the objects whose names start with prefix, the
	// unfinished ones too. An error is the last thing it yields.
	List(ctx context.Context, prefix string) iter.Seq2[Object, error]

	// Delete durably removes an object, and whatever is unfinished under its name.
	// That there is neither is no error.
	Delete(ctx context.Context, name string) error
}

// Object is an entry of a listing.
type Object struct {
	Name string
	Size int64
	// Unfinished marks what a Put has left so far: it takes space, but cannot be
	// read, and its Size means nothing. The name may be listed again as finished.
	Unfinished bool
}

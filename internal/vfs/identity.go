package vfs

import "errors"

// ErrReplaced means that a path leads to a directory with another Identity than before.
var ErrReplaced = errors.New("not the directory that it was")

// Identity tells a directory from any other that has had, or will have, its name. Unlike a
// FileID it stays the same when the volume is mounted again as another device. It is zero
// where the system has no inode numbers.
type Identity struct {
	inode uint64
	birth birth
}

// birth tells apart the directories that have had one inode number. A file system may keep
// either field, or neither.
type birth struct {
	generation uint32
	nanos      int64
}

// Identity returns the directory's identity.
func (d *Dir) Identity() (Identity, error) {
	info, err := d.Path().Stat()
	return Identity{info.ID.Inode, birthOf(d.fs)}, err
}

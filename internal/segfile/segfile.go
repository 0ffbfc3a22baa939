// Package segfile holds what packages segment and partition both need to know about a
// segment's files, but which is not public API.
package segfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Digits is the length of the base offset that starts the name of a segment's file.
const Digits = 20

// Path is the path of a segment's file. dir may come from vfs.Path.Ref.
func Path(dir string, base int64, suffix string) vfs.Path {
	return vfs.At(dir).Join(fmt.Sprintf("%0*d%s", Digits, base, suffix))
}

// redpandaName matches a segment of Redpanda's: its base offset, its Raft term and a version.
var redpandaName = regexp.MustCompile(`^\d+-\d+-v\d+\.log$`)

// CheckNotRedpandas returns errors.ErrUnsupported if name, in dir, is a segment of Redpanda's.
func CheckNotRedpandas(dir vfs.Path, name string) error {
	if !redpandaName.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%s is in Redpanda's format; copy its records with a Kafka client: %w", dir.Join(name), errors.ErrUnsupported)
}

// Indexes lists the suffixes of a segment's index files. Each is a segment.FileKind.
var Indexes = []string{".index", ".timeindex"}

// Derived lists the suffixes of every file that can be rebuilt from the .log, in the order
// of removal: the seal goes before the indexes that it describes.
var Derived = append([]string{".seal"}, Indexes...)

// damage has the fields of segment.Damage, which cannot be named here because segment
// imports this package.
type damage = struct {
	From, To log.Position
	Cause    *log.CorruptError
}

// WithoutDamage reads the first size bytes of a .log, leaving out the ranges in damaged,
// which must be in order. It reads nothing from file that it does not return.
func WithoutDamage[D ~damage](file io.ReaderAt, size int64, damaged []D) io.Reader {
	var kept []io.Reader
	from := int64(0)
	for _, d := range damaged {
		kept = append(kept, vfs.Section(file, from, damage(d).From.Byte-from))
		from = damage(d).To.Byte
	}
	return io.MultiReader(append(kept, vfs.Section(file, from, size-from))...)
}

// Replaced is the reason that Segment.Verify gives for a .log whose batches are intact, but are
// not those that its seal and indexes describe. The damage has no bytes and lies at the end of
// the segment, and its cause has the segment's base offset.
const Replaced = "its records are intact but do not match its other files, so whether it is an older copy, from before a truncation, is unknown"

// ModTime is the modification time for a finished .log of some size: that of its last write.
//
// The exception is a .log with just one batch of no records, which compaction can leave. Kafka dates
// that by the file, and its search for an earlier time would end there with no result.
func ModTime(size, writtenAt int64) time.Time {
	if size == log.HeaderSize {
		return time.Unix(0, 0)
	}
	return time.UnixMilli(writtenAt)
}

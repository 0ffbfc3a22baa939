package segment

import (
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Dir is a partition's directory, with the settings that its segments share.
type Dir struct {
	Path string
	// ID is the partition's identity. Sealed rejects a seal with a different ID.
	ID [16]byte
	// ReadOnly segments write nothing and map nothing.
	ReadOnly bool
	Mode     log.Mode
	// NoMappedReads makes every read of a .log a system call.
	NoMappedReads bool
	// IndexInterval is index.interval.bytes for the indexes that a scan builds.
	IndexInterval int64

	indexRebuilds uint32 // not an atomic.Uint32, so that a Dir can be copied before use
}

// IndexRebuilds counts the times that a finished segment's indexes were rebuilt in memory.
// Each may change the segment's Space, and leave it something to Save.
func (d *Dir) IndexRebuilds() uint32 { return atomic.LoadUint32(&d.indexRebuilds) }

// configure prepares a file that has not been read yet.
func (d *Dir) configure(file *log.File) {
	if d.NoMappedReads {
		file.DisableMappedReads()
	}
}

// FileKind is the suffix of one of a segment's files.
type FileKind string

// The files of a segment.
const (
	Log         FileKind = ".log"
	OffsetIndex FileKind = ".index"
	TimeIndex   FileKind = ".timeindex"
	Seal        FileKind = ".seal"
	// CutCopy holds the part of a sealed .log that a truncation keeps, until ApplyCut
	// renames it over the .log.
	CutCopy FileKind = ".cut"
)

const digits = segfile.Digits

// File is the path of a file of the segment that starts at base.
func (d *Dir) File(base int64, kind FileKind) string {
	return d.file(base, kind).String()
}

func (d *Dir) file(base int64, kind FileKind) vfs.Path {
	return segfile.Path(d.Path, base, string(kind))
}

// ParseName splits a file name that starts with a base offset.
func ParseName(name string) (base int64, kind FileKind, ok bool) {
	if len(name) <= digits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:digits], 10, 63)
	return int64(n), FileKind(name[digits:]), err == nil
}

// Remove unlinks the files of the segment at base, which must be closed. The
// .log goes first, since removing it frees the most space.
func (d *Dir) Remove(base int64) error {
	if err := d.file(base, Log).Remove(); err != nil {
		return err
	}
	return d.removeDerived(base)
}

func (d *Dir) removeDerived(base int64) (err error) {
	for _, kind := range segfile.Derived {
		err = errors.Join(err, d.file(base, FileKind(kind)).Remove())
	}
	return err
}

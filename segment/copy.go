package segment

import (
	"errors"
	"io/fs"
	"os"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
)

// CopyTo copies the segment into another partition's directory, which the caller syncs.
// whole means that the copy will take no appends. If so, and the segment is sealed, CopyTo
// hard-links the .log and the indexes where it can, and writes a seal with d's ID.
// Otherwise it copies only the first size bytes of the .log.
func (s *Segment) CopyTo(d *Dir, size int64, whole bool) error {
	sealed := s.seal.Load()
	if !whole || sealed == nil || !sealed.saved {
		return s.copy(d, Log, size)
	}
	if err := s.linkOrCopy(d, Log); err != nil {
		return err
	}
	for _, kind := range segfile.Indexes {
		err := s.linkOrCopy(d, FileKind(kind))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a missing index is rebuilt on first use
			return err
		}
	}
	return s.writeSeal(d, sealed.digests)
}

func (s *Segment) linkOrCopy(d *Dir, kind FileKind) error {
	if err := s.file(kind).Link(d.file(s.base, kind)); err == nil {
		return nil
	}
	info, err := s.file(kind).Stat()
	if err != nil {
		return err
	}
	return s.copy(d, kind, info.Size)
}

func (s *Segment) copy(d *Dir, kind FileKind, size int64) error {
	file, err := s.file(kind).Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	to := d.file(s.base, kind)
	if err := to.WriteFile(vfs.Section(file, 0, size)); err != nil {
		return err
	}
	s.setModTime(to)
	return nil
}

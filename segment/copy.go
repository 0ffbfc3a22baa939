package segment

import (
	"errors"
	"io/fs"
	"os"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/vfs"
)

// CopyTo puts the first size bytes of the segment in another partition's
// directory, which the caller syncs. If it is to be whole there and has a seal
// here, its files never change again, so they are linked where they can be.
func (s *Segment) CopyTo(d *Dir, size int64, whole bool) error {
	sealed := s.seal.Load()
	if !whole || sealed == nil || !sealed.saved {
		return s.copy(d, Log, size)
	}
	if err := s.share(d, Log); err != nil {
		return err
	}
	for _, kind := range segfile.Indexes {
		if err := s.share(d, FileKind(kind)); err != nil && !errors.Is(err, fs.ErrNotExist) { // the copy can rebuild it
			return err
		}
	}
	return s.writeSeal(d, sealed.vouch)
}

func (s *Segment) share(d *Dir, kind FileKind) error {
	if vfs.At(d.Path).Link(s.path(kind), d.File(s.base, kind)) == nil {
		return nil
	}
	info, err := vfs.Stat(s.path(kind))
	if err != nil {
		return err
	}
	return s.copy(d, kind, info.Size)
}

func (s *Segment) copy(d *Dir, kind FileKind, size int64) error {
	file, err := vfs.Open(s.path(kind), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	to := d.File(s.base, kind)
	if err := vfs.WriteFile(to, vfs.Section(file, 0, size)); err != nil {
		return err
	}
	s.stamp(to)
	return nil
}

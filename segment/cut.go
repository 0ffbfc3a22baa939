package segment

import (
	"errors"
	"io"
	"io/fs"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Cut describes the segment as it would be without the offsets from end on, for
// Scan. If end falls inside a batch, the Patch is what is left of that batch.
// It changes no record.
func (s *Segment) Cut(end int64) (Known, error) {
	batches, next, err := s.Get(nil, end)
	at := log.Position{Byte: next.Byte - int64(len(batches)), Offset: end}
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && damage.Offset == end {
		at.Byte, err = damage.Position, nil // the damage goes with the rest
	}
	if err != nil {
		return Known{}, err
	}
	known := Known{Synced: at}
	if len(batches) > 0 {
		if b, _ := log.First(batches); b.BaseOffset() < end {
			at.Offset = b.BaseOffset()
			if known.Patch, err = b.Before(end); err != nil {
				return Known{}, s.Corrupt(at, err)
			}
			known.Synced.Byte += int64(len(known.Patch))
		}
	}

	f, err := s.acquire()
	if err != nil {
		return Known{}, err
	}
	defer s.release()
	known.Vouch.Gaps = s.gaps.Load()
	if known.Vouch.Offsets, err = f.offsets.Prefix(at.Offset); err == nil {
		known.Vouch.Times, err = f.times.Prefix(at.Offset)
	}
	return known, err
}

// CopyCut stores the bytes of a segment scanned from a Cut in a file of their
// own, for when the .log is sealed and may have other links. The caller syncs
// the directory.
func (s *Segment) CopyCut() error { return vfs.WriteFile(s.path(CutCopy), s.contents(s.files)) }

func (s *Segment) contents(f *files) io.Reader { return vfs.Section(f.log, 0, s.size.Load()) }

// ApplyCut unseals a segment scanned from a Cut, and puts its copy in place if
// it has one. Activate completes the cut. Both can be done again after a crash.
func (s *Segment) ApplyCut() error {
	if err := errors.Join(s.files.offsets.Detach(), s.files.times.Detach()); err != nil {
		return err
	}
	if err := s.dir.removeDerived(s.base); err != nil {
		return err
	}
	if err := vfs.At(s.dir.Path).Rename(s.path(CutCopy), s.path(Log)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

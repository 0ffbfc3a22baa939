package segment

import (
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Cut plans a truncation that removes the offsets from end onward, and changes no record.
// Pass the result to Dir.Scan to get the segment as it will be after the truncation. If
// end falls inside a batch, Known.Patch holds that batch, re-encoded with only the records
// below end.
func (s *Segment) Cut(end int64) (Known, error) {
	batches, next, err := s.Get(nil, end)
	at := log.Position{Byte: next.Byte - int64(len(batches)), Offset: end}
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && damage.Offset == end {
		at.Byte, err = damage.Position, nil // the truncation removes the damage too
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

// CopyCut writes the batches that a truncation keeps to the segment's CutCopy file. s must
// have been scanned from the result of Cut. Use it when the .log is sealed: a backup may
// then hold a hard link to it, so it must not be truncated in place. The caller syncs the
// directory.
func (s *Segment) CopyCut() error {
	return s.file(CutCopy).WriteFile(vfs.Section(s.files.log, 0, s.size.Load()))
}

// ApplyCut removes the seal and the index files of a segment that was scanned from the
// result of Cut, and renames its CutCopy file, if there is one, over the .log. Activate then
// completes the truncation. Both calls are safe to repeat after a crash.
func (s *Segment) ApplyCut() error {
	if err := errors.Join(s.files.offsets.Detach(), s.files.times.Detach()); err != nil {
		return err
	}
	if err := s.dir.removeDerived(s.base); err != nil {
		return err
	}
	if err := s.file(CutCopy).Rename(s.file(Log)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

package segment

import (
	"bytes"
	"errors"
	"math"
	"os"

	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
)

const sealKind sidefile.Kind = "SEAL"

// sealFile is the payload of a .seal file. It is written only after the .log is synced
// and the next segment's name is durable, so a valid seal proves both.
type sealFile struct {
	ID                 [16]byte
	Base, Next, Size   int64
	MaxTime, WrittenAt int64
	ClockBehind        bool
	Digests            Vouch
}

// seal is a finished segment's record of its indexes.
type seal struct {
	digests Vouch
	saved   bool // the .seal file exists; if not, digests has only the counts of entries
}

// Sealed returns the segment that the seal at base describes, and opens no other
// file. A seal that is damaged, or belongs to another segment, is log.ErrCorrupt.
func (d *Dir) Sealed(base int64) (*Segment, error) {
	file, err := d.readSeal(base)
	if err != nil {
		return nil, err
	}
	belongsHere := file.ID == d.ID && file.Base == base
	if !belongsHere || file.Next <= base || file.Size < 0 {
		return nil, sidefile.Corrupt(d.File(base, Seal), "it belongs to another segment")
	}
	return d.finishedSegment(Info{
		Base: base, Next: file.Next, Size: file.Size,
		MaxTime: file.MaxTime, WrittenAt: file.WrittenAt, Gaps: file.Digests.Gaps, ClockBehind: file.ClockBehind,
	}, &seal{digests: file.Digests, saved: true}), nil
}

// Identify sets d.ID from the seal at base, for a partition whose checkpoint is lost.
func (d *Dir) Identify(base int64) error {
	file, err := d.readSeal(base)
	if err == nil {
		d.ID = file.ID
	}
	return err
}

func (d *Dir) readSeal(base int64) (file sealFile, err error) {
	path := d.file(base, Seal)
	payload, err := sealKind.Read(path)
	if err == nil {
		_, err = sidefile.Decode(path.String(), payload, &file)
	}
	return file, err
}

// Finish trims and syncs an active segment. The segment then takes no appends, and its .log
// never changes again. Save seals it.
func (s *Segment) Finish() error {
	if err := s.Trim(); err != nil {
		return err
	}
	s.setModTime(s.file(Log))
	if err := s.Sync(); err != nil {
		return err
	}
	s.writer = nil
	s.Freeze()
	return nil
}

// setModTime stores the last write time as the modification time of path. Rebuild uses that
// only if the seal is lost, so an error is ignored.
func (s *Segment) setModTime(path vfs.Path) {
	_ = path.SetModTime(segfile.ModTime(s.size.Load(), s.writtenAt.Load()))
}

// Freeze marks a scanned segment as finished. Unlike Finish, it writes nothing.
func (s *Segment) Freeze() {
	s.indexer.addTimeEntry()
	s.mu.RLock() // so that the cache does not evict the segment at once
	defer s.release()
	s.seal.Store(unsaved(s.files))
	s.indexer.offsets, s.indexer.times = nil, nil
	cache.add(s, false)
}

// unsaved returns the seal of a segment whose indexes may be only in memory.
func unsaved(f *files) *seal {
	var v Vouch
	v.Offsets.Entries, v.Times.Entries = f.offsets.Len(), f.times.Len()
	return &seal{digests: v}
}

// Finished reports whether the segment takes no more appends.
func (s *Segment) Finished() bool { return s.seal.Load() != nil }

// Settle truncates the .log of a rebuilt segment to its last batch, and syncs it. Call it
// before Save if another program, such as Kafka, wrote the file: that program may have left
// preallocated space or unsynced data, and a seal promises that there is neither.
func (s *Segment) Settle() error {
	file, err := s.file(Log).Open(os.O_RDWR)
	if err != nil {
		return err
	}
	size, err := file.Size()
	if err == nil && size > s.size.Load() {
		err = file.Truncate(s.size.Load())
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Save writes the indexes and the seal of a finished segment, unless they are on
// the disk already. They can be rebuilt from the .log, so a failure loses nothing, and
// Save may be tried again. It writes nothing for a segment with Damage, or in a ReadOnly Dir.
// The caller syncs the directory.
func (s *Segment) Save() error {
	saved, err := s.save()
	if !saved {
		return err
	}
	return s.evictIfIdle()
}

var errBeingOpened = errors.New("a read is opening the segment")

// beingOpened reports whether a read holds the write lock, which it may do for any time. The cache
// holds it too, but only to close the files, so beingOpened waits for that.
func (s *Segment) beingOpened() bool {
	s.evicting.Lock()
	locked := s.mu.TryRLock()
	s.evicting.Unlock()
	if locked {
		s.release()
	}
	return !locked
}

func (s *Segment) save() (saved bool, err error) {
	if s.seal.Load().saved || s.dir.ReadOnly {
		return false, nil
	}
	if s.beingOpened() {
		return false, errBeingOpened
	}
	f, err := s.acquire()
	if err != nil {
		return false, err
	}
	defer s.release()
	locked := s.saving.TryLock()
	if !locked {
		return false, nil
	}
	defer s.saving.Unlock()
	if s.closed() {
		return false, ErrClosed
	}
	if s.seal.Load().saved || s.Damage() != nil {
		return false, nil // indexes built around damage are guesses, which a seal would make permanent
	}
	digests, err := s.flush(f, math.MaxInt64)
	if err == nil {
		err = s.writeSeal(s.dir, digests)
	}
	if err != nil {
		return false, err
	}
	s.seal.Store(&seal{digests: digests, saved: true})
	return true, nil
}

func (s *Segment) writeSeal(d *Dir, digests Vouch) error {
	info := s.Info()
	payload := sidefile.Encode(nil, &sealFile{
		ID: d.ID, Base: info.Base, Next: info.Next, Size: info.Size,
		MaxTime: info.MaxTime, WrittenAt: info.WrittenAt, ClockBehind: info.ClockBehind, Digests: digests,
	})
	return d.file(s.base, Seal).WriteFile(bytes.NewReader(sealKind.Wrap(nil, payload)))
}

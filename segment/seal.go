package segment

import (
	"bytes"
	"errors"
	"math"
	"os"
	"time"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

const sealKind sidefile.Kind = "SEAL"

// sealFile is the payload of a seal. It is written only after the .log is synced
// and the successor's name is durable, so a valid one proves both.
type sealFile struct {
	ID                 [16]byte
	Base, Next, Size   int64
	MaxTime, WrittenAt int64
	ClockBehind        bool
	Vouch              Vouch
}

// seal is what a finished segment remembers of its indexes.
type seal struct {
	vouch Vouch
	saved bool // if not, vouch has only the counts of entries
}

// Sealed returns the segment that the seal at base describes, and opens no other
// file. A seal that is damaged or another segment's is log.ErrCorrupt.
func (d *Dir) Sealed(base int64) (*Segment, error) {
	file, err := d.readSeal(base)
	if err != nil {
		return nil, err
	}
	if file.ID != d.ID || file.Base != base || file.Next <= base || file.Size < 0 {
		return nil, sidefile.Corrupt(d.File(base, Seal), "it belongs to another segment")
	}
	s := d.newSegment(base)
	s.size.Store(file.Size)
	s.next.Store(file.Next)
	s.maxTime.Store(file.MaxTime)
	s.gaps.Store(file.Vouch.Gaps)
	s.Touch(file.WrittenAt, file.ClockBehind)
	s.seal.Store(&seal{vouch: file.Vouch, saved: true})
	return s, nil
}

// Identify sets ID from the seal at base.
func (d *Dir) Identify(base int64) error {
	file, err := d.readSeal(base)
	if err == nil {
		d.ID = file.ID
	}
	return err
}

func (d *Dir) readSeal(base int64) (file sealFile, err error) {
	path := d.File(base, Seal)
	payload, err := sealKind.Read(path)
	if err == nil {
		_, err = sidefile.Decode(path, payload, &file)
	}
	return file, err
}

// Finish ends the appends of a segment: it is trimmed and synced, and its .log
// never changes again.
func (s *Segment) Finish() error {
	if err := s.Trim(); err != nil {
		return err
	}
	s.stamp(s.path(Log))
	if err := s.Sync(); err != nil {
		return err
	}
	s.writer = nil
	s.Freeze()
	return nil
}

// stamp keeps the last write time where Rebuild can find it. It is a fallback,
// so a file system that refuses is no reason to fail.
func (s *Segment) stamp(path string) {
	_ = vfs.At(path).SetModTime(path, time.UnixMilli(s.writtenAt.Load()))
}

// Freeze finishes a scanned segment without touching its files.
func (s *Segment) Freeze() {
	s.indexer.addPeak()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seal.Store(unsaved(s.files))
	s.indexer.offsets, s.indexer.times = nil, nil
	cache.admit(s)
}

func unsaved(f *files) *seal {
	var v Vouch
	v.Offsets.Entries, v.Times.Entries = f.offsets.Len(), f.times.Len()
	return &seal{vouch: v}
}

// Finished reports whether the segment takes no more appends.
func (s *Segment) Finished() bool { return s.seal.Load() != nil }

// Settle trims and syncs the .log of a rebuilt segment that another program wrote.
func (s *Segment) Settle() error {
	file, err := vfs.Open(s.path(Log), os.O_RDWR)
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
// the disk already. They are derived, so a failure loses nothing, and Save may be
// tried again. The caller syncs the directory.
func (s *Segment) Save() error {
	if saved, err := s.save(); !saved {
		return err
	}
	return s.evict()
}

func (s *Segment) save() (saved bool, err error) {
	if s.seal.Load().saved || s.dir.ReadOnly || !s.saving.TryLock() {
		return false, nil
	}
	defer s.saving.Unlock()
	f, err := s.acquire()
	if err != nil {
		return false, err
	}
	defer s.release()
	if s.seal.Load().saved || s.damage != nil {
		return false, nil // a seal made over damage would vouch for guesses
	}
	vouch, err := s.flush(f, math.MaxInt64)
	if err == nil {
		err = s.writeSeal(s.dir, vouch)
	}
	if err != nil {
		return false, err
	}
	s.seal.Store(&seal{vouch: vouch, saved: true})
	return true, nil
}

func (s *Segment) writeSeal(d *Dir, vouch Vouch) error {
	info := s.Info()
	payload := sidefile.Encode(nil, &sealFile{
		ID: d.ID, Base: info.Base, Next: info.Next, Size: info.Size,
		MaxTime: info.MaxTime, WrittenAt: info.WrittenAt, ClockBehind: info.ClockBehind, Vouch: vouch,
	})
	return vfs.WriteFile(d.File(s.base, Seal), bytes.NewReader(sealKind.Wrap(nil, payload)))
}

// open returns the files of a finished segment, with the indexes rebuilt in
// memory if the stored ones cannot be trusted.
func (s *Segment) open() (*files, error) {
	file, err := log.Open(s.path(Log))
	if missing, ok := errors.AsType[*log.CorruptError](err); ok {
		missing.Offset = s.base
	}
	if err != nil {
		return nil, err
	}
	f, sealed := s.newFiles(file), s.seal.Load()
	if s.stale = nil; sealed.saved {
		f, err = s.loadIndexes(file, sealed.vouch, !s.dir.ReadOnly)
	}
	if err == nil && (!sealed.saved || s.stale != nil) {
		err = s.reindex(f)
	}
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	if !s.dir.ReadOnly {
		if size, err := file.Size(); err == nil {
			file.Map(min(size, s.size.Load())) // past the end of a short file, a mapping shows zeros
		}
	}
	return f, nil
}

func (s *Segment) reindex(f *files) error {
	known := Known{Synced: s.End()}
	if s.gaps.Load() {
		known.DenseFrom = known.Synced.Offset
	}
	x, damage, err := s.scan(f, known)
	if err != nil {
		return err
	}
	x.addPeak()
	s.damage = damage
	s.seal.Store(unsaved(f))
	return nil
}

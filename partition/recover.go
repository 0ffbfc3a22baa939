package partition

import (
	"errors"
	"slices"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// recover makes the disk agree with a survey, and readies the partition for
// appends. A crash at any step leaves a directory that surveys the same.
func (p *Partition) recover(s *survey) error {
	if !s.foreign {
		if err := p.openCheckpoint(s); err != nil {
			return err
		}
	}
	p.sweep(s)
	p.tallyAsides(s.listing)
	if !s.cutting {
		if err := p.keepTornTails(s); err != nil {
			return err
		}
	}
	if err := p.resumeLocked(s); err != nil {
		return err
	}
	if s.foreign {
		if err := p.adopt(s); err != nil {
			return err
		}
		s.stored, s.settled = s.checkpoint, true
		if err := p.openCheckpoint(s); err != nil {
			return err
		}
	}
	for _, seg := range s.sealed {
		if !s.listing.hasFile(seg.Base(), segment.OffsetIndex) || !s.listing.hasFile(seg.Base(), segment.TimeIndex) {
			p.warn("a segment's indexes will be rebuilt later", seg.Load())
		}
	}
	p.save(s.sealed)
	if err := p.flushLocked(p.takeWorkLocked(syncIndexes)); err != nil {
		return err
	}
	p.openManifest(s)
	return p.storeOwner()
}

// openCheckpoint makes sure that the checkpoint which recovery acts on is on the
// disk, and not just in the cache.
func (p *Partition) openCheckpoint(s *survey) (err error) {
	f := &p.syncer.file
	if f.slots, err = checkpointKind.OpenSlots(p.path(checkpointName)); err != nil {
		return err
	}
	switch f.checkpoint = s.stored; {
	case s.cutting:
		return p.syncer.dir.Sync() // for the intent; resumeLocked does the rest
	case !s.settled || s.checkpoint.OwnFrom > s.stored.OwnFrom: // no scan will see again what recovery seals
		s.stored.OwnFrom = s.checkpoint.OwnFrom
		return f.commit(s.stored)
	}
	return nil
}

// sweep removes what an interrupted change left below the log or beside it.
func (p *Partition) sweep(s *survey) {
	for _, name := range s.listing.endingIn(vfs.TempSuffix) {
		p.warn("a temporary file stays", vfs.Remove(p.path(name)))
	}
	for _, base := range s.listing.segments[segment.CutCopy] {
		if !s.cutting || base != s.checkpoint.Mark.Segment {
			p.warn("a temporary file stays", vfs.Remove(p.dir.File(base, segment.CutCopy)))
		}
	}
	// Until Repair has moved the stored mark, a missing segment's seal may be all that leads past it.
	first, whole := s.segments()[0].Base(), !slices.ContainsFunc(s.sealed, s.lacks)
	for _, base := range s.listing.bases() {
		if base < first || whole && base < s.checkpoint.Mark.Segment && !s.listing.hasFile(base, segment.Log) {
			p.upkeep.dropped = append(p.upkeep.dropped, dropped{base: base})
		}
	}
	p.warn("dropped segments stay on the disk", p.unlinkDroppedLocked())
}

// surplus returns the bases of the files above the mark that are not part of the log.
func (s *survey) surplus() []int64 {
	return slices.DeleteFunc(s.listing.bases(), func(base int64) bool {
		return base <= s.checkpoint.Mark.Segment || slices.ContainsFunc(s.tail, func(seg *segment.Segment) bool { return seg.Base() == base })
	})
}

// resumeLocked cuts the files to the end of the survey, durably, and points the
// tail there. It serves both recovery and TruncateFrom.
func (p *Partition) resumeLocked(s *survey) error {
	c := s.checkpoint
	if s.cutting {
		if err := p.syncer.file.commit(c); err != nil {
			return err
		}
		if err := s.tail[0].ApplyCut(); err != nil {
			return err
		}
	}
	if err := p.pullBackCursorsLocked(s.end()); err != nil {
		return err
	}
	for _, base := range s.surplus() {
		if err := p.dir.Remove(base); err != nil {
			return err
		}
	}
	if err := p.syncer.dir.Sync(); err != nil {
		return err
	}
	synced := c.Mark.Byte - int64(len(s.patch))
	for _, seg := range s.tail {
		if err := seg.Activate(synced); err != nil {
			return err
		}
		_, err := seg.FlushIndexes(s.end()) // which may make new files
		p.warn("a segment's indexes stay in memory", err)
		synced = 0
	}
	if s.cutting {
		if err := vfs.Remove(p.path(intentName)); err != nil {
			return err
		}
	}
	p.pointTailLocked(s)
	return p.syncer.dir.Sync()
}

func (p *Partition) pointTailLocked(s *survey) {
	c, t, last := &s.checkpoint, &p.tail, len(s.tail)-1
	t.active, t.rolled = s.tail[last], s.tail[:last:last]
	t.firstAppend, t.lastWrite = c.FirstAppend, c.LastWrite
	p.syncer.unsealed.Store(int32(last))
	p.budget.forget()
	if last > 0 || t.active.End().Byte == 0 {
		t.firstAppend = log.NoTime
	}
	if s.end() == c.Mark.Offset {
		return
	}
	// When the records above the mark were written is not known. Now is never too early.
	t.lastWrite = max(t.lastWrite, p.now())
	for _, seg := range s.tail {
		if t.lastWrite = max(t.lastWrite, seg.AppendTime()); seg.End().Offset > c.Mark.Offset {
			seg.Touch(t.lastWrite, false)
		}
	}
	if t.firstAppend == log.NoTime && t.active.End().Byte > 0 {
		t.firstAppend = max(p.now(), 0)
	}
}

// TornTail is bytes that Open cut from the end of the log, because a crash had
// left them incomplete. No record in them had been synced.
type TornTail struct {
	// Path, Position and Bytes say where they were, less any zeros at their end.
	Path            string
	Position, Bytes int64
	// Offset is the first that they could have held.
	Offset int64
	// SavedAs is the file that now has them, or empty if there was no room. It is
	// removed when the start of the log passes Offset.
	SavedAs string
}

// TornTails returns what Open cut, one entry for each file.
func (p *Partition) TornTails() []TornTail { return slices.Clone(p.torn) }

func (p *Partition) keepTornTails(s *survey) error {
	var breaks []mark
	for _, seg := range s.tail {
		breaks = append(breaks, mark{seg.Base(), seg.End()})
	}
	for _, base := range s.surplus() {
		if s.listing.hasFile(base, segment.Log) {
			breaks = append(breaks, mark{base, log.Position{Offset: base}})
		}
	}
	for _, at := range breaks {
		if err := p.keepTornTail(at); err != nil {
			return err
		}
	}
	return nil
}

func (p *Partition) keepTornTail(at mark) error {
	path := p.dir.File(at.Segment, segment.Log)
	file, err := log.Open(path)
	if err != nil {
		return err
	}
	end, err := file.DataEnd(at.Byte)
	if err == nil && end > at.Byte {
		torn := TornTail{Path: path, Position: at.Byte, Bytes: end - at.Byte, Offset: at.Offset}
		if p.hasRoomLocked(torn.Bytes) {
			var saveErr error
			torn.SavedAs, saveErr = p.setAside(at.Offset, tornKind, vfs.Section(file, at.Byte, torn.Bytes))
			p.warn("a torn tail could not be kept", saveErr)
		}
		p.opts.Logger.Warn("cut a torn tail", "path", path, "position", at.Byte, "bytes", torn.Bytes, "offset", at.Offset, "saved_as", torn.SavedAs)
		p.torn = append(p.torn, torn)
	}
	return errors.Join(err, file.Close())
}

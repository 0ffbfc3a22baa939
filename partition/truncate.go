package partition

import (
	"bytes"
	"errors"
	"io/fs"

	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/segment"
)

// An intent is the checkpoint that holds after a truncation, and then the batch
// that takes the place of one that the cut falls inside. Once the intent is
// durable the truncation has happened, and whoever finds it finishes the work.
const (
	intentName               = "seglog.truncate"
	intentKind sidefile.Kind = "TRNC"
)

// TruncateFrom removes the records from offset on, even in the middle of a batch,
// and gives their offsets out again. It is atomic, and durable when it returns.
// An offset at or past the end changes nothing; one below the start is ErrOutOfRange.
//
// Cursors past the offset move back to it, and readers past it get ErrTruncated.
// Cutting a sealed segment needs room for a copy of the part that stays.
// If the segment is cold that part is downloaded, and the store is told as by DeleteBefore.
//
// In a log that Kafka wrote, a cut between a transaction's first record and its
// commit marker would hide the records below it. That is refused with fs.ErrInvalid,
// and the error names the nearest offsets that are possible. To find out, a cut among
// adopted records has to read them, in either tier. An aborted or unended transaction
// may be cut anywhere, and stays hidden.
func (p *Partition) TruncateFrom(offset int64) error {
	p.cold.cutting.Lock()
	defer p.cold.cutting.Unlock()
	for {
		var t *thawed
		uploaded, err := false, p.checkCut(offset)
		if err == nil {
			t, err = p.thaw(offset)
		}
		if err == nil {
			uploaded, err = p.truncate(offset, t)
		}
		if err == nil && uploaded {
			p.announce()
		}
		if !errors.Is(err, errMoved) {
			return p.opError("truncate", err)
		}
	}
}

// truncate reports whether the store may have any of the records. After a repair
// its archive can reach further than the manifest.
func (p *Partition) truncate(offset int64, t *thawed) (uploaded bool, err error) {
	defer p.lockAll()()
	v := p.view.Load()
	uploaded = p.opts.Tier != nil && v.hasManifest && offset < v.active().Base()
	if err = p.truncateLocked(offset, t); t != nil && err != nil && p.failure.Load() == nil {
		p.warn("a downloaded segment stays until the next open", vfs.Remove(t.path))
	}
	return uploaded, err
}

func (p *Partition) truncateLocked(offset int64, t *thawed) error {
	if err := p.writable(); err != nil {
		return err
	}
	old := p.view.Load()
	if offset < old.start {
		return old.outOfRange(offset)
	}
	if offset >= old.end() {
		return nil
	}
	if err := p.needStore(old, offset); err != nil {
		return err
	}
	if t == nil && offset < old.localStart() {
		return errMoved
	}
	if err := p.flushLocked(p.takeWorkLocked(syncIndexes)); err != nil {
		return p.fail(err)
	}
	s, err := p.planCut(old, offset, t)
	if err != nil {
		return err
	}
	if err := p.writeIntent(s, t == nil && old.segments[len(s.sealed)].Finished()); err != nil {
		return errors.Join(err, s.tail[0].Close())
	}

	// Readers move to the new view before any file changes under them.
	p.show(s)
	err = closeSegments(old.segments[len(s.sealed):], nil)
	if err == nil {
		err = p.resumeLocked(s)
	}
	if err == nil {
		err = p.flushLocked(p.takeWorkLocked(syncIndexes))
	}
	if err != nil {
		return p.fail(err)
	}
	return nil
}

// planCut returns the survey that Open would make after a crash in the truncation.
func (p *Partition) planCut(v *view, offset int64, t *thawed) (s *survey, err error) {
	i, c := v.find(offset), p.syncer.file.checkpoint
	info := v.segments[i].Info()
	var known segment.Known
	if t != nil {
		info, known, err = t.entry.Info, t.known, p.placeLocked(t)
	} else {
		known, err = v.segments[i].Cut(offset)
	}
	if err != nil {
		return nil, err
	}
	l, err := list(p.dir.Path)
	if err != nil {
		return nil, err
	}
	known.DenseFrom = min(c.DenseFrom, offset)
	kept, err := p.dir.Scan(info.Base, known)
	if err != nil {
		return nil, err
	}
	if err := kept.Damage(); err != nil {
		return nil, errors.Join(err, kept.Close())
	}

	if info.Base != v.active().Base() {
		c.FirstAppend = info.WrittenAt
	}
	c.Mark, c.Vouch, c.DenseFrom, c.ClockBehind = mark{info.Base, known.Synced}, known.Vouch, known.DenseFrom, info.ClockBehind
	c.OwnFrom = min(c.OwnFrom, offset)
	c.nextGeneration(offset)
	c.Cold.lower(info.Base)
	kept.Touch(c.LastWrite, c.ClockBehind)
	return &survey{
		listing: l, checkpoint: c, cutting: true, patch: known.Patch,
		sealed: v.segments[:i], tail: []*segment.Segment{kept},
		manifest: p.cold.manifest, uploaded: v.uploaded.Below(info.Base),
	}, nil
}

// writeIntent commits a truncation. If it fails, nothing changed or the partition failed.
func (p *Partition) writeIntent(s *survey, wasSealed bool) error {
	if wasSealed {
		if err := s.tail[0].CopyCut(); err != nil {
			return err
		}
		if err := p.syncer.dir.Sync(); err != nil {
			return p.fail(err)
		}
	}
	intent := intentKind.Wrap(nil, append(sidefile.Encode(nil, &s.checkpoint), s.patch...))
	if err := vfs.ReplaceFile(p.path(intentName), bytes.NewReader(intent)); err != nil {
		return errors.Join(err, vfs.Remove(p.dir.File(s.checkpoint.Mark.Segment, segment.CutCopy)))
	}
	if err := p.syncer.dir.Sync(); err != nil {
		return p.fail(err)
	}
	return nil
}

// readIntent replaces the survey's checkpoint with that of an unfinished truncation.
func (s *survey) readIntent(path string) error {
	payload, err := intentKind.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	c := &s.checkpoint
	if s.patch, err = decodeCheckpoint(path, payload, c); err != nil {
		return err
	}
	if c.ID != s.stored.ID || c.Generation < s.stored.Generation || int64(len(s.patch)) > c.Mark.Byte {
		return sidefile.Corrupt(path, "it does not belong with the checkpoint")
	}
	s.cutting = true
	return nil
}

package segment

import (
	"cmp"
	"errors"
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/log"
)

// Known is what Dir.Scan may assume about a segment that has no seal. It usually comes
// from the partition's checkpoint.
type Known struct {
	// Synced is the position up to which the .log is known to be durable. An invalid batch
	// below it is corruption, not a torn tail.
	Synced log.Position
	// Vouch holds the index digests. Scan loads the entries that match them, and reads the
	// .log only from the last of those entries.
	Vouch Vouch
	// DenseFrom is the offset from which the log is gap-free. Scan accepts a gap, as left by
	// compaction or a repair, only if the next batch starts at or below DenseFrom.
	DenseFrom int64
	// Patch, if not empty, is read in place of the bytes just before Synced. See Segment.Cut.
	Patch []byte
	// Copy, if not empty, is the suffix of a complete file to read in place of the .log. The
	// caller renames that over the .log before Freeze.
	Copy FileKind
}

// Scan opens a segment for reading up to known.Synced, and writes nothing. Damage does not
// make Scan fail: Segment.Damage reports it, and so does any read of the damaged offsets.
func (d *Dir) Scan(base int64, known Known) (*Segment, error) {
	file, err := log.Open(d.file(base, cmp.Or(known.Copy, Log)).Ref())
	if err != nil {
		return nil, err
	}
	if len(known.Patch) > 0 {
		file.Patch(known.Synced.Byte-int64(len(known.Patch)), known.Patch)
	}
	s := d.newSegment(base)
	if s.files, err = s.loadIndexes(file, known.Vouch, false); err == nil {
		var damage error
		s.indexer, damage, err = s.scan(s.files, known)
		s.setDamage(damage)
	}
	if err != nil {
		return nil, errors.Join(err, s.files.close())
	}
	if known.Copy != "" {
		s.indexer.addTimeEntry()
	}
	s.publish(known.Synced)
	return s, nil
}

// loadIndexes takes ownership of file, and loads the indexes that the digests describe. If
// either does not match, it sets s.stale and returns both empty.
func (s *Segment) loadIndexes(file *log.File, digests Vouch, mapped bool) (*files, error) {
	f := s.newFiles(file)
	path, err := s.path(OffsetIndex), f.offsets.Load(digests.Offsets, mapped)
	if err == nil {
		path, err = s.path(TimeIndex), f.times.Load(digests.Times, mapped)
	}
	if errors.Is(err, index.ErrMismatch) {
		s.stale = &log.CorruptError{Path: path, Offset: -1, Reason: err.Error()}
		return s.newFiles(file), f.offsets.Close()
	}
	return f, err
}

// scan indexes the batches from the last entry of f to known.Synced.
func (s *Segment) scan(f *files, known Known) (x indexer, damage, err error) {
	x = newIndexer(f, s.base)
	r := reader{files: f, base: s.base, end: known.Synced, gapFreeFrom: known.DenseFrom}
	last, _, err := f.offsets.AroundPosition(math.MaxInt64)
	if err != nil {
		return x, nil, err
	}
	if x.largest, err = f.times.Last(); err != nil {
		return x, nil, err
	}
	if x.end, err = r.indexedBatchBefore(math.MaxInt64); err != nil {
		return x, nil, err
	}
	x.lastEntry = max(last.Position, 0)
	x.indexedTime = x.largest.Time
	x.gaps = known.Vouch.Gaps
	for p, err := range r.walk(x.end) {
		switch {
		case err != nil:
			return x, nil, err
		case p.damage == nil:
			x.addScanned(p.batch, p.at.Byte, s.dir.IndexInterval)
		default:
			x.addDamage(p.at, p.end)
			if damage == nil {
				damage = p.damage
			}
		}
	}
	x.gaps = x.gaps || x.end.Offset < known.Synced.Offset
	return x, damage, nil
}

// Damage is the first damage that Scan or Rebuild found, or nil.
func (s *Segment) Damage() error {
	if damage := s.damage.Load(); damage != nil {
		return *damage
	}
	return nil
}

func (s *Segment) setDamage(damage error) { s.damage.Store(&damage) }

// AppendTime is the largest timestamp among the scanned or appended batches that use Kafka's
// LogAppendTime, or 0.
func (s *Segment) AppendTime() int64 { return s.indexer.appendTime }

// TransactionEnd is the offset after the last scanned batch that belongs to a Kafka
// transaction, or 0.
func (s *Segment) TransactionEnd() int64 { return s.indexer.transactionEnd }

// Extend moves the end of a scanned segment forward over the valid batches that follow it,
// up to byte position limit. It stops, without an error, at the first batch that is torn,
// is damaged or does not start at the next offset.
func (s *Segment) Extend(limit int64) error {
	file, at := s.files.log, s.End()
	size, err := file.Size()
	if err != nil {
		return err
	}
	limit = min(limit, size)
	if header, err := file.Header(at.Byte); header == nil || at.Byte >= limit {
		return err
	}
	buf := make([]byte, min(limit-at.Byte, scanBuffer))
	for at.Byte < limit {
		data, _, err := file.Read(buf, at, limit)
		if err != nil {
			return ignoreDamage(err)
		}
		for len(data) > 0 {
			var b log.Batch
			b, data = log.First(data)
			if b.BaseOffset() != at.Offset {
				s.publish(at)
				return nil
			}
			s.indexer.addScanned(b, at.Byte, s.dir.IndexInterval)
			at = s.indexer.end
		}
		s.publish(at)
	}
	return nil
}

// Activate makes a scanned segment writable, and makes everything up to End durable. It
// truncates the .log at End, and rewrites the bytes from position synced onward, which may
// so far be only in the page cache.
func (s *Segment) Activate(synced int64) error {
	old := s.files.log
	w, err := log.Reopen(old, s.dir.Mode, synced, s.size.Load())
	if err != nil {
		return err
	}
	s.dir.configure(&w.File)
	s.mu.Lock()
	s.writer, s.files.log = w, &w.File
	s.unlock()
	return old.Close()
}

// Rebuild scans a segment that was finished but has no usable seal, and returns it finished.
// next is the base of the following segment, and denseFrom is as in Known. Info.WrittenAt
// becomes the modification time of the .log, or latest if that is earlier.
func (d *Dir) Rebuild(base, next, denseFrom, latest int64) (*Segment, error) {
	info, err := d.file(base, Log).Stat()
	if err != nil {
		return nil, err
	}
	known := Known{Synced: log.Position{Byte: info.Size, Offset: next}, DenseFrom: denseFrom}
	s, err := d.Scan(base, known)
	if err != nil {
		return nil, err
	}
	// Kafka can leave preallocated zeros after the last batch. They are not damage.
	if damage, ok := errors.AsType[*log.CorruptError](s.Damage()); ok && damage.Offset == next {
		end, err := s.files.log.DataEnd(damage.Position)
		if err == nil && end == damage.Position {
			known.Synced.Byte = end
			if err = s.Close(); err == nil {
				s, err = d.Scan(base, known)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	s.Touch(min(info.ModTime.UnixMilli(), latest), false)
	s.Freeze()
	return s, nil
}

// Missing returns a placeholder for a segment whose .log is gone. Every read of it returns
// log.ErrCorrupt.
func (d *Dir) Missing(base, next int64) *Segment {
	s := d.finishedSegment(Info{Base: base, Next: next, MaxTime: math.MaxInt64}, &seal{})
	s.setDamage(&log.CorruptError{Path: s.path(Log), Offset: base, Reason: "the segment is missing"})
	return s
}

// LastBatch returns the position after the last valid batch of a segment for which there is
// no checkpoint, such as one that Kafka wrote. The bytes after that position count as a torn
// tail, unless they look like one of Kafka's formats before v2, which is an error.
func (d *Dir) LastBatch(base int64) (log.Position, error) {
	end := log.Position{Offset: base}
	file, err := log.Open(d.file(base, Log).Ref())
	if err != nil {
		return end, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return end, err
	}
	r := reader{
		files: d.newSegment(base).newFiles(file), base: base,
		end: log.Position{Byte: size, Offset: math.MaxInt64}, gapFreeFrom: math.MaxInt64,
	}
	for p, err := range r.walk(end) {
		switch {
		case err != nil:
			return end, err
		case p.damage == nil:
			end = p.end
		case p.damage.Legacy && p.end == r.end:
			return end, p.damage
		}
	}
	return end, nil
}

package segment

import (
	"errors"
	"math"

	"github.com/seglog/seglog/index"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
)

// Known is what the partition knows of a segment that has no seal.
type Known struct {
	// Synced is how far the segment is known to be whole.
	Synced log.Position
	// Vouch spares the scan all that the indexes cover.
	Vouch Vouch
	// DenseFrom is an offset above which no gap ends.
	DenseFrom int64
	// Patch, if any, stands for the bytes just before Synced: see Cut.
	Patch []byte
}

// Scan opens a segment for reading as far as it is known to be whole, and
// changes nothing. Damage is no error here: it stays in place for reads to meet,
// and Damage reports it.
func (d *Dir) Scan(base int64, known Known) (*Segment, error) {
	file, err := log.Open(d.File(base, Log))
	if err != nil {
		return nil, err
	}
	if len(known.Patch) > 0 {
		file.Patch(known.Synced.Byte-int64(len(known.Patch)), known.Patch)
	}
	s := d.newSegment(base)
	if s.files, err = s.loadIndexes(file, known.Vouch, false); err == nil {
		s.indexer, s.damage, err = s.scan(s.files, known)
	}
	if err != nil {
		return nil, errors.Join(err, s.files.close())
	}
	s.publish(known.Synced)
	return s, nil
}

// loadIndexes takes over file, and adds the indexes that v vouches for. If they
// are not what it says, it adds empty ones.
func (s *Segment) loadIndexes(file *log.File, v Vouch, mapped bool) (*files, error) {
	f := s.newFiles(file)
	path, err := s.path(OffsetIndex), f.offsets.Load(v.Offsets, mapped)
	if err == nil {
		path, err = s.path(TimeIndex), f.times.Load(v.Times, mapped)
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
	r := reader{files: f, base: s.base, end: known.Synced, denseFrom: known.DenseFrom}
	last, _, err := f.offsets.AroundPosition(math.MaxInt64)
	if err != nil {
		return x, nil, err
	}
	if x.peak, err = f.times.Last(); err != nil {
		return x, nil, err
	}
	if x.end, err = r.anchorBefore(math.MaxInt64); err != nil {
		return x, nil, err
	}
	x.lastEntry, x.indexedPeak, x.gaps = max(last.Position, 0), x.peak.Time, known.Vouch.Gaps
	for p, err := range r.walk(x.end) {
		switch {
		case err != nil:
			return x, nil, err
		case p.damage == nil:
			x.found(p.batch, p.at.Byte, s.dir.IndexInterval)
		default:
			if x.skip(p.at, p.end); damage == nil {
				damage = p.damage
			}
		}
	}
	x.gaps = x.gaps || x.end.Offset < known.Synced.Offset
	return x, damage, nil
}

// Damage is the first damage that Scan or Rebuild met, or nil.
func (s *Segment) Damage() error { return s.damage }

// AppendTime is the latest time that a log's clock gave a batch that was scanned.
func (s *Segment) AppendTime() int64 { return s.indexer.appendTime }

// TransactionEnd is the offset after the last batch that was scanned and is part of one
// of Kafka's transactions, or 0.
func (s *Segment) TransactionEnd() int64 { return s.indexer.foreignEnd }

// Extend takes a scanned segment on, up to the byte limit, through every batch
// that is whole and follows without a break.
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
	for buf := make([]byte, min(limit-at.Byte, scanBuffer)); at.Byte < limit; s.publish(at) {
		data, _, err := file.Read(buf, at, limit)
		if err != nil {
			return ignoreDamage(err)
		}
		for len(data) > 0 {
			var b log.Batch
			if b, data = log.First(data); b.BaseOffset() != at.Offset {
				s.publish(at)
				return nil
			}
			s.indexer.found(b, at.Byte, s.dir.IndexInterval)
			at = s.indexer.end
		}
	}
	return nil
}

// Activate makes a scanned segment writable, and durable as the scan saw it. It
// cuts off the rest of the file, and writes again all from the byte synced.
func (s *Segment) Activate(synced int64) error {
	old := s.files.log
	w, err := log.Reopen(old, s.dir.Mode, synced, s.size.Load())
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.writer, s.files.log = w, &w.File
	s.mu.Unlock()
	return old.Close()
}

// Rebuild scans a segment that was once whole, up to the offset next, and has
// no usable seal. The result is finished; its last write time is the file's,
// but no later than latest.
func (d *Dir) Rebuild(base, next, denseFrom, latest int64) (*Segment, error) {
	info, err := vfs.Stat(d.File(base, Log))
	if err != nil {
		return nil, err
	}
	known := Known{Synced: log.Position{Byte: info.Size, Offset: next}, DenseFrom: denseFrom}
	s, err := d.Scan(base, known)
	if err != nil {
		return nil, err
	}
	// Kafka can leave reserved space behind the last batch.
	if damage, ok := errors.AsType[*log.CorruptError](s.damage); ok && damage.Offset == next {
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

// Missing returns a segment that stands for offsets whose file is gone. Every
// read of it is log.ErrCorrupt.
func (d *Dir) Missing(base, next int64) *Segment {
	s := d.newSegment(base)
	s.damage = &log.CorruptError{Path: s.path(Log), Offset: base, Reason: "the segment is missing"}
	s.next.Store(next)
	s.maxTime.Store(math.MaxInt64)
	s.seal.Store(&seal{})
	return s
}

// LastBatch returns the position after the last good batch of a segment of which
// nothing is known. What lies beyond is a torn tail, unless it is in one of
// Kafka's older formats: that is an error.
func (d *Dir) LastBatch(base int64) (log.Position, error) {
	end := log.Position{Offset: base}
	file, err := log.Open(d.File(base, Log))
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
		end: log.Position{Byte: size, Offset: math.MaxInt64}, denseFrom: math.MaxInt64,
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

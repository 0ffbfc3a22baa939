package partition

import (
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// survey is what a directory holds, found without changing anything. A reader
// uses it as it is; a writer first makes the disk agree with it (recover.go).
type survey struct {
	listing listing
	// stored is the checkpoint as read, and checkpoint what the other files make of it.
	stored, checkpoint checkpoint
	settled            bool // both slots hold stored
	foreign            bool // there is no checkpoint yet (adopt.go)
	cutting            bool // a truncation is committed but not finished
	patch              []byte

	sealed   []*segment.Segment // below the mark's segment
	tail     []*segment.Segment // from the mark's segment on
	badSeals []error

	manifest cold.Manifest
	uploaded cold.Entries
}

func (s *survey) segments() []*segment.Segment {
	return append(s.sealed[:len(s.sealed):len(s.sealed)], s.tail...)
}

func (s *survey) end() int64 { return s.tail[len(s.tail)-1].End().Offset }

// lacks reports whether a segment's .log is missing.
func (s *survey) lacks(seg *segment.Segment) bool { return !s.listing.hasFile(seg.Base(), segment.Log) }

// readSideFiles begins a survey with all but the segments.
func (p *Partition) readSideFiles() (*survey, error) {
	s := new(survey)
	// The checkpoint comes first, so that the listing has every file that it counts on.
	stored, state, err := readCheckpoint(p.path(checkpointName))
	s.foreign = errors.Is(err, fs.ErrNotExist)
	if err != nil && !s.foreign {
		return nil, err
	}
	if s.listing, err = list(p.dir.Path); err != nil {
		return nil, err
	}
	if s.foreign && s.listing.isOurs() {
		if made, _ := vfs.Exists(p.path(checkpointName)); made { // just now, by a writer
			return p.readSideFiles()
		}
	}
	switch {
	case s.foreign && s.listing.isOurs():
		return nil, sidefile.Corrupt(p.path(checkpointName), "it is missing, although seglog's other files are here")
	case s.foreign:
		s.checkpoint, err = p.foreignCheckpoint(s.listing)
		return s, err
	}
	s.stored, s.checkpoint, s.settled = stored, stored, state.Settled
	return s, s.readIntent(p.path(intentName))
}

// surveySegments finds the segments, and takes those in known as they are. If it
// fails, the caller closes the ones it found.
func (p *Partition) surveySegments(s *survey, known map[int64]*segment.Segment) error {
	c := &s.checkpoint
	if err := p.readManifest(s); err != nil {
		return err
	}
	first := s.listing.logCovering(c.Start)
	if c.Cold.LocalStart > c.Start {
		first = c.Cold.LocalStart
	}
	seals, err := p.readSeals(s, first, known)
	if err != nil {
		return err
	}
	// A listing made while a writer rolls can have a seal and lack its successor.
	if p.opts.ReadOnly && len(seals) > 0 && c.Mark.Segment != s.stored.Mark.Segment {
		if s.listing, err = list(p.dir.Path); err != nil {
			return err
		}
	}
	for base, writtenAt := first, int64(0); base < c.Mark.Segment; {
		seg, next := seals[base], s.successor(base, seals)
		switch {
		case !s.listing.hasFile(base, segment.Log):
			seg = p.dir.Missing(base, next)
		case seg != nil && seg.End().Offset <= next:
		case known[base] != nil && known[base].End().Offset == next:
			seg = known[base]
		default:
			if seg, err = p.dir.Rebuild(base, next, c.DenseFrom, c.LastWrite); err != nil {
				return err
			}
		}
		writtenAt = max(writtenAt, seg.Info().WrittenAt)
		seg.Touch(writtenAt, false)
		if base = seg.End().Offset; base > c.Start {
			s.sealed = append(s.sealed, seg)
		} else {
			base = min(c.Start, c.Mark.Segment) // it was dropped, and its unlinking cut short
		}
	}
	if err := p.surveyTail(s); err != nil {
		return err
	}
	// A broker that had the directory since it was adopted may have added transactions.
	if slices.ContainsFunc(s.segments(), func(seg *segment.Segment) bool { return seg.TransactionEnd() > c.OwnFrom }) {
		c.OwnFrom = s.end()
	}
	return nil
}

// successor returns where the segment at base ends at the latest. Unless it has both its
// .log and its seal, the other seals and the manifest count too, as the next may be missing.
func (s *survey) successor(base int64, seals map[int64]*segment.Segment) int64 {
	next := s.listing.logAfter(base, s.checkpoint.Mark.Segment)
	if seals[base] != nil && s.listing.hasFile(base, segment.Log) {
		return next
	}
	if entries := s.uploaded.From(base); len(entries) > 0 {
		next = min(next, entries[0].Next)
	}
	bases := s.listing.segments[segment.Seal]
	for i, _ := slices.BinarySearch(bases, base+1); i < len(bases) && bases[i] < next; i++ {
		if seals[bases[i]] != nil {
			return bases[i]
		}
	}
	return next
}

// readSeals returns the segments from first on that have a seal. It moves the
// mark past them, since a seal proves as much as a mark does.
func (p *Partition) readSeals(s *survey, first int64, known map[int64]*segment.Segment) (map[int64]*segment.Segment, error) {
	c, seals := &s.checkpoint, map[int64]*segment.Segment{}
	for _, base := range s.listing.segments[segment.Seal] {
		if base < first || s.cutting && base >= c.Mark.Segment {
			continue
		}
		seg, err := known[base], error(nil)
		if seg == nil {
			seg, err = p.dir.Sealed(base)
		}
		switch {
		case errors.Is(err, ErrCorrupt) && base < s.stored.Mark.Segment:
			s.badSeals = append(s.badSeals, err)
		case errors.Is(err, ErrCorrupt), errors.Is(err, fs.ErrNotExist): // being written, or being dropped
		case err != nil:
			return nil, err
		default:
			seals[base] = seg
			if next := seg.End().Offset; next > c.Mark.Segment {
				c.Mark = mark{next, log.Position{Offset: next}}
				c.Vouch, c.FirstAppend, c.ClockBehind = segment.Vouch{}, log.NoTime, false
				c.LastWrite = max(c.LastWrite, seg.Info().WrittenAt)
			}
		}
	}
	return seals, nil
}

// surveyTail scans the mark's segment, and goes on above the mark for as long as
// the offsets run on without a break.
func (p *Partition) surveyTail(s *survey) error {
	c := &s.checkpoint
	seg, err := p.dir.Scan(c.Mark.Segment, segment.Known{Synced: c.Mark.Position, Vouch: c.Vouch, DenseFrom: c.DenseFrom, Patch: s.patch})
	if errors.Is(err, ErrCorrupt) {
		s.tail = append(s.tail, p.dir.Missing(c.Mark.Segment, c.Mark.Offset))
		return nil
	} else if err != nil {
		return err
	}
	seg.Touch(c.LastWrite, c.ClockBehind)
	s.tail = append(s.tail, seg)
	stop, err := p.stopsAtMark(c)
	if shown := p.view.Load().history; stop && shown != nil && shown.generation == c.Generation {
		stop = shown.end.Load() <= c.Mark.Offset // a new writer has yet to mark what we saw without one
	}
	if stop || s.cutting || err != nil {
		return err
	}
	for {
		if more, err := p.extend(seg); !more {
			return err
		}
		next := seg.End().Offset
		if seg, err = p.dir.Scan(next, segment.Known{Synced: log.Position{Offset: next}}); err != nil {
			return err
		}
		s.tail = append(s.tail, seg)
	}
}

// extend reads on in a scanned segment, and reports whether another follows it.
func (p *Partition) extend(seg *segment.Segment) (followed bool, err error) {
	if err := seg.Extend(math.MaxInt64); err != nil || seg.End().Offset == seg.Base() {
		return false, err
	}
	return vfs.Exists(p.dir.File(seg.End().Offset, segment.Log))
}

// closeSegments closes all but those that are also in keep.
func closeSegments(segments, keep []*segment.Segment) error {
	kept := make(map[*segment.Segment]bool, len(keep))
	for _, s := range keep {
		kept[s] = true
	}
	var err error
	for _, s := range segments {
		if !kept[s] {
			err = errors.Join(err, s.Close())
		}
	}
	return err
}

package read

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/coldread"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// position is how far a read has got in a segment of either tier.
type position struct {
	segment *segment.Segment // nil makes the next read look its offset up
	at      log.Position

	oneBatch bool // the caller wants a single batch, so nothing is read ahead
	stream   *coldread.Stream
	entry    cold.Entry // of the segment, if that is evicted
}

// enter moves to the segment that covers an offset. An evicted segment then reads with ctx.
func (p *position) enter(ctx context.Context, l *Log, s *snapshot.Snapshot, offset int64) (err error) {
	entries := s.EvictedFrom(offset)
	if len(entries) == 0 {
		if seg := s.Segments[s.Find(offset)]; seg != p.segment {
			p.segment, p.at, p.entry = seg, segment.Seek, cold.Entry{}
		}
		return nil
	}
	if p.stream == nil {
		p.stream = l.cold.NewStream(s.Prefix.Label, !p.oneBatch)
	}
	if p.segment == nil || p.entry != entries[0] {
		p.at, p.entry = segment.Seek, entries[0]
	}
	needsIndexes := p.at == segment.Seek && (p.oneBatch || offset > p.entry.Base)
	p.segment, err = p.stream.Open(ctx, entries, needsIndexes)
	return err
}

// read is segment.Read. It goes on where the last read stopped, if that was in the same segment.
func (p *position) read(ctx context.Context, l *Log, s *snapshot.Snapshot, buf []byte, offset int64) (batches []byte, err error) {
	if err := p.enter(ctx, l, s, offset); err != nil {
		return nil, err
	}
	if p.oneBatch {
		batches, p.at, err = p.segment.Get(buf, offset)
	} else {
		batches, p.at, err = p.segment.Read(buf, p.at, offset)
	}
	if p.stream != nil && errors.Is(err, log.ErrCorrupt) {
		p.stream.Forget()
	}
	return batches, err
}

// startOf returns where in the segment some batches start. They must end where the last read did.
func (p *position) startOf(batches []byte) log.Position {
	return log.Position{Byte: p.at.Byte - int64(len(batches)), Offset: log.Batch(batches).BaseOffset()}
}

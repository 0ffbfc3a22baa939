package partition

import (
	"context"
	"errors"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/segment"
)

// place is how far a read has got in a segment of either tier.
type place struct {
	segment *segment.Segment // nil makes the next read look its offset up
	at      log.Position

	lookup bool // for one batch, so nothing is read ahead
	stream *cold.Stream
	entry  cold.Entry // of the segment, if that is cold
}

// reach moves to the segment that covers an offset. A cold one reads under ctx.
func (pl *place) reach(ctx context.Context, p *Partition, v *view, offset int64) (err error) {
	entries := v.coldFrom(offset)
	if len(entries) == 0 {
		if seg := v.segments[v.find(offset)]; seg != pl.segment {
			pl.segment, pl.at, pl.entry = seg, segment.Seek, cold.Entry{}
		}
		return nil
	}
	if pl.stream == nil {
		pl.stream = p.cold.source.NewStream(v.home.Label, !pl.lookup)
	}
	if pl.segment == nil || pl.entry != entries[0] {
		pl.at, pl.entry = segment.Seek, entries[0]
	}
	pl.segment, err = pl.stream.Open(ctx, entries, pl.at == segment.Seek && (pl.lookup || offset > pl.entry.Base))
	return err
}

// read is segment.Read, from where the last one stopped if that was in the same segment.
func (pl *place) read(ctx context.Context, p *Partition, v *view, buf []byte, offset int64) (batches []byte, err error) {
	if err := pl.reach(ctx, p, v, offset); err != nil {
		return nil, err
	}
	if pl.lookup {
		batches, pl.at, err = pl.segment.Get(buf, offset)
	} else {
		batches, pl.at, err = pl.segment.Read(buf, pl.at, offset)
	}
	if err != nil && pl.stream != nil && errors.Is(err, ErrCorrupt) {
		pl.stream.Forget()
	}
	return batches, err
}

package tiering

import (
	"context"

	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Download fetches the part of an evicted segment that a truncation at offset keeps, into a
// temporary file. It returns nil if the offset is local.
func (t *Tierer) Download(s *snapshot.Snapshot, offset int64) (*engine.Download, error) {
	entries := s.EvictedFrom(offset)
	if len(entries) == 0 {
		return nil, nil
	}
	d := &engine.Download{Entry: entries[0], Path: meta.SegmentFile(t.opts.Dir, entries[0].Base, segment.Log).Temp()}
	d.Known.Synced = log.Position{Offset: offset}
	stream := t.reads.NewStream(s.Prefix.Label, true)
	if offset > d.Entry.Base {
		seg, err := stream.Open(context.Background(), entries[:1], true)
		if err != nil {
			return nil, err
		}
		if d.Known, err = seg.Cut(offset); err != nil {
			return nil, err
		}
		d.Known.Vouch = segment.Vouch{Gaps: d.Known.Vouch.Gaps} // the indexes are not downloaded
	}
	keptBytes := d.Known.Synced.Byte - int64(len(d.Known.Patch))
	if err := d.Path.WriteFile(vfs.Section(stream, 0, keptBytes)); err != nil {
		return nil, err
	}
	return d, nil
}

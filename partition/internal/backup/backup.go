package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// Backup copies the durable part of a log to path, which must be absolute.
func Backup(ctx context.Context, source snapshot.Source, path string) error {
	for {
		if err := try(ctx, source, path); !errors.Is(err, errLogChanged) {
			return err
		}
	}
}

// errLogChanged makes a backup start again.
var errLogChanged = errors.New("the log changed under the backup")

func try(ctx context.Context, source snapshot.Source, path string) error {
	before, err := snapshot.Latest(ctx, source)
	if err != nil {
		return err
	}
	cursors, err := source.Cursors()
	if err != nil {
		return err
	}
	s, c, err := source.Durable()
	if err != nil {
		return err
	}
	if s.Epoch != before.Epoch { // a cursor from before the truncation could skip records from after it
		return errLogChanged
	}
	p := &partition{settings: source.Config().Stored, checkpoint: c, cursors: cursors, label: s.Prefix.Label, inherited: s.Evicted()}
	return p.create(path, func(to *segment.Dir) error { return p.copySegments(ctx, source, s, to) })
}

// copySegments copies the local segments of s, up to the synced position. It leaves out those
// that are dropped or evicted before it gets to them, and changes p to match.
func (p *partition) copySegments(ctx context.Context, source snapshot.Source, s *snapshot.Snapshot, to *segment.Dir) error {
	synced := p.checkpoint.Synced
	for _, seg := range s.Segments[:s.Find(synced.Segment)+1] {
		end, isSealed := seg.End(), seg.Base() < synced.Segment
		if !isSealed {
			end = synced.Position
		}
		copyErr := seg.CopyTo(to, end.Byte, isSealed)
		now, err := snapshot.Latest(ctx, source)
		if err != nil {
			return err
		}
		if point := s.Epoch.UnchangedBelow(now.Epoch); point < synced.Offset {
			return &errs.TruncatedError{Offset: synced.Offset, Cut: point}
		}
		switch {
		case now.Rewrites != s.Rewrites: // segments from before and after a compaction could together lack a key
			return errLogChanged
		case copyErr == nil:
		case isSealed && now.LocalStart() >= end.Offset:
			p.checkpoint.Start = max(p.checkpoint.Start, min(now.Start, end.Offset))
			p.inherited = now.Uploaded.Below(end.Offset)
		case now.LocalStart() > s.LocalStart() && errors.Is(copyErr, fs.ErrNotExist):
			return fmt.Errorf("retention dropped all that was being copied: %w", errs.ErrUnavailable)
		default:
			return copyErr
		}
	}
	return nil
}

// Restore makes a partition in path, which must be absolute, with the segments of m as
// evicted ones. It makes no request.
func Restore(m *cold.RemoteManifest, path string) error {
	stored, err := meta.DecodeSettings(m.Prefix.String(), m.Settings)
	if err != nil {
		return err
	}
	c := meta.Checkpoint{
		Start: m.Start, Synced: meta.SegmentStart(m.End()), FirstAppend: log.NoTime, LastWrite: m.LastWrite,
		GapFreeFrom: m.Entries.GapFreeFrom(), NoTransactionsFrom: min(m.NoTransactionsFrom, m.End()),
	}
	p := &partition{settings: stored, checkpoint: c, cursors: m.Cursors, label: m.Prefix.Label, inherited: m.Entries}
	return p.create(path, func(to *segment.Dir) error { return meta.CreateEmptyLog(to, m.End()) })
}

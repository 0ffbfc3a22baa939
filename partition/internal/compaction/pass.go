package compaction

import (
	"cmp"
	"context"
	"errors"

	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// pass is one compaction, within one truncation epoch.
type pass struct {
	rewriter
	now   int64
	limit int64 // the first offset that must stay as it is
	state meta.CompactionState
}

func (c *Compactor) newPass(s *snapshot.Snapshot) *pass {
	p := &pass{rewriter: c.newRewriter(s), now: c.Engine.Now().UnixMilli(), state: c.stateOf(s)}
	p.limit = p.firstUncleanable(s)
	return p
}

// compactLocked runs a pass, and another if a truncation ends the first.
func (c *Compactor) compactLocked(ctx context.Context) (result Result, err error) {
	for {
		s, err := c.snapshot(ctx)
		if err != nil {
			return result, err
		}
		p := c.newPass(s)
		p.result = result
		err = p.run(ctx)
		result, result.CleanOffset = p.result, p.state.Clean
		if errors.Is(err, errTruncated) {
			continue
		}
		if ctx.Err() == nil { // a compaction that was cancelled is not stuck
			p.state.Failure = ""
			if err != nil {
				p.state.Failure = err.Error()
			}
			c.saveLocked(p.state)
		}
		return result, err
	}
}

func (p *pass) run(ctx context.Context) error {
	if err := p.recheckDamage(ctx); err != nil {
		return err
	}
	for p.state.Clean < p.limit {
		if err := p.round(ctx); err != nil {
			return err
		}
	}
	due, err := p.tombstoneIsDue()
	if due {
		err = p.finishRound(ctx, newKeyMap(newSupersededSet(p.state.Clean, p.state.Clean), 0), p.state.Tombstones.First)
	}
	if err != nil {
		return err
	}
	// Segments that have shrunk may now be small enough to merge.
	before := p.result.RewrittenSegments
	if err := p.rewrite(ctx, 0, min(p.state.Clean, p.limit), job{mergeBy: func(info segment.Info) int64 { return info.Size }}); err != nil {
		return err
	}
	if p.result.RewrittenSegments > before {
		err = p.deleteUnusedObjects(ctx)
	}
	return cmp.Or(err, p.reportDamage("it is not compacted, and later tombstones are kept,"))
}

// recheckDamage starts again at the first damaged segment if that is now readable or gone, since
// it missed the rounds that came meanwhile.
func (p *pass) recheckDamage(ctx context.Context) error {
	damaged := p.state.Damaged
	if damaged == meta.Never {
		return nil
	}
	err := p.eachSegment(ctx, damaged, damaged+1, func(s *snapshot.Snapshot, i int) (int64, error) {
		info := s.Info(i)
		return info.Next, p.eachRecord(ctx, s, info.Base, info.Next, func(*log.Record) bool { return true })
	})
	if err == nil && p.damage == nil {
		p.state.Clean, p.state.Damaged = min(p.state.Clean, damaged), meta.Never
	}
	return err
}

package compaction

import (
	"context"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// isDue applies Kafka's rules for when a log is compacted, and one more: an expired tombstone is
// removed also from a log that takes no appends.
func (c *Compactor) isDue(ctx context.Context) (bool, error) {
	s, err := c.Engine.Current().LoadOpen(ctx)
	if err != nil || s.HasManifest && c.Store == nil {
		return false, err
	}
	p := c.newPass(s)
	if p.state.Damaged < s.FirstBase() || p.ratioIsPassed(s) {
		return true, nil
	}
	due, err := p.tombstoneIsDue()
	if due || err != nil {
		return due, err
	}
	return p.lagIsPassed(ctx, s), nil
}

// firstUncleanable returns the base offset of the first segment that must stay as it is.
func (p *pass) firstUncleanable(s *snapshot.Snapshot) int64 {
	limit := p.Engine.Checkpoint().Synced.Segment
	if p.isTiered(s) { // a restore must find the record for which an older one was dropped
		limit = min(limit, s.Published)
	}
	sealed, lag := s.Summary(), p.config.Values[settings.MinCompactionLagMs]
	for i := sealed.Below(p.state.Clean); lag > 0 && i < sealed.Len(); i++ {
		if info := s.Info(i); p.now-snapshot.Describe(info).Time().UnixMilli() < lag {
			return min(limit, info.Base)
		}
	}
	return min(limit, s.Active().Base())
}

func (p *pass) ratioIsPassed(s *snapshot.Snapshot) bool {
	sealed := s.Summary()
	uncleanable := sealed.BytesFrom(sealed.Below(p.limit))
	dirty, all := sealed.BytesFrom(sealed.Below(p.state.Clean))-uncleanable, sealed.BytesFrom(0)-uncleanable
	return p.state.Clean < p.limit && float64(dirty) > p.config.Ratio(settings.MinDirtyRatio)*float64(all)
}

// lagIsPassed reports whether the first dirty batch is older than max.compaction.lag.ms.
func (p *pass) lagIsPassed(ctx context.Context, s *snapshot.Snapshot) bool {
	sealed, lag := s.Summary(), p.config.Values[settings.MaxCompactionLagMs]
	if p.state.Clean >= p.limit || lag == meta.Never {
		return false
	}
	oldest := s.Info(sealed.Below(p.state.Clean)).WrittenAt
	for b, err := range p.Reads.Batches(ctx, s, p.state.Clean, p.limit) {
		if err == nil && b.MaxTime() != log.NoTime { // the compaction will meet any error again
			oldest = min(oldest, b.MaxTime())
		}
		break
	}
	return p.now-oldest > lag
}

func (p *pass) tombstoneIsDue() (bool, error) {
	tombstones := p.state.Tombstones
	if tombstones.Horizon <= p.now || tombstones.Held == meta.Never {
		return tombstones.Horizon <= p.now, nil
	}
	passed, err := p.passedByCursors()
	return err == nil && tombstones.Held < min(passed, p.state.Damaged), err
}

// passedByCursors returns the offset below which every cursor has consumed the log.
func (p *pass) passedByCursors() (int64, error) {
	cursors, err := p.Engine.Cursors()
	lowest := int64(meta.Never)
	for _, offset := range cursors {
		lowest = min(lowest, offset)
	}
	return lowest, err
}

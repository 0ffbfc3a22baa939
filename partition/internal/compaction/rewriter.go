package compaction

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/seglog/seglog/internal/cold"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/segment"
)

// rewriter replaces sealed segments with copies that lack some records, within one truncation epoch.
type rewriter struct {
	*Compactor
	config *meta.Config
	epoch  *snapshot.Epoch
	result Result

	firstDamaged int64 // the base offset of the first damaged segment, or meta.Never
	damage       error
	overBudget   error // for the first segment that was left for lack of room in the disk budget
	filter       log.Filter
	buf          []byte // for each output in turn
}

func (c *Compactor) newRewriter(s *snapshot.Snapshot) rewriter {
	return rewriter{Compactor: c, config: c.Engine.Config(), epoch: s.Epoch, firstDamaged: meta.Never}
}

// job says how to rewrite. Any of its functions may be nil.
type job struct {
	// mergeBy says how large a segment is likely to be after the job. Small neighbours become one segment.
	mergeBy func(segment.Info) int64
	// begin is called before the first batch of a new segment, and check just before its commit.
	begin, check func() error
	// clean returns what stays of a batch. Its error means that the batch is malformed.
	clean func(b log.Batch, hidden bool) (cleaned, error)
}

// cleaned is what stays of a batch. At four words, the compiler keeps it in registers.
type cleaned struct {
	batch   log.Batch // nil for nothing
	removed int32     // how many of the records that readers see are gone
	changed bool
}

// keepOnly returns what stays of a batch with only the records that keep accepts.
func (r *rewriter) keepOnly(b log.Batch, keep func(*log.Record) bool) (cleaned, error) {
	start, removed, changed := r.Engine.Current().Load().Start, int32(0), false
	kept, err := r.filter.Apply(b, func(record *log.Record) bool {
		stays := keep(record)
		if !stays && record.Offset >= start {
			removed++
		}
		changed = changed || !stays
		return stays
	})
	return cleaned{kept, removed, changed}, err
}

// rewrite does a job on the segments that have any offset from one up to another, oldest first.
// It leaves a segment as it is if that has nothing to change and nothing to merge with.
//
// A segment can be larger than the room that the disk budget keeps for its copy. It is then tried
// again after the later ones, which may free that room.
func (r *rewriter) rewrite(ctx context.Context, from, to int64, j job) error {
	for {
		freed := r.result.FreedBytes
		r.overBudget = nil
		if err := r.rewriteWhatFits(ctx, from, to, j); err != nil {
			return err
		}
		if r.overBudget == nil || r.result.FreedBytes <= freed {
			return r.overBudget
		}
	}
}

func (r *rewriter) rewriteWhatFits(ctx context.Context, from, to int64, j job) error {
	var mergeFrom int64
	return r.eachSegment(ctx, from, to, func(s *snapshot.Snapshot, i int) (int64, error) {
		old, segments := s.Info(i), 1
		if j.mergeBy != nil && old.Base >= mergeFrom {
			old, segments = r.group(s, i, to, j.mergeBy)
		}
		if segments == 1 && j.clean == nil {
			return old.Next, nil
		}
		err := r.rewriteGroup(ctx, s, old, segments, j)
		_, isDamaged := errors.AsType[*damageError](err)
		_, isOverBudget := errors.AsType[budgetError](err)
		switch {
		case segments > 1 && (isDamaged || isOverBudget || errors.Is(err, errCannotMerge)):
			mergeFrom = old.Next // take them one by one, to leave as few as possible
			err = engine.ErrLogChanged
		case isOverBudget:
			r.overBudget, err = cmp.Or(r.overBudget, err), nil
		}
		return old.Next, err
	})
}

// group describes segment i together with those after it, below an offset, that it merges with.
// Only segments that will have up to half of segment.bytes merge, so that a large one is not copied
// to gain little. A group has at most four times segment.bytes to begin with, which bounds the work
// that an interruption loses.
func (r *rewriter) group(s *snapshot.Snapshot, i int, below int64, sizeOf func(segment.Info) int64) (all segment.Info, segments int) {
	limit, sealed := r.config.Limits.Bytes, s.Summary().Len()
	tierBoundaries := []int64{s.LocalBase(), s.Published, s.Uploaded.End(0)}
	all = s.Info(i)
	total := sizeOf(all)
	for segments = 1; i+segments < sealed; segments++ {
		last, next := s.Info(i+segments-1), s.Info(i+segments)
		total += sizeOf(next)
		areSmall := max(sizeOf(last), sizeOf(next)) <= limit/2
		fits := total <= limit && all.Size+next.Size <= 4*limit && next.Next-1-all.Base <= math.MaxInt32
		belongs := next.Next <= below && !slices.Contains(tierBoundaries, next.Base) && r.period(last) == r.period(next)
		if !areSmall || !fits || !belongs {
			break
		}
		all.Next, all.Size, all.WrittenAt, all.ClockBehind = next.Next, all.Size+next.Size, next.WrittenAt, all.ClockBehind || next.ClockBehind
	}
	return all, segments
}

// period numbers the span of time in which a segment was last written. A merged segment expires
// with its newest record, so merging across periods could keep an old one for ever.
func (r *rewriter) period(info segment.Info) int64 {
	values := &r.config.Values
	if !values.Deletes() {
		return 0
	}
	length := values[settings.SegmentMs] // also without retention.ms, as a program's policy may go by age
	if values[settings.RetentionMs] != settings.Off {
		length = min(length, values[settings.RetentionMs])
	}
	return info.WrittenAt / max(1, length)
}

// errCannotMerge ends a rewrite of several segments before its commit.
var errCannotMerge = errors.New("the merged segment is too large for segment.bytes or for the disk")

// rewriteGroup rewrites a number of consecutive segments, which old describes, as one.
func (r *rewriter) rewriteGroup(ctx context.Context, s *snapshot.Snapshot, old segment.Info, segments int, j job) error {
	if j.begin != nil {
		if err := j.begin(); err != nil {
			return err
		}
	}
	out := r.newOutput(old)
	defer out.discard()
	removed, changed, err := r.copyCleaned(ctx, s, out, segments > 1, j)
	if err == nil && changed {
		err = out.finish()
	}
	if err == nil && segments > 1 && out.end.Byte > r.config.Limits.Bytes { // finish may have added a batch
		return errCannotMerge
	}
	if err == nil && changed {
		err = r.commit(ctx, s, out, j)
	}
	// A commit needs room too, for a new manifest. Past that point, an error has an unknown outcome.
	if segments > 1 && vfs.IsFull(err) && !errors.Is(err, log.ErrUnknownOutcome) {
		return errCannotMerge
	}
	if err == nil && changed {
		r.result.RemovedRecords += removed
		r.result.FreedBytes += old.Size - out.end.Byte
		r.result.RewrittenSegments += segments
	}
	if vfs.IsFull(err) {
		return out.errFull("the disk", err)
	}
	return err
}

// copyCleaned writes what stays to out, from the first change on or, in a merge, from the start.
func (r *rewriter) copyCleaned(ctx context.Context, s *snapshot.Snapshot, out *output, isMerge bool, j job) (removed int64, changed bool, err error) {
	changed = isMerge
	err = r.eachBatch(ctx, s, out.old.Base, out.old.Next, func(b log.Batch, hidden bool) (err error) {
		c := cleaned{batch: b}
		if j.clean != nil {
			if c, err = j.clean(b, hidden); err != nil {
				return r.malformed(b, err)
			}
		}
		if c.changed && !changed {
			changed = true
			err = r.eachBatch(ctx, s, out.old.Base, b.BaseOffset(), func(b log.Batch, _ bool) error { return out.add(b) })
		}
		if err != nil || !changed {
			return err
		}
		if isMerge && out.end.Byte+int64(len(c.batch)) > r.config.Limits.Bytes {
			return errCannotMerge
		}
		removed += int64(c.removed)
		return out.add(c.batch)
	})
	return removed, changed, err
}

func (r *rewriter) commit(ctx context.Context, s *snapshot.Snapshot, out *output, j job) error {
	commit := func(upload *cold.Entry) error {
		return r.Engine.Edit(func(tx *engine.Tx) (err error) {
			if j.check != nil {
				err = j.check()
			}
			if err == nil {
				out.inLog, err = tx.CommitRewrite(s, out.segment, upload)
			}
			return err
		})
	}
	if r.Store == nil {
		return commit(nil)
	}
	return r.Store.Replace(ctx, out.segment, commit)
}

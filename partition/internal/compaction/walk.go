package compaction

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// errTruncated ends a rewriter: the records that it has read may be gone.
var errTruncated = errors.New("the log was truncated meanwhile")

// eachSegment calls visit for the sealed segments that have any offset from one up to another.
// visit gets the latest snapshot and the segment's number in it, and returns where to go on.
//
// If the log changes under visit, it is called again. If it finds damage, that is noted and
// the segment is left.
func (r *rewriter) eachSegment(ctx context.Context, from, to int64, visit func(s *snapshot.Snapshot, i int) (next int64, err error)) error {
	for {
		s, err := r.snapshot(ctx)
		if err != nil {
			return err
		} else if s.Epoch != r.epoch {
			return errTruncated
		}
		sealed := s.Summary()
		i := sealed.Below(max(from, s.Start))
		if from >= to || i == sealed.Len() || s.Info(i).Base >= to {
			return nil
		}
		next, err := visit(s, i)
		damage, isDamaged := errors.AsType[*damageError](err)
		switch {
		case errors.Is(err, engine.ErrLogChanged):
			continue
		case err != nil && r.Engine.Current().Load().Closed: // Close has taken the directory from under visit
			return errs.ErrClosed
		case isDamaged:
			r.noteDamage(s.Info(i).Base, damage.cause)
		case err != nil:
			return err
		}
		from = next
	}
}

// damageError is damage to the segment that is being read, and not to a new file or the store.
type damageError struct{ cause error }

func (e *damageError) Error() string { return e.cause.Error() }

func (r *rewriter) noteDamage(base int64, cause error) {
	if base < r.firstDamaged {
		r.firstDamaged, r.damage = base, cause
	}
}

// reportDamage returns the error for the first damaged segment, or nil.
func (r *rewriter) reportDamage(consequence string) error {
	if r.damage == nil {
		return nil
	}
	return fmt.Errorf("%w; %s until the segment is restored, repaired or deleted", r.damage, consequence)
}

// errStop ends eachBatch early.
var errStop = errors.New("enough was read")

// eachBatch calls visit for the batches of s that have any offset from one up to another. hidden
// means that the batch is in a Kafka transaction that did not commit.
func (r *rewriter) eachBatch(ctx context.Context, s *snapshot.Snapshot, from, to int64, visit func(b log.Batch, hidden bool) error) error {
	isHidden := r.Reads.Hidden(ctx, s)
	for b, err := range r.Reads.Batches(ctx, s, from, to) {
		hidden := false
		if err == nil {
			hidden, err = isHidden(b)
		}
		if err != nil {
			return r.explainReadError(s, err)
		}
		if err := visit(b, hidden); err != nil {
			return err
		}
	}
	return nil
}

func (r *rewriter) explainReadError(s *snapshot.Snapshot, err error) error {
	retry, err := snapshot.ShouldRetry(r.Engine, s, err)
	switch {
	case retry:
		return engine.ErrLogChanged
	case errors.Is(err, log.ErrCorrupt):
		return &damageError{err}
	}
	return err
}

// malformed is the error for a batch whose CRC matches, but whose records cannot be decoded or
// encoded again.
func (r *rewriter) malformed(b log.Batch, cause error) error {
	return &damageError{fmt.Errorf("%w in %s, in the batch at offset %d: %s", log.ErrCorrupt, meta.Root(r.Dir), b.BaseOffset(), cause.Error())}
}

// eachRecord calls visit for the records that readers see from one offset up to the end of a
// segment, until it returns false.
func (r *rewriter) eachRecord(ctx context.Context, s *snapshot.Snapshot, from, to int64, visit func(*log.Record) bool) error {
	var decoder log.Decoder
	var record log.Record
	err := r.eachBatch(ctx, s, from, to, func(b log.Batch, hidden bool) error {
		if hidden {
			return nil
		}
		decoder.Recycle()
		err := decoder.Reset(b)
		for err == nil && decoder.More() {
			err = decoder.Next(&record)
			if err != nil || record.Offset < from {
				continue
			}
			if goOn := visit(&record); !goOn {
				return errStop
			}
		}
		if err != nil {
			return r.malformed(b, err)
		}
		return nil
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

// eachKey calls visit once for each record that has a key, from one offset up to another, until it
// returns false. It passes over damage.
func (r *rewriter) eachKey(ctx context.Context, from, to int64, visit func(*log.Record) bool) error {
	return r.eachSegment(ctx, from, to, func(s *snapshot.Snapshot, i int) (int64, error) {
		info, goOn := s.Info(i), true
		err := r.eachRecord(ctx, s, max(from, info.Base), min(to, info.Next), func(record *log.Record) bool {
			from = record.Offset + 1 // where to go on if the log changes under the read
			if record.Key != nil && record.Offset < to {
				goOn = visit(record)
			}
			return goOn
		})
		if !goOn {
			return to, err
		}
		return info.Next, err
	})
}

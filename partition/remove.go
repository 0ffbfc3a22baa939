package partition

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/snapshot"
	"github.com/seglog/seglog/retention"
)

// Retain makes one retention run. It rolls the active segment if that is older than
// segment.ms, or if DeleteBefore has deleted all its records. Then it drops the oldest
// sealed segments that the policy says have expired. It needs no free space. With an
// error, the result still says what was done.
//
// With Options.Tier, it first uploads the sealed segments and evicts the local
// copies that are past the local limits, and the policy sees both tiers as one log.
// A failure of the store is ErrUnavailable, and a later run catches up.
//
// If cleanup.policy has compact, it then does what Compact does, without the roll, provided that
// the dirty ratio, max.compaction.lag.ms or an expired tombstone calls for that. Only this part needs
// free space. Under compact alone, no policy is asked and no segment is dropped.
func (p *Partition) Retain(ctx context.Context) (result retention.Result, err error) {
	err = p.write("retain", func(e *engine.Engine) error {
		defer p.keys.Tidy(ctx)
		if p.tierer != nil {
			result, err = p.tierer.Retain(ctx)
		} else {
			result, err = e.Retain(ctx)
		}
		if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOwnerPolicy) {
			return err
		}
		ran, compactErr := p.compactor.CompactIfDue(ctx)
		return cmp.Or(err, p.ifRewritten(ctx, ran, compactErr))
	})
	return result, err
}

// RetainDryRun returns what Retain would drop now, and changes nothing. It works
// on a read-only partition too.
func (p *Partition) RetainDryRun(ctx context.Context) (retention.Result, error) {
	result, err := p.source.RetainDryRun(ctx)
	return result, p.opError("retain", err)
}

// RetentionInterval is log.retention.check.interval.ms, which retention.Run
// follows when it has no interval of its own.
func (p *Partition) RetentionInterval() time.Duration {
	return p.source.Config().Duration(settings.CheckIntervalMs)
}

// DeleteBefore makes offset the start of the log, even in the middle of a batch,
// and unlinks the sealed segments that lie wholly below it. It is durable when it
// returns, and needs no free space. An offset at or below the start changes
// nothing; one that is negative or past the end is ErrOutOfRange.
//
// If it removes uploaded records it updates the store's manifest, and waits up to two
// seconds for that. The next Retain deletes their objects.
func (p *Partition) DeleteBefore(offset int64) error {
	return p.write("delete from", func(e *engine.Engine) error {
		defer p.keys.Tidy(context.Background())
		before := e.Current().Load()
		err := e.Edit(func(tx *engine.Tx) error { return tx.DeleteBefore(offset) })
		removedUploads := offset > before.Start && len(before.Uploaded) > 0
		if err == nil && removedUploads && p.tierer != nil {
			p.tierer.PublishRemoval()
		}
		return err
	})
}

// TruncateFrom removes the records from offset on, even in the middle of a batch,
// so that later appends get their offsets. It is atomic, and durable when it returns.
// An offset at or past the end changes nothing; one below the start is ErrOutOfRange.
//
// Cursors past the offset move back to it, and readers past it get ErrTruncated.
// Truncating a sealed segment needs room for a copy of the part that stays. If the
// segment is evicted, that part is downloaded. The store's manifest is updated as
// by DeleteBefore.
//
// In a log that Kafka wrote, truncating between a transaction's first record and its
// commit marker would hide the transaction's records that stay. That is refused with
// fs.ErrInvalid, and the error names the nearest offsets that are possible. To find out,
// a truncation among the records that Kafka wrote has to read them, in either tier. An
// aborted or unfinished transaction may be truncated anywhere, and stays hidden.
func (p *Partition) TruncateFrom(offset int64) error {
	return p.write("truncate", func(e *engine.Engine) error {
		mayBeUploaded, err := e.TruncateFrom(offset, func(s *snapshot.Snapshot) (*engine.Download, error) {
			err := p.reads.CheckTruncation(s, offset, e.Checkpoint().NoTransactionsFrom)
			if err != nil || p.tierer == nil {
				return nil, err
			}
			return p.tierer.Download(s, offset)
		})
		if err == nil && mayBeUploaded && p.tierer != nil {
			p.tierer.PublishRemoval()
		}
		return err
	})
}

// ResetTo empties the log, and makes offset both its start and its end. The offset may be higher
// or lower than any that the log has had, but not negative. It is atomic, and durable when it
// returns. If the log is already empty at offset, nothing changes.
//
// It counts as a truncation of every record: ID changes, cursors past the offset move back to it,
// readers that have passed a record get ErrTruncated, and the store's manifest is updated as by
// DeleteBefore.
func (p *Partition) ResetTo(offset int64) error {
	return p.write("reset", func(e *engine.Engine) error {
		mayBeUploaded, err := e.ResetTo(offset)
		if err == nil && mayBeUploaded && p.tierer != nil {
			p.tierer.PublishRemoval()
		}
		return err
	})
}

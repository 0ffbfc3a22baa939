package partition

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/partition/internal/compaction"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Compaction is what one call of Compact did.
type Compaction struct {
	_ [0]func() // not comparable, so that a later release can add a field of any type

	// RemovedRecords counts superseded records and expired tombstones. FreedBytes is how much
	// smaller the .log data is. It can be negative, as a tombstone's delete horizon takes a few bytes.
	RemovedRecords, FreedBytes int64
	// RewrittenSegments counts the segments that were replaced, by as many or fewer.
	RewrittenSegments int
	// CleanOffset is the offset up to which the log is now compacted.
	CleanOffset int64
}

// Compact removes each record that a newer one of the same key has superseded, and the tombstones
// that have outlived delete.retention.ms and that every cursor has passed. It rolls the active segment
// first and ignores min.cleanable.dirty.ratio, but leaves the segments younger than
// min.compaction.lag.ms. Unless cleanup.policy has compact, the error is ErrSetting.
//
// Appends and reads go on meanwhile. The records that stay keep their offsets and times, and ID does
// not change. With Options.Tier, it uploads the sealed segments first, and compacts both tiers.
//
// It needs room for a copy of one segment, or fails with ErrFull. A damaged segment is left, the
// others are compacted, and the error is ErrCorrupt. With an error, the result says what was done.
func (p *Partition) Compact(ctx context.Context) (Compaction, error) {
	var result compaction.Result
	err := p.rewrite(ctx, "compact", func() (err error) {
		result, err = p.compactor.Compact(ctx)
		return err
	})
	return Compaction{
		RemovedRecords: result.RemovedRecords, FreedBytes: result.FreedBytes,
		RewrittenSegments: result.RewrittenSegments, CleanOffset: result.CleanOffset,
	}, err
}

// Erase removes the records for which match returns true, under any cleanup.policy, and returns how
// many they were. Every other record keeps its offset, and ID does not change. If it erases a key's
// newest record but not an older one, that one becomes the newest.
//
// When it returns nil, the matching records that were there when it began are in no segment, no
// index and no object that this log owns. It cannot reach quarantine files, Kafka's leftover
// files, backups, objects inherited from another log, a versioned bucket's old versions, or the disk's
// free blocks, and it logs the files and inherited objects that it sees. If it is interrupted, run it again.
//
// It reads the whole log, from both tiers, and needs room for a copy of one segment. match may be
// asked about a record more than once, and about deleted records whose bytes are still stored. It
// may read the partition, but must not write to it. If it panics, Erase returns an error.
func (p *Partition) Erase(ctx context.Context, match func(Record) bool) (removed int64, err error) {
	if match == nil {
		return 0, p.opError("erase from", fmt.Errorf("the function that picks the records is nil: %w", fs.ErrInvalid))
	}
	err = p.rewrite(ctx, "erase from", func() (err error) {
		removed, err = p.compactor.Erase(ctx, match)
		return err
	})
	return removed, err
}

// rewrite runs a compaction or an erasure, after the appends that are queued.
func (p *Partition) rewrite(ctx context.Context, op string, f func() error) error {
	return p.write(op, func(e *engine.Engine) error {
		if err := cmp.Or(ctx.Err(), e.Drain()); err != nil {
			return err
		}
		return p.ifRewritten(ctx, true, f())
	})
}

// ifRewritten completes a compaction or an erasure, if one ran, also after its error.
func (p *Partition) ifRewritten(ctx context.Context, ran bool, err error) error {
	if !ran {
		return err
	}
	afterErr := p.afterRewrite(ctx)
	return cmp.Or(err, afterErr)
}

// afterRewrite brings what is derived from the records up to date.
func (p *Partition) afterRewrite(ctx context.Context) error { return p.keys.Purge(ctx) }

// startCompactor connects compaction to the engine, and to tiering if the partition has a store.
func (p *Partition) startCompactor() {
	opts := compaction.Options{Engine: p.engine, Reads: p.reads, Dir: p.files, Logger: p.logger}
	if p.tierer != nil {
		opts.Store = p.tierer
	}
	p.compactor = compaction.New(opts)
	p.engine.CompactForRoom = func(hasRoom func() bool) error {
		ran, err := p.compactor.MakeRoom(hasRoom)
		return p.ifRewritten(context.Background(), ran, err)
	}
}

func (p *Partition) compactionStatus(s *snapshot.Snapshot) compaction.Status {
	switch {
	case !p.source.Config().Compacts():
		return compaction.Status{}
	case p.compactor == nil:
		return compaction.ReadStatus(p.files, s)
	}
	return p.compactor.Status(s)
}

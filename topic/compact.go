package topic

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/partition"
)

// Compact calls partition.Partition.Compact on each partition in turn, and returns what each did,
// indexed by number. A partition that fails is an error that does not stop the others. Unless
// cleanup.policy has compact, the error is partition.ErrSetting.
func (t *Topic) Compact(ctx context.Context) ([]partition.Compaction, error) {
	s := t.state.Load()
	results := make([]partition.Compaction, len(s.partitions))
	err := t.rewriteEach(ctx, len(results), func(n int, p *partition.Partition) (err error) {
		results[n], err = p.Compact(ctx)
		return err
	})
	return results, opError("compact topic", t.name, err)
}

// Erase calls partition.Partition.Erase on each partition in turn, and so also finds the records of
// a key that has moved. It returns how many records it removed, even with an error. A partition that
// fails is an error that does not stop the others; run Erase again to finish.
func (t *Topic) Erase(ctx context.Context, match func(Record) bool) (removed int64, err error) {
	if match == nil {
		return 0, opError("erase from topic", t.name, fmt.Errorf("the function that picks the records is nil: %w", fs.ErrInvalid))
	}
	err = t.rewriteEach(ctx, len(t.state.Load().partitions), func(_ int, p *partition.Partition) error {
		count, err := p.Erase(ctx, match)
		removed += count
		return err
	})
	return removed, opError("erase from topic", t.name, err)
}

// rewriteEach takes the partitions one at a time, so that it needs the memory and the free space of only one.
func (t *Topic) rewriteEach(ctx context.Context, count int, rewrite func(n int, p *partition.Partition) error) (failures error) {
	for n := range count {
		if err := t.writable(); err != nil {
			return errors.Join(failures, err)
		}
		p, err := t.Partition(n)
		if err == nil {
			err = rewrite(n, p)
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return errors.Join(failures, err)
		case errors.Is(err, partition.ErrSetting) && errors.Is(failures, partition.ErrSetting): // once is enough
		default:
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

package partition

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/log"
)

// AppendBatch is AppendAsync for a batch in Kafka's format that log.Check has accepted. The batch is
// stored as it is, whatever compression.type says, with its producer's ID and sequence. Under
// LogAppendTime its header is changed in the caller's memory too.
//
// If after is not nil, it is an earlier append to this partition, and the batch is written only if
// that one succeeds; otherwise the error is ErrConflict. So a failure leaves no hole in a series.
func (p *Partition) AppendBatch(ctx context.Context, batch log.Checked, after *Pending) *Pending {
	w := &Pending{partition: p}
	switch {
	case p.engine == nil:
		w.append.Fail(p.errNoEngine())
	case after == nil:
		p.engine.AppendBatch(ctx, &w.append, batch, nil)
	case after.partition != p:
		w.append.Fail(fmt.Errorf("the earlier append is to another partition: %w", fs.ErrInvalid))
	default:
		p.engine.AppendBatch(ctx, &w.append, batch, &after.append)
	}
	return w
}

// ReadBatches returns whole batches as they are stored, with their CRCs checked, starting with the one
// that covers from or else the next. So the first may also have records below from. It returns none at
// the end of the log. Otherwise it returns at least one, and never more than fit the capacity of buf
// or lie in one segment. They are in buf, unless the first is too large for it.
//
// The batches of Kafka's aborted transactions are left out. If the log ends in a gap, an empty
// batch stands for that, so that the caller reaches the end. log.First splits the result.
func (p *Partition) ReadBatches(ctx context.Context, buf []byte, from int64) ([]byte, error) {
	batches, err := p.reads.ReadBatches(ctx, buf, from)
	return batches, p.readError(ctx, err)
}

// WaitPast returns nil once EndOffset is above offset, or the log has been truncated meanwhile.
func (p *Partition) WaitPast(ctx context.Context, offset int64) error {
	return p.readError(ctx, p.reads.WaitPast(ctx, offset))
}

package partition

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/meta"
)

func init() {
	serving.Partition = func(p interface{ SyncedOffset() int64 }) serving.PartitionMethods { return served{p.(*Partition)} }
}

// served has the methods that package serving documents.
type served struct{ *Partition }

func (p served) AppendBatch(ctx context.Context, batch log.Checked, after serving.Pending) serving.Pending {
	w := &Pending{partition: p.Partition}
	switch earlier, _ := after.(*Pending); {
	case p.engine == nil:
		w.append.Fail(p.errNoEngine())
	case earlier == nil:
		p.engine.AppendBatch(ctx, &w.append, batch, nil)
	case earlier.partition != p.Partition:
		w.append.Fail(fmt.Errorf("the earlier append is to another partition: %w", fs.ErrInvalid))
	default:
		p.engine.AppendBatch(ctx, &w.append, batch, &earlier.append)
	}
	return w
}

func (p served) ReadBatches(ctx context.Context, buf []byte, from int64) ([]byte, error) {
	batches, err := p.reads.ReadBatches(ctx, buf, from)
	return batches, p.readError(ctx, err)
}

func (p served) WaitPast(ctx context.Context, offset int64) error {
	return p.readError(ctx, p.reads.WaitPast(ctx, offset))
}

func (p served) Dir() vfs.Path { return meta.Root(p.files) }

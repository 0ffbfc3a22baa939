package partition

import (
	"context"

	"github.com/seglog/seglog/partition/internal/engine"
)

// Append adds records to the end of the log as one batch, and returns the offset
// of the first. After any crash, all of them are there or none is. If it fails it
// wrote nothing, unless the error is ErrUnknownOutcome.
//
// Append neither keeps nor changes its arguments. With no records it returns
// EndOffset.
func (p *Partition) Append(records ...Record) (first int64, err error) {
	return p.append(engine.Condition{}, records)
}

// AppendAt is Append, but only if the first record would get offset. Otherwise it
// writes nothing, and returns ErrConflict.
func (p *Partition) AppendAt(offset int64, records ...Record) error {
	_, err := p.append(engine.Condition{Offset: offset, Set: true}, records)
	return err
}

// AppendContext is Append that returns when ctx ends, even while the disk hangs. If the batch
// will never be written, the error is then ctx.Err(). Otherwise it also matches
// ErrUnknownOutcome, and the append goes on. Either way, the partition stays usable.
func (p *Partition) AppendContext(ctx context.Context, records ...Record) (first int64, err error) {
	if p.engine == nil {
		return p.append(engine.Condition{}, records)
	}
	first, err = p.engine.AppendContext(ctx, records)
	return first, p.appendError(err)
}

// AppendAsync is Append without the wait: call Wait on the result for the offset or the error.
// The caller may reuse the records at once. Calls take offsets in the order in which they were
// made, also when mixed with Append, and a crash leaves a prefix of them. One that fails does
// not stop the later ones, unless its outcome is unknown.
//
// It blocks only while 4 MiB of batches are already waiting. If ctx ends meanwhile, or has
// ended, nothing is written; after the call returns, ctx has no effect. Sync, Roll, TruncateFrom,
// ResetTo and Close first finish the appends that are waiting.
func (p *Partition) AppendAsync(ctx context.Context, records ...Record) *Pending {
	w := &Pending{partition: p}
	if p.engine == nil {
		w.append.Fail(p.errNoEngine())
	} else {
		p.engine.AppendAsync(ctx, &w.append, records)
	}
	return w
}

// Pending is an append that AppendAsync has begun.
type Pending struct {
	partition *Partition
	append    engine.Pending
}

// Wait returns what Append would have. It may be called late, by several goroutines, or never.
// If ctx ends first, the error matches both ctx.Err() and ErrUnknownOutcome; the append goes
// on, and a later Wait has its result.
func (w *Pending) Wait(ctx context.Context) (first int64, err error) {
	first, err = w.append.Wait(ctx)
	return first, w.partition.appendError(err)
}

// appendError does not wrap a context's own error, which callers compare with ==.
func (p *Partition) appendError(err error) error {
	if err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // a wrapped one has more to say
		return err
	}
	return p.opError("append to", err)
}

// append does not go through Partition.write, which would cost each append two more calls.
func (p *Partition) append(at engine.Condition, records []Record) (first int64, err error) {
	if p.engine == nil {
		return 0, p.opError("append to", p.errNoEngine())
	}
	mark := p.logger.Mark()
	first, err = p.engine.Append(at, records)
	p.logger.Await(mark)
	return first, p.opError("append to", err)
}

// Sync returns when every record appended before the call survives power loss. Concurrent
// calls share one sync.
func (p *Partition) Sync() error { return p.write("sync", (*engine.Engine).Sync) }

// Roll seals the active segment and starts a new one, unless it is empty. Under
// a SyncInterval the sealing runs in the background; Sync and Retain wait for it.
func (p *Partition) Roll() error { return p.write("roll", (*engine.Engine).Roll) }

package compaction

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/segfile"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/budget"
	"github.com/seglog/seglog/partition/internal/engine"
	"github.com/seglog/seglog/partition/internal/meta"
	"github.com/seglog/seglog/segment"
)

const outputBuffer = 1 << 20

// output is the new .log of a rewrite. Its file is created by the first write.
type output struct {
	*rewriter
	old  segment.Info // the segments that it replaces, together
	path vfs.Path
	file vfs.File

	end     log.Position
	batches int64
	used    bool             // the file may exist, and the budget counts it
	segment *segment.Segment // set by finish
	inLog   bool             // the engine has taken the segment and its file
}

func (r *rewriter) newOutput(old segment.Info) *output {
	r.buf = r.buf[:0]
	return &output{rewriter: r, old: old, path: meta.SegmentFile(r.Dir, old.Base, meta.RewriteCopy), end: log.Position{Offset: old.Base}}
}

// add appends a batch, unless it is nil or has no records.
func (o *output) add(b log.Batch) error {
	if len(b) <= log.HeaderSize {
		return nil
	}
	o.buffer(b)
	if len(o.buf) < outputBuffer {
		return nil
	}
	return o.flush()
}

func (o *output) buffer(b log.Batch) {
	o.buf = append(o.buf, b...)
	o.end, o.batches = log.Position{Byte: o.end.Byte + int64(len(b)), Offset: b.NextOffset()}, o.batches+1
}

func (o *output) flush() (err error) {
	o.used = true
	if claimed := o.Engine.ClaimRewriteSpace(budget.RewriteFootprint(o.end.Byte, o.batches)); !claimed {
		return budgetError{o.errFull(settings.Table[settings.DiskBudgetBytes].Name, nil)}
	}
	if o.file == nil {
		if o.file, err = o.path.Open(os.O_RDWR | os.O_CREATE | os.O_TRUNC); err != nil {
			return err
		}
	}
	at := o.end.Byte - int64(len(o.buf))
	if _, err := o.file.WriteAt(o.buf, at); err != nil {
		return err
	}
	o.file.WriteBack(at, int64(len(o.buf)))
	o.buf = o.buf[:0]
	return nil
}

// budgetError is the ErrFull of the disk budget, and not of the disk.
type budgetError struct{ error }

func (e budgetError) Unwrap() error { return e.error }

func (o *output) errFull(where string, cause error) error {
	size := max(o.old.Size, o.end.Byte)
	return errors.Join(fmt.Errorf("%w in %s to rewrite the segment at offset %d, which needs up to %d bytes; make room and try again",
		errs.ErrFull, where, o.old.Base, budget.RewriteFootprint(size, size/log.HeaderSize)), cause)
}

// finish syncs the file and reads it back, which checks every batch and builds the indexes.
func (o *output) finish() (err error) {
	// Kafka can leave a wider gap after a segment than its indexes can express.
	if last := o.old.Base + min(o.old.Next-1-o.old.Base, math.MaxInt32); o.end.Offset <= last {
		o.buffer(log.EmptyBatch(last))
	}
	o.end.Offset = o.old.Next
	if err := o.flush(); err != nil {
		return err
	}
	_ = o.path.SetModTime(segfile.ModTime(o.end.Byte, o.old.WrittenAt)) // it is used only if the seal is lost
	if err := o.file.Sync(); err != nil {
		return err
	}
	if err := o.closeFile(); err != nil {
		return err
	}
	o.segment, err = o.Dir.Scan(o.old.Base, segment.Known{Synced: o.end, DenseFrom: o.old.Next, Copy: meta.RewriteCopy})
	if err != nil {
		return err
	}
	o.segment.Touch(o.old.WrittenAt, o.old.ClockBehind)
	return o.segment.Damage()
}

func (o *output) closeFile() (err error) {
	if o.file != nil {
		err, o.file = o.file.Close(), nil
	}
	return err
}

// discard releases all that the engine has not taken.
func (o *output) discard() {
	if !o.used {
		return
	}
	defer o.Engine.ClaimRewriteSpace(0)
	if o.inLog {
		return
	}
	err := o.closeFile()
	if o.segment != nil {
		err = errors.Join(err, o.segment.Close())
	}
	// If the engine has failed, its recovery may need the file. If it is closed, the next Open removes it.
	_ = o.Engine.Edit(func(*engine.Tx) error {
		o.Engine.Warn("a temporary file stays until the next open", errors.Join(err, o.path.Remove()))
		return nil
	})
}

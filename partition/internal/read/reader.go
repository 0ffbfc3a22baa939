package read

import (
	"cmp"
	"context"
	"io"
	"weak"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// Options are partition.ReaderOptions, already checked.
type Options struct {
	MaxRecords, MaxBytes int
	Follow, ReuseBuffers bool
	// At most one of these is set. Each makes a reader that is out of range jump.
	ResetToEarliest, ResetToLatest bool
}

// Reader reads a log in order.
type Reader struct {
	log  *Log
	opts Options

	snapshot      *snapshot.Snapshot // the last that offset was checked against
	offset        int64              // the next to return
	limit         int64              // where to stop, or Latest
	atEarliest    bool               // it started at Earliest, and has not yet reached a record or the end
	missed        []snapshot.Range
	needsEveryKey bool // see passRewrite

	// These are what has been read ahead of offset, nearest first.
	hasNext  bool // next is decoded, and did not fit the last Read
	next     log.Record
	batch    log.Position // where the decoder's batch starts
	batchEnd int64
	batches  []byte
	position position // after batches

	transactions transactions

	*buffers     // nil while the reader is at the end of the log
	released     weak.Pointer[buffers]
	reuseRecords bool // the caller does not keep the slice that read returns
}

// NewReader returns a Reader that starts at an offset of s, or at Earliest or Latest.
func (l *Log) NewReader(s *snapshot.Snapshot, from int64, opts Options) Reader {
	opts.MaxRecords, opts.MaxBytes = cmp.Or(opts.MaxRecords, 1024), cmp.Or(opts.MaxBytes, 1<<20)
	r := Reader{log: l, opts: opts, snapshot: s, offset: from, limit: Latest, atEarliest: from == Earliest, reuseRecords: opts.ReuseBuffers}
	switch from {
	case Earliest:
		r.offset = s.Start
	case Latest:
		r.offset = s.End()
	}
	return r
}

// Offset is where the next Read starts.
func (r *Reader) Offset() int64 { return r.offset }

// Missed returns the offsets that the reader has jumped over since the last call.
func (r *Reader) Missed() []snapshot.Range {
	missed := r.missed
	r.missed = nil
	return missed
}

// CheckEpoch returns ErrTruncated if records that the reader has returned are not in s,
// which must be no older than the snapshot that it read them from.
func (r *Reader) CheckEpoch(s *snapshot.Snapshot) error {
	if point := r.snapshot.Epoch.UnchangedBelow(s.Epoch); point < r.offset && !r.atEarliest {
		return &errs.TruncatedError{Offset: r.offset, Cut: point}
	}
	return nil
}

// Read returns at least one record, or an error. At the end of the log that is io.EOF.
func (r *Reader) Read(ctx context.Context) ([]log.Record, error) {
	if err := r.log.source.Refresh(false); err != nil {
		return nil, err
	}
	return r.read(ctx)
}

// read is Read from the snapshot that was published last.
func (r *Reader) read(ctx context.Context) ([]log.Record, error) {
	for {
		end, err := r.catchUp(ctx)
		if err != nil {
			return nil, err
		}
		r.takeBuffers()
		records, err := r.decode(ctx, end)
		if r.reuseRecords {
			r.records = records
		}
		r.large = r.large || max(cap(r.buf), r.decoder.Expanded()) > minChunk
		if r.offset >= end {
			r.releaseIfDrained(len(records) > 0)
		}
		if len(records) > 0 {
			r.atEarliest = false
			return records, nil // the next read meets any error again
		}
		r.atEarliest = r.atEarliest && r.offset < end
		switch {
		case err != nil:
		case r.offset < end:
			err = r.fetch(ctx)
		case r.opts.Follow:
			r.log.source.Wait(ctx, r.snapshot, r.offset)
			err = r.log.source.Refresh(false)
		default:
			err = io.EOF
		}
		if err != nil {
			return nil, err
		}
	}
}

// catchUp moves the reader to the latest snapshot, and returns the offset at which to stop.
func (r *Reader) catchUp(ctx context.Context) (end int64, err error) {
	s, err := r.log.current.LoadOpen(ctx)
	if err != nil {
		return 0, err
	}
	if err := r.CheckEpoch(s); err != nil {
		return 0, err
	}
	switch {
	case s == r.snapshot:
	case s.Epoch != r.snapshot.Epoch:
		if r.limit != Latest {
			r.limit = min(r.limit, r.snapshot.Epoch.UnchangedBelow(s.Epoch))
		}
		r.seek(r.offset)
		if s.Rewrites != r.snapshot.Rewrites { // the truncation may have made a compacted segment active
			r.passRewrite(s.End())
		}
	case s.Rewrites != r.snapshot.Rewrites:
		r.passRewrite(s.Active().Base())
	case r.objectReplacedIn(s):
		r.seek(r.offset) // a repair may have discarded a batch that was read ahead, and its marker
	}
	r.snapshot, end = s, s.End()
	switch {
	case s.Start <= r.offset && r.offset <= end:
	case r.atEarliest:
		r.seek(s.Start)
	case r.limit <= r.offset && r.offset <= end: // the reader is done, so it has missed nothing
	case r.opts.ResetToEarliest:
		r.jump(s.Start)
	case r.opts.ResetToLatest:
		r.jump(end)
	default:
		return 0, s.OutOfRange(r.offset)
	}
	return min(end, r.limit), nil
}

// passRewrite forgets what was read ahead, which may have been erased. And compaction may have
// dropped a record that the reader has yet to reach, for a newer one beyond its limit. A reader
// of the whole log then goes on to that one, or it would miss the key.
func (r *Reader) passRewrite(compactedBelow int64) {
	r.seek(r.offset)
	if r.needsEveryKey && r.offset < r.limit && r.log.source.Config().Compacts() {
		r.limit = max(r.limit, compactedBelow)
	}
}

// objectReplacedIn reports whether s has the reader's offset only in an object that the
// reader's own snapshot lacks.
func (r *Reader) objectReplacedIn(s *snapshot.Snapshot) bool {
	now, before := s.EvictedFrom(r.offset), r.snapshot.Uploaded.From(r.offset)
	return len(now) > 0 && (len(before) == 0 || now[0] != before[0])
}

func (r *Reader) jump(to int64) {
	if from := max(r.offset, 0); from < to {
		r.missed = append(r.missed, snapshot.Range{From: from, To: to})
	}
	r.seek(to)
}

// seek forgets all that was read ahead.
func (r *Reader) seek(offset int64) {
	r.offset, r.hasNext, r.batchEnd, r.batches, r.position.segment = offset, false, 0, nil, nil
	if r.buffers != nil {
		r.decoder.Discard()
	}
	r.transactions = transactions{}
}

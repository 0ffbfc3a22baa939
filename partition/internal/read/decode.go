package read

import (
	"bytes"
	"context"
	"slices"

	"github.com/seglog/seglog/internal/reuse"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition/internal/snapshot"
)

// A Reader's buffer starts at minChunk, and grows while it is behind the writer: to MaxBytes,
// or to maxChunk if that is less.
const minChunk, maxChunk = 8 << 10, 256 << 10

// fetch reads batches ahead. If the log changed under the read, it reads none.
func (r *Reader) fetch(ctx context.Context) error {
	if r.buf == nil {
		r.buf = make([]byte, minChunk)
	}
	batches, err := r.position.read(ctx, r.log, r.snapshot, r.buf, r.offset)
	retry, err := snapshot.ShouldRetry(r.log.source, r.snapshot, err)
	if retry || err != nil {
		return r.restart(retry, err)
	}
	r.batches = batches
	if len(batches) == 0 { // a gap
		r.offset = max(r.offset, min(r.position.at.Offset, r.snapshot.End()))
	}
	outgrewBuffer := len(batches) > cap(r.buf)
	switch {
	case r.opts.ReuseBuffers && outgrewBuffer:
		r.buf = batches
	case r.opts.ReuseBuffers && cap(r.buf) > maxChunk && len(batches) > 0:
		if reuse.Keep(r.buf, int(log.Batch(batches).Size())) == nil { // the large batches are over
			r.buf = make([]byte, minChunk)
		}
	case !r.opts.ReuseBuffers && !outgrewBuffer:
		r.batches = bytes.Clone(batches) // one allocation for all the records in it
	}
	behind := r.position.segment.End().Byte - r.position.at.Byte
	if largest := min(r.opts.MaxBytes, maxChunk); cap(r.buf) < largest && behind > int64(cap(r.buf)) {
		r.buf = make([]byte, min(4*cap(r.buf), largest))
	}
	return nil
}

// restart forgets what was read ahead. It returns err, unless the read is to be retried.
func (r *Reader) restart(retry bool, err error) error {
	r.seek(r.offset)
	if retry {
		return nil
	}
	return err
}

// decode returns the records that were read ahead and lie below end, up to MaxRecords and MaxBytes.
func (r *Reader) decode(ctx context.Context, end int64) ([]log.Record, error) {
	if r.opts.ReuseBuffers {
		r.recycle()
	}
	var records []log.Record
	if r.reuseRecords {
		records = r.records[:0]
	}
	for room := newAllowance(r.opts.MaxBytes); len(records) < r.opts.MaxRecords && !room.exceeded(); {
		if !r.hasNext && !r.decoder.More() {
			if n := r.decodeSingles(records[len(records):min(cap(records), r.opts.MaxRecords)], end, &room); n > 0 {
				records = records[:len(records)+n]
				continue
			}
			more, err := r.nextBatch(ctx, end, len(records) == 0)
			if !more {
				return records, err
			}
			continue
		}
		// A Record is large, so it is decoded straight into the slice.
		n := len(records)
		records = slices.Grow(records, 1)
		record := &records[:n+1][n]
		if r.hasNext {
			*record = r.next
		} else if err := r.decoder.Next(record); err != nil {
			return records, r.malformed(err)
		} else if record.Offset < r.offset {
			continue
		}
		room.spend(record)
		r.hasNext = room.exceeded() && n > 0
		if r.hasNext {
			r.next = *record
			break
		}
		records, r.offset = records[:n+1], record.Offset+1
	}
	return records, nil
}

// decodeSingles decodes into records the next batches that log.Decoder.Singles accepts, as far as
// they are sure to fit the room. It returns their number.
func (r *Reader) decodeSingles(records []log.Record, end int64, room *allowance) int {
	if len(r.batches) == 0 || log.Batch(r.batches).BaseOffset() < r.offset {
		return 0
	}
	fitting := r.batches[:min(len(r.batches), room.singlesBytes())]
	n, rest := r.decoder.Singles(records, fitting, end)
	for i := range records[:n] {
		room.spend(&records[i])
	}
	if n > 0 {
		r.batches, r.offset = r.batches[len(fitting)-len(rest):], records[n-1].Offset+1
	}
	return n
}

// nextBatch moves on to the next batch that was read ahead, and reports whether it did.
// buffersFree means that the caller holds no record that points into the reader's buffers.
func (r *Reader) nextBatch(ctx context.Context, end int64, buffersFree bool) (bool, error) {
	r.offset = max(r.offset, r.batchEnd)
	if len(r.batches) == 0 {
		return false, nil
	}
	batch, rest := log.First(r.batches)
	if batch.BaseOffset() >= end {
		r.offset = max(r.offset, end)
		return false, nil
	}
	if r.opts.ReuseBuffers {
		if buffersFree {
			r.decoder.Recycle()
		} else if r.decoder.Expanded() > r.opts.MaxBytes {
			return false, nil
		}
	}
	if _, transactional := batch.Transaction(); transactional {
		hidden, err := r.transactions.hides(ctx, r.log, r.snapshot, batch)
		if err != nil {
			return false, r.restart(snapshot.ShouldRetry(r.log.source, r.snapshot, err))
		}
		if hidden {
			r.batches, r.batchEnd = rest, batch.NextOffset()
			return true, nil
		}
	}
	r.batch = r.position.startOf(r.batches)
	r.batches, r.batchEnd = rest, batch.NextOffset()
	if err := r.decoder.Reset(batch); err != nil {
		return false, r.malformed(err)
	}
	if batch.BaseOffset() < r.offset {
		r.decoder.Skip(r.offset)
	}
	return true, nil
}

func (r *Reader) malformed(cause error) error {
	return r.restart(false, r.position.segment.Corrupt(r.batch, cause))
}

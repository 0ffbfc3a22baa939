package kafkaserver

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/log"
	"github.com/seglog/seglog/partition"
)

const (
	// maxFetchBytes bounds the records of a response, apart from a larger first batch.
	maxFetchBytes = 8 << 20
	// maxFetchWait bounds a long poll, and readTimeout the wait for a cold store.
	maxFetchWait, readTimeout = 5 * time.Minute, 20 * time.Second
	// fetchFactor is the memory that a byte of a fetch request takes, once it has been decoded.
	fetchFactor = 32
)

// fetcher makes one attempt at a response.
type fetcher struct {
	*request
	wanted []wantedPartition
	// ends has the end offset of each partition, from before it was read.
	ends map[*partition.Partition]int64

	used, bytes int  // of r.buffer, and in the response
	urgent      bool // there is an error, or there are more records than fit
}

type wantedPartition struct {
	partition *partition.Partition
	offset    int64
	limit     int
	out       *kmsg.FetchResponseTopicPartition
}

// fetch keeps no sessions, so clients name all their partitions each time. It holds no records while it waits.
func (r *request) fetch(in *kmsg.FetchRequest, out *kmsg.FetchResponse) {
	if in.SessionEpoch > 0 {
		out.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return
	}
	deadline := time.Now().Add(min(time.Duration(in.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	for backOff := time.Millisecond; ; {
		f := fetcher{request: r, ends: map[*partition.Partition]int64{}}
		f.find(in, out)
		f.read(min(max(int(in.MaxBytes), 0), maxFetchBytes))
		if f.urgent || f.bytes >= int(in.MinBytes) || len(f.ends) == 0 || r.ctx.Err() != nil || !time.Now().Before(deadline) {
			r.responseSize = f.bytes + 4*r.size + 64
			return
		}
		recycle(r.buffer)
		out.Topics, r.buffer = nil, nil
		r.lease.set(r.size * fetchFactor)
		r.lease.stall()
		ctx, cancel := context.WithDeadline(r.ctx, deadline)
		if f.bytes > 0 { // each attempt reads them again
			pause(ctx, backOff)
			backOff = min(2*backOff, 100*time.Millisecond)
		}
		waitForAny(ctx, f.ends)
		cancel()
		r.lease.resume()
	}
}

// waitForAny returns when one of the partitions has passed its offset or changed, or ctx ends.
func waitForAny(ctx context.Context, ends map[*partition.Partition]int64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var waiting sync.WaitGroup
	for p, end := range ends {
		waiting.Go(func() {
			_ = serving.Partition(p).WaitPast(ctx, end) // the next attempt meets any error again
			cancel()
		})
	}
	waiting.Wait()
}

// find lays out the response, and lists the partitions that have records for it.
func (f *fetcher) find(in *kmsg.FetchRequest, out *kmsg.FetchResponse) {
	for _, t := range in.Topics {
		answered := kmsg.NewFetchResponseTopic()
		answered.Topic, answered.Partitions = t.Topic, make([]kmsg.FetchResponseTopicPartition, len(t.Partitions))
		out.Topics = append(out.Topics, answered)
		for i, asked := range t.Partitions {
			result := &answered.Partitions[i]
			result.Default()
			result.Partition, result.RecordBatches = asked.Partition, []byte{}
			_, p, err := f.partition(t.Topic, asked.Partition)
			if err != nil {
				f.fail(result, err)
				continue
			}
			start, end := p.StartOffset(), p.EndOffset()
			f.ends[p], result.LogStartOffset, result.HighWatermark, result.LastStableOffset = end, start, end, end
			if asked.FetchOffset < start || asked.FetchOffset > end {
				f.fail(result, partition.ErrOutOfRange)
			} else if asked.FetchOffset < end {
				f.wanted = append(f.wanted, wantedPartition{p, asked.FetchOffset, min(max(int(asked.PartitionMaxBytes), 0), maxFetchBytes), result})
			}
		}
	}
}

func (f *fetcher) fail(out *kmsg.FetchResponseTopicPartition, err error) {
	out.ErrorCode, out.LogStartOffset, out.HighWatermark, out.LastStableOffset = f.code(err), -1, -1, -1
	if errors.Is(err, log.ErrCorrupt) { // which a consumer does not try again in silence
		out.ErrorCode = kerr.CorruptMessage.Code
	}
	f.urgent = true
}

// read fills the response with up to limit bytes. The first batch is returned even if it is larger.
func (f *fetcher) read(limit int) {
	if len(f.wanted) == 0 {
		return
	}
	size := 0
	for _, w := range f.wanted {
		size = min(size+w.limit, limit)
	}
	ctx, cancel := context.WithTimeout(f.ctx, readTimeout)
	defer cancel()
	if err := f.lease.resize(ctx, f.size*fetchFactor+2*size); err != nil { // for the records, and their copy in the response
		return
	}
	f.buffer = newBuffer(size)
	for _, w := range f.wanted {
		room := f.buffer[f.used:][:0:min(w.limit, size-f.used)]
		if nearlyFull := cap(room) < min(w.limit, 64<<10); nearlyFull && f.bytes > 0 {
			f.urgent = true
			return
		}
		batches, next, err := f.readDurable(ctx, w.partition, room, w.offset)
		switch fits := len(batches) <= cap(room); {
		case err != nil:
			f.fail(w.out, err)
			continue
		case fits:
			batches = append(room, batches...) // which copies nothing if they start there
			f.used += len(batches)
		case f.bytes > 0:
			f.urgent = true
			return
		default:
			f.used = size
			f.lease.set(f.lease.size + 2*len(batches))
		}
		f.bytes, f.urgent = f.bytes+len(batches), f.urgent || next < w.out.HighWatermark
		w.out.RecordBatches, w.out.HighWatermark = batches, max(w.out.HighWatermark, next)
		w.out.LastStableOffset = w.out.HighWatermark
	}
}

// readDurable also returns the offset after the batches. It leaves out those that have no record from
// offset on: at such a batch kafkajs and kafka-go stop for good, or kafka-go starts again from offset 1.
func (s *server) readDurable(ctx context.Context, p *partition.Partition, room []byte, offset int64) (batches []byte, next int64, err error) {
	for next = offset; len(batches) == 0; {
		rest, err := serving.Partition(p).ReadBatches(ctx, room, next)
		if err != nil {
			return nil, 0, err
		} else if len(rest) == 0 {
			batches = gapBatch(offset, next)
			break
		}
		for batches = rest[:0]; len(rest) > 0; {
			var b log.Batch
			b, rest = log.First(rest)
			if next = b.NextOffset(); !s.isSpent(ctx, b, offset) {
				batches = append(batches, b...) // which copies nothing unless one was left out
			}
		}
	}
	return batches, next, syncBelow(p, next)
}

// isSpent reports whether b is known to have no record from offset on.
func (s *server) isSpent(ctx context.Context, b log.Batch, offset int64) bool {
	if len(b) == log.HeaderSize || b.BaseOffset() >= offset {
		return len(b) == log.HeaderSize
	}
	var header kmsg.RecordBatch
	_ = header.ReadFrom(b) // cannot fail: ReadBatches has checked the batch's length
	if b.BaseOffset()+int64(header.NumRecords) > offset {
		return false
	}
	select {
	case s.checking <- struct{}{}:
		defer func() { <-s.checking }()
	case <-ctx.Done():
		return false
	}
	var d log.Decoder
	var r log.Record
	if d.Reset(b) != nil {
		return false
	}
	d.Skip(offset)
	return d.More() && d.Next(&r) == nil && r.Offset < offset
}

// gapBatch takes a consumer across a gap at the end of the log. It looks like a compacted batch whose
// only record is just below from, where every client skips it.
func gapBatch(from, to int64) []byte {
	const lengthAt, crcAt = 8, 17
	switch from {
	case to:
		return []byte{}
	case 0:
		return log.EmptyBatch(to - 1)
	}
	record := kmsg.Record{Length: 6} // a byte for each field
	b := (&kmsg.RecordBatch{
		FirstOffset: from - 1, LastOffsetDelta: int32(min(to-from, math.MaxInt32)), Magic: 2, NumRecords: 1, Records: record.AppendTo(nil),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b[lengthAt+4:])))
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

// syncBelow is for a log with a SyncInterval. If a consumer got past a record that a power cut then
// took, it would miss the next record to get that offset.
func syncBelow(p *partition.Partition, offset int64) error {
	if offset <= p.SyncedOffset() {
		return nil
	} else if err := p.Sync(); !errors.Is(err, partition.ErrReadOnly) {
		return err
	}
	return nil
}

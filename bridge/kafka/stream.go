package kafka

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// commitInterval is how often the cursor is committed. It bounds how much is sent again
// after a crash.
const commitInterval = 500 * time.Millisecond

// A stream that has had nothing to read for idleAfter is idle, and commits only once in each
// idleCommitInterval.
const idleAfter, idleCommitInterval = time.Second, time.Minute

// stream forwards one partition until its next truncation. Three goroutines form a
// pipeline: read encodes the next window, send waits for Kafka to acknowledge the current
// one, and commitUntil moves the cursor up to what Kafka has acknowledged.
type stream struct {
	*forwarder
	log      *partition.Partition
	producer *producer
	number   int
	id       string // log.ID() when the stream began; a truncation changes the log's ID
	// truncationProbe is a reader past the end of the log. Any truncation makes its Read
	// fail with a TruncatedError, which gives the truncation point.
	truncationProbe *partition.Reader

	acked atomic.Int64 // every record below this offset is in Kafka, or went to SetAside or OnMissed

	idleAt atomic.Int64  // the end of the log while read is idle there, and otherwise -1
	woke   chan struct{} // gets a value when read stops being idle
}

// window is a range of consecutive records of the log, encoded and ready to send.
type window struct {
	queues map[int]*[]*batch // for each Kafka partition that gets any, the batches to send in order
	next   int64             // the local offset after the range
}

func (w *window) queue(to int) *[]*batch {
	queue := w.queues[to]
	if queue == nil {
		queue = new([]*batch)
		w.queues[to] = queue
	}
	return queue
}

// forward runs a stream, and another after each truncation.
func (f *forwarder) forward(ctx context.Context, number int, p *partition.Partition) error {
	producer := newProducer(f.remote, p.ID(), f.Cursor)
	for previous := (*stream)(nil); ; {
		s := &stream{forwarder: f, log: p, producer: producer, number: number, id: p.ID(), woke: make(chan struct{}, 1)}
		s.idleAt.Store(-1)
		if err := s.run(ctx, previous); !errors.Is(err, partition.ErrTruncated) {
			return err
		}
		previous = s
		producer.retire() // the next stream numbers other records, again from 0
	}
}

// start returns the first offset to send. After a truncation it resumes from what the
// previous stream had acknowledged. The cursor can lag that, and records sent again would
// carry the new ID in OriginHeader, so a consumer could not tell that they are duplicates.
func (s *stream) start(ctx context.Context, previous *stream) (from int64, err error) {
	if s.truncationProbe, err = s.log.NewReader(math.MaxInt64-1, partition.ReaderOptions{}); err != nil {
		return 0, err
	}
	cursor, err := s.log.Cursor(s.Cursor)
	isNew := errors.Is(err, partition.ErrNotFound)
	if err != nil && !isNew {
		return 0, err
	}
	if previous != nil {
		_, err := previous.truncationProbe.Read(context.WithoutCancel(ctx))
		if truncated, ok := errors.AsType[*partition.TruncatedError](err); ok {
			// The Cut of a ResetTo is at or below the old start of the log. The cursor is then the
			// better guide: every offset below it was sent, and no new record has one.
			return min(previous.acked.Load(), max(truncated.Cut, cursor)), nil
		}
	}
	if isNew {
		return s.log.StartOffset(), nil
	}
	return cursor, nil
}

func (s *stream) run(ctx context.Context, previous *stream) error {
	// The truncation that gave the log s.id may still be running, and may yet lower the
	// cursor. Sync waits for it to finish.
	if err := s.log.Sync(); err != nil {
		return err
	}
	from, err := s.start(ctx, previous)
	if err != nil {
		return err
	}
	s.acked.Store(from)
	if err := s.commit(); err != nil { // creates a new cursor now, so that retention.Consumed sees it
		return err
	}

	var readErr error // returned only after the windows read before it are sent
	windows, sent := make(chan window), make(chan struct{})
	g := newGroup(ctx)
	g.run(func() error {
		defer close(windows)
		readErr = s.read(g.ctx, from, windows)
		return nil
	})
	g.run(func() error {
		defer close(sent)
		if err := s.send(g.ctx, windows); err != nil {
			return err
		}
		return readErr
	})
	g.run(func() error { return s.commitUntil(sent) })
	return g.wait()
}

// commitUntil commits even if s.acked has not moved. That is how a stream that waits for
// Kafka finds that the log was closed or truncated.
func (s *stream) commitUntil(done <-chan struct{}) error {
	timer := time.NewTimer(commitInterval)
	defer timer.Stop()
	for isIdle := false; ; {
		select {
		case <-done:
			return s.commit()
		case <-s.woke:
			if isIdle {
				isIdle = false
				timer.Reset(commitInterval)
			}
			continue
		case <-timer.C:
		}
		isIdle = s.acked.Load() == s.idleAt.Load()
		if isIdle {
			timer.Reset(idleCommitInterval)
		} else {
			timer.Reset(commitInterval)
		}
		if err := s.commit(); err != nil {
			return err
		}
	}
}

// commit sets the cursor to s.acked. If the log is truncated just after the ID check,
// s.acked no longer refers to the same records. Reader.Commit refuses in that case, which
// Partition.CommitCursor would not.
func (s *stream) commit() error {
	r, err := s.log.NewReader(s.acked.Load(), partition.ReaderOptions{})
	if err != nil {
		return err
	}
	if s.log.ID() != s.id {
		return partition.ErrTruncated
	}
	return r.Commit(s.Cursor)
}

// read encodes the log, starting at offset from, into windows.
func (s *stream) read(ctx context.Context, from int64, windows chan<- window) error {
	end := partition.Latest
	if s.StopAtEnd {
		end = s.log.EndOffset()
		if from == end {
			return nil
		}
	}
	destinations, err := s.remote.partitions(ctx)
	if err != nil {
		return err
	}
	reader, err := s.newReader(from)
	if err != nil {
		return err
	}
	e, place := s.newEncoder(), s.partitioner(destinations)
	for from < end {
		w := window{queues: map[int]*[]*batch{}}
		err := s.fill(ctx, &w, reader, e, place)
		switch {
		case err != nil:
			return err
		case w.next == from && s.StopAtEnd:
			return nil
		case w.next == from:
			if reader, err = s.await(ctx, reader); err != nil {
				return err
			}
			continue
		}
		from = w.next
		// After a power cut, new records reuse the offsets that were not synced. If the lost
		// records had been sent, a consumer would drop the new ones as duplicates.
		if s.Origin && from > s.log.SyncedOffset() {
			if err := s.log.Sync(); err != nil {
				return err
			}
		}
		if s.log.ID() != s.id {
			return partition.ErrTruncated
		}
		for _, queue := range w.queues {
			e.finish(*queue)
		}
		select {
		case windows <- w:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *stream) newReader(from int64) (*partition.Reader, error) {
	opts := partition.ReaderOptions{MaxBytes: int(s.remote.maxBatch.Load()) / 8, ReuseBuffers: true}
	if s.OnMissed != nil {
		opts.AutoOffsetReset = partition.ResetEarliest
	}
	return s.log.NewReader(from, opts)
}

// await waits until the next Read has a record or an error, and returns the reader for
// that. After idleAfter it replaces reader, to free the buffers that a burst made it grow.
func (s *stream) await(ctx context.Context, reader *partition.Reader) (*partition.Reader, error) {
	end := reader.Offset()
	follow := func(ctx context.Context) { s.log.Follow(ctx, end)(func(partition.Record, error) bool { return false }) }
	briefly, cancel := context.WithTimeout(ctx, idleAfter)
	defer cancel()
	follow(briefly)
	if briefly.Err() == nil {
		return reader, nil
	}

	reader, err := s.newReader(end)
	if err != nil {
		return nil, err
	} else if s.log.ID() != s.id { // the new reader does not know of earlier truncations
		return nil, partition.ErrTruncated
	}
	s.idleAt.Store(end)
	follow(ctx)
	s.idleAt.Store(-1)
	select {
	case s.woke <- struct{}{}:
	default:
	}
	return reader, nil
}

// fill encodes into w the records that the log has now, up to about one batch's size.
func (s *stream) fill(ctx context.Context, w *window, reader *partition.Reader, e *encoder, place func(key []byte) int) error {
	for size, limit := 0, s.remote.batchLimit(); size <= limit*3/4; {
		records, err := reader.Read(ctx)
		for _, missed := range reader.Missed() {
			if s.log.ID() != s.id { // the next stream reports it
				return partition.ErrTruncated
			}
			if err := s.callback(ctx, func() { s.OnMissed(s.number, missed) }); err != nil {
				return err
			}
		}
		w.next = reader.Offset()
		switch {
		case err == nil:
		case errors.Is(err, io.EOF) || size > 0: // send what was read; the next Read meets the error again
			return nil
		case errors.Is(err, partition.ErrUnavailable):
			s.Logger.Warn("the log cannot be read now; trying again", "partition", s.number, "error", err)
			sleep(ctx, 5*time.Second)
		default:
			return err
		}
		for i := range records {
			size += e.add(w.queue(place(records[i].Key)), &records[i], limit)
		}
	}
	return nil
}

func (s *stream) newEncoder() *encoder {
	e := &encoder{compressor: s.remote.compressor}
	if s.Origin {
		e.origin = slices.Grow([]byte(s.id+":"), len("9223372036854775807"))
	}
	return e
}

// partitioner returns the function that chooses one of Kafka's n partitions for a key.
func (s *stream) partitioner(n int) func(key []byte) int {
	own, hash := s.number%n, topic.Murmur2().Place
	return func(key []byte) int {
		if s.ByKey && key != nil {
			return hash(key, n)
		}
		return own
	}
}

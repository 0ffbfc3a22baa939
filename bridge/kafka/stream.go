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

// commitInterval bounds what is sent again after a kill.
const commitInterval = 500 * time.Millisecond

// stream forwards one history of one partition. Three goroutines make a pipeline:
// read encodes the next window while send waits for Kafka to take this one, and
// the cursor follows what was acknowledged.
type stream struct {
	*forwarder
	log    *partition.Partition
	number int
	id     string            // the history that offsets refer to
	beyond *partition.Reader // past any end of that history, so that its error tells where it was cut

	acked atomic.Int64 // every record below it is in Kafka, or set aside
}

// window is a run of the log, ready to send.
type window struct {
	lanes [][]*batch // by Kafka's partition
	next  int64
}

// forward runs a stream, and another after each truncation.
func (f *forwarder) forward(ctx context.Context, number int, p *partition.Partition) error {
	for previous := (*stream)(nil); ; {
		s := &stream{forwarder: f, log: p, number: number, id: p.ID()}
		if err := s.run(ctx, previous); !errors.Is(err, partition.ErrTruncated) {
			return err
		}
		previous = s
	}
}

// start returns the first offset to send. After a truncation the cursor will not do: it lags
// what was acknowledged, which would be sent again under the new ID.
func (s *stream) start(ctx context.Context, previous *stream) (from int64, err error) {
	if s.beyond, err = s.log.NewReader(math.MaxInt64-1, partition.ReaderOptions{}); err != nil {
		return 0, err
	}
	if previous != nil {
		_, err := previous.beyond.Read(context.WithoutCancel(ctx))
		if truncated, ok := errors.AsType[*partition.TruncatedError](err); ok {
			return min(previous.acked.Load(), truncated.Cut), nil
		}
	}
	if from, err = s.log.Cursor(s.Cursor); errors.Is(err, partition.ErrNotFound) {
		return s.log.StartOffset(), nil
	}
	return from, err
}

func (s *stream) run(ctx context.Context, previous *stream) error {
	// This waits out the truncation that gave the log its ID, which may yet move the cursor.
	if err := s.log.Sync(); err != nil {
		return err
	}
	from, err := s.start(ctx, previous)
	if err != nil {
		return err
	}
	s.acked.Store(from)
	if err := s.commit(); err != nil { // so that retention knows of a new cursor at once
		return err
	}

	var readErr error // kept until all that was read before it is sent
	windows, sent := make(chan window), make(chan struct{})
	g := newGroup(ctx)
	g.run(func() error {
		readErr = s.read(g.ctx, from, windows)
		close(windows)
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

func (s *stream) commitUntil(done <-chan struct{}) error {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return s.commit()
		case <-ticker.C:
			if err := s.commit(); err != nil {
				return err
			}
		}
	}
}

// commit goes through a Reader, which refuses if a truncation follows the check of the ID.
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

func (s *stream) read(ctx context.Context, from int64, windows chan<- window) error {
	end := partition.Latest
	if s.StopAtEnd {
		if end = s.log.EndOffset(); from == end {
			return nil
		}
	}
	destinations, err := s.remote.partitions(ctx)
	if err != nil {
		return err
	}
	opts := partition.ReaderOptions{MaxBytes: int(s.remote.maxBatch.Load()) / 8, ReuseBuffers: true}
	if s.OnMissed != nil {
		opts.AutoOffsetReset = partition.ResetEarliest
	}
	reader, err := s.log.NewReader(from, opts)
	if err != nil {
		return err
	}
	for e, place := s.newEncoder(), s.placer(destinations); from < end; {
		w := window{lanes: make([][]*batch, destinations)}
		err := s.fill(ctx, &w, reader, e, place)
		switch {
		case err != nil:
			return err
		case w.next == from && s.StopAtEnd:
			return nil
		case w.next == from:
			// Wait for a record or an error, which the next read then returns.
			s.log.Follow(ctx, from)(func(partition.Record, error) bool { return false })
			continue
		}
		// A power cut gives unsynced offsets to other records, which would pass for duplicates.
		if from = w.next; s.Origin && from > s.log.SyncedOffset() {
			if err := s.log.Sync(); err != nil {
				return err
			}
		}
		if s.log.ID() != s.id {
			return partition.ErrTruncated
		}
		for _, lane := range w.lanes {
			e.seal(lane)
		}
		select {
		case windows <- w:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// fill encodes what the log has now, up to about what one batch holds.
func (s *stream) fill(ctx context.Context, w *window, reader *partition.Reader, e *encoder, place func(key []byte) int) error {
	for size, limit := 0, s.remote.batchLimit(); size <= limit*3/4; {
		records, err := reader.Read(ctx)
		for _, missed := range reader.Missed() {
			s.report(func() { s.OnMissed(s.number, missed) })
		}
		switch w.next = reader.Offset(); {
		case err == nil:
		case errors.Is(err, io.EOF) || size > 0: // an error comes up again at the next read
			return nil
		case errors.Is(err, partition.ErrUnavailable):
			s.Logger.Warn("the log cannot be read now; trying again", "partition", s.number, "error", err)
			pause(ctx, 5*time.Second)
		default:
			return err
		}
		for i := range records {
			size += e.add(&w.lanes[place(records[i].Key)], &records[i], limit)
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

// placer returns the function that gives a key its partition, of n in Kafka.
func (s *stream) placer(n int) func(key []byte) int {
	own, hash := s.number%n, topic.Murmur2().Place
	return func(key []byte) int {
		if s.ByKey && key != nil {
			return hash(key, n)
		}
		return own
	}
}

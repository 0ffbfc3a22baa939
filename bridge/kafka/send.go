package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
)

// send delivers the windows in order, and advances s.acked after each.
func (s *stream) send(ctx context.Context, windows <-chan window) error {
	lanes := map[int]*lane{}
	for w := range windows {
		var (
			senders sync.WaitGroup
			mu      sync.Mutex
			acked   = w.next
			failure error
		)
		// If one queue fails, the others still finish. Every record below the lowest failed
		// offset is then delivered, so the cursor can stop exactly there.
		for to, queue := range w.queues {
			if lanes[to] == nil {
				lanes[to] = &lane{producer: s.producer, to: to}
			}
			l := lanes[to]
			l.reached = (*queue)[0].offsets[0]
			senders.Go(func() {
				guard(func() error { return s.deliver(ctx, l, *queue) }, func(err error) {
					mu.Lock()
					defer mu.Unlock()
					if l.reached < acked {
						acked, failure = l.reached, err
					}
				})
			})
		}
		senders.Wait()
		s.acked.Store(acked)
		if failure != nil {
			return failure
		}
	}
	return nil
}

// deliver sends batches in order. On failure, l.reached is the local offset of the first
// record that was not delivered.
func (s *stream) deliver(ctx context.Context, l *lane, queue []*batch) error {
	for _, b := range queue {
		l.reached = b.offsets[0]
		err := l.produce(ctx, b)
		if isRecordError(err) || errors.Is(err, errBatchTimeout) {
			err = s.splitAndDeliver(ctx, l, b, err)
		}
		if err != nil {
			return err
		}
		b.release()
	}
	return nil
}

// splitAndDeliver halves a batch that was rejected or timed out, and delivers each half.
// It recurses through deliver, down to the single records that Kafka rejects. produce never
// returns errBatchTimeout for a single record, so a slow link causes no RejectedError.
func (s *stream) splitAndDeliver(ctx context.Context, l *lane, b *batch, refusal error) error {
	e := s.newEncoder()
	records, err := e.decode(b)
	if err != nil {
		return err
	} else if len(records) == 1 {
		l.skip()
		return s.reject(ctx, &RejectedError{Partition: s.number, Record: records[0], Err: refusal})
	}
	if smaller := int64(len(b.uncompressed) / 2); isTooLarge(refusal) && smaller < s.remote.maxBatch.Load() {
		s.remote.maxBatch.Store(smaller)
	}
	var halves [2][]*batch
	for i := range records {
		e.add(&halves[2*i/len(records)], &records[i], math.MaxInt)
	}
	queue := slices.Concat(halves[:]...)
	e.finish(queue)
	return s.deliver(ctx, l, queue)
}

// reject passes a rejected record to SetAside. It returns nil if forwarding can continue.
func (s *stream) reject(ctx context.Context, rejected *RejectedError) error {
	if s.SetAside == nil {
		return rejected
	}
	var failure error
	if err := s.callback(ctx, func() { failure = s.SetAside(rejected) }); err != nil {
		return err
	} else if failure != nil {
		return fmt.Errorf("%w; it could not be set aside: %w", rejected, failure)
	}
	s.Logger.Warn("a record was set aside", "topic", s.Topic, "error", rejected)
	return nil
}

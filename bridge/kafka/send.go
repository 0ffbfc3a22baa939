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
			if len(queue) == 0 {
				continue
			}
			senders.Go(func() {
				at, err := s.deliver(ctx, to, queue)
				mu.Lock()
				defer mu.Unlock()
				if err != nil && at < acked {
					acked, failure = at, err
				}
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

// deliver sends batches, in order, to Kafka's partition to. On failure, at is the local
// offset of the first record that was not delivered.
func (s *stream) deliver(ctx context.Context, to int, queue []*batch) (at int64, err error) {
	for _, b := range queue {
		at = b.offsets[0]
		err = s.remote.produce(ctx, to, b)
		if isRecordError(err) || errors.Is(err, errBatchTimeout) {
			at, err = s.splitAndDeliver(ctx, to, b, err)
		}
		if err != nil {
			return at, err
		}
		b.release()
	}
	return 0, nil
}

// splitAndDeliver halves a batch that was rejected or timed out, and delivers each half.
// It recurses through deliver, down to the single records that Kafka rejects. produce never
// returns errBatchTimeout for a single record, so a slow link causes no RejectedError.
func (s *stream) splitAndDeliver(ctx context.Context, to int, b *batch, refusal error) (at int64, err error) {
	e := s.newEncoder()
	records, err := e.decode(b)
	if err != nil {
		return b.offsets[0], err
	} else if len(records) == 1 {
		return b.offsets[0], s.reject(&RejectedError{Partition: s.number, Record: records[0], Err: refusal})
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
	return s.deliver(ctx, to, queue)
}

// reject passes a rejected record to SetAside. It returns nil if forwarding can continue.
func (s *stream) reject(rejected *RejectedError) (err error) {
	if s.SetAside == nil {
		return rejected
	}
	s.callback(func() { err = s.SetAside(rejected) })
	if err != nil {
		return fmt.Errorf("%w; it could not be set aside: %w", rejected, err)
	}
	s.Logger.Warn("a record was set aside", "topic", s.Topic, "error", rejected)
	return nil
}

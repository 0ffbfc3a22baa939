package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
)

// send delivers one window after another.
func (s *stream) send(ctx context.Context, windows <-chan window) error {
	for w := range windows {
		var (
			lanes   sync.WaitGroup
			mu      sync.Mutex
			reached = w.next
			failure error
		)
		// A lane that fails lets the others finish, so that the cursor stops at its record.
		for to, lane := range w.lanes {
			if len(lane) == 0 {
				continue
			}
			lanes.Go(func() {
				at, err := s.deliver(ctx, to, lane)
				mu.Lock()
				defer mu.Unlock()
				if err != nil && at < reached {
					reached, failure = at, err
				}
			})
		}
		lanes.Wait()
		if s.acked.Store(reached); failure != nil {
			return failure
		}
	}
	return nil
}

// deliver sends batches in order. If it fails, at is the first record that is not delivered.
func (s *stream) deliver(ctx context.Context, to int, lane []*batch) (at int64, err error) {
	for _, b := range lane {
		if at, err = b.offsets[0], s.remote.produce(ctx, to, b); blamesRecords(err) || errors.Is(err, errSlow) {
			at, err = s.narrow(ctx, to, b, err)
		}
		if err != nil {
			return at, err
		}
		b.release()
	}
	return 0, nil
}

// narrow delivers a refused batch in halves, down to the records that Kafka will not take alone.
// A lone record never gets errSlow, so a slow link rejects none.
func (s *stream) narrow(ctx context.Context, to int, b *batch, refusal error) (at int64, err error) {
	e := s.newEncoder()
	records, err := e.records(b)
	if err != nil {
		return b.offsets[0], err
	} else if len(records) == 1 {
		return b.offsets[0], s.reject(&RejectedError{Partition: s.number, Record: records[0], Err: refusal})
	}
	if smaller := int64(len(b.plain) / 2); isTooLarge(refusal) && smaller < s.remote.maxBatch.Load() {
		s.remote.maxBatch.Store(smaller)
	}
	var halves [2][]*batch
	for i := range records {
		e.add(&halves[2*i/len(records)], &records[i], math.MaxInt)
	}
	lane := slices.Concat(halves[:]...)
	e.seal(lane)
	return s.deliver(ctx, to, lane)
}

func (s *stream) reject(rejected *RejectedError) (err error) {
	if s.SetAside == nil {
		return rejected
	}
	if s.report(func() { err = s.SetAside(rejected) }); err != nil {
		return fmt.Errorf("%w; it could not be set aside: %w", rejected, err)
	}
	s.Logger.Warn("a record was set aside", "topic", s.Topic, "error", rejected)
	return nil
}

package topic

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seglog/seglog/retention"
)

// passPatience is how long Retain waits for one partition before it starts the next.
// A store that hangs takes minutes to fail, which must not add up over the partitions.
const passPatience = time.Second

// Retain makes one pass of upkeep over every partition of every topic, and adds up
// the results. One that fails stops no other, and one that is slow is overlapped by
// the next. It also deletes any objects that deleted topics left in a store. It makes
// a Dir a retention.Target:
//
//	go retention.Run(ctx, 0, onError, dir)
func (d *Dir) Retain(ctx context.Context) (total retention.Result, err error) {
	type pass struct {
		retention.Result
		err  error
		done chan struct{}
	}
	var passes []*pass
	names, err := d.Topics()
topics:
	for _, name := range names {
		t, openErr := d.Topic(name)
		if openErr != nil {
			if !errors.Is(openErr, ErrNotFound) {
				err = errors.Join(err, openErr)
			}
			continue
		}
		for _, p := range t.Partitions() {
			one := &pass{done: make(chan struct{})}
			passes = append(passes, one)
			go func() {
				defer close(one.done)
				if one.Result, one.err = p.Retain(ctx); ctx.Err() == nil && t.life.Err() != nil { // it was deleted meanwhile
					one.err = nil
				}
			}()
			select {
			case <-one.done:
			case <-time.After(passPatience):
			}
			if ctx.Err() != nil {
				break topics
			}
		}
	}
	for _, one := range passes {
		<-one.done
		total.Dropped, total.Bytes = append(total.Dropped, one.Dropped...), total.Bytes+one.Bytes
		total.Uploaded, total.Evicted = total.Uploaded+one.Uploaded, total.Evicted+one.Evicted
		err = errors.Join(err, one.err)
	}
	if ctx.Err() == nil && d.writable() == nil {
		err = errors.Join(err, d.Purge(ctx))
	}
	return total, err
}

// RetentionInterval is the shortest log.retention.check.interval.ms among the
// topics, which retention.Run follows when it has no interval of its own.
func (d *Dir) RetentionInterval() time.Duration {
	var intervals []time.Duration
	for _, t := range d.openTopics() {
		for _, p := range t.Partitions() {
			intervals = append(intervals, p.RetentionInterval())
		}
	}
	if len(intervals) == 0 {
		return retention.DefaultInterval
	}
	return slices.Min(intervals)
}

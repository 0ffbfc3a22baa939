package topic

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seglog/seglog/retention"
)

// retainOverlapAfter is how long Retain waits for one partition before it also starts
// the next. A request to a hung store takes minutes to fail, and those minutes must not
// add up over the partitions.
const retainOverlapAfter = time.Second

// Retain runs retention once on every partition of every topic, and adds up the
// results. A partition that fails does not stop the others. If one takes more than a
// second, the next starts beside it, so a policy that partitions share must be safe for
// concurrent use. Retain then calls Purge.
//
// With this method a Dir is a retention.Target:
//
//	go retention.Run(ctx, 0, onError, dir)
func (d *Dir) Retain(ctx context.Context) (total retention.Result, err error) {
	type partitionRun struct {
		retention.Result
		err  error
		done chan struct{}
	}
	var runs []*partitionRun
	names, err := d.Topics()
topics:
	for _, name := range names {
		t, openErr := d.Topic(name)
		if errors.Is(openErr, ErrNotFound) { // deleted since it was listed
			continue
		} else if openErr != nil {
			err = errors.Join(err, openErr)
			continue
		}
		for _, p := range t.Partitions() {
			run := &partitionRun{done: make(chan struct{})}
			runs = append(runs, run)
			go func() {
				defer close(run.done)
				run.Result, run.err = p.Retain(ctx)
				if ctx.Err() == nil && t.ctx.Err() != nil { // the topic was deleted or closed during the run
					run.err = nil
				}
			}()
			select {
			case <-run.done:
			case <-time.After(retainOverlapAfter):
			}
			if ctx.Err() != nil {
				break topics
			}
		}
	}
	for _, run := range runs {
		<-run.done
		total.Dropped = append(total.Dropped, run.Dropped...)
		total.Bytes += run.Bytes
		total.Uploaded += run.Uploaded
		total.Evicted += run.Evicted
		err = errors.Join(err, run.err)
	}
	if ctx.Err() == nil && d.writable() == nil {
		err = errors.Join(err, d.Purge(ctx))
	}
	return total, err
}

// RetentionInterval is the shortest log.retention.check.interval.ms among the open
// topics. retention.Run uses it when given no interval.
func (d *Dir) RetentionInterval() time.Duration {
	var intervals []time.Duration
	for _, t := range d.open.all() {
		for _, p := range t.Partitions() {
			intervals = append(intervals, p.RetentionInterval())
		}
	}
	if len(intervals) == 0 {
		return retention.DefaultInterval
	}
	return slices.Min(intervals)
}

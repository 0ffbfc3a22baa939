package topic

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/seglog/seglog/retention"
)

// retainOverlapAfter is how long Retain waits for one partition before it also starts
// the next. A request to a hung store takes minutes to fail, and those minutes must not
// add up over the partitions.
const retainOverlapAfter = time.Second

// Retain runs retention once on every partition of every topic, and adds up the
// results. A partition that fails, or whose policy panics, is an error that does not stop the
// others. If one takes more than a second, the next starts beside it, so a policy that
// partitions share must be safe for concurrent use. Retain then calls Purge.
//
// With this method a Dir is a retention.Target:
//
//	go retention.Run(ctx, 0, onError, dir)
func (d *Dir) Retain(ctx context.Context) (total retention.Result, err error) {
	type partitionRun struct {
		retention.Result
		err error
	}
	var runs []*partitionRun
	var running sync.WaitGroup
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
		for n := range t.state.Load().opened() {
			run := new(partitionRun)
			runs = append(runs, run)
			startAndWait(&running, retainOverlapAfter, func() {
				run.err = catch(func() error {
					p, err := t.Partition(n)
					if err == nil {
						run.Result, err = p.Retain(ctx)
					}
					return err
				})
				if ctx.Err() == nil && t.ctx.Err() != nil { // the topic was deleted or closed during the run
					run.err = nil
				}
			})
			if ctx.Err() != nil {
				break topics
			}
		}
	}
	running.Wait()
	for _, run := range runs {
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
	var shortest time.Duration
	for _, t := range d.open.all() {
		for _, p := range t.state.Load().opened() {
			interval := p.RetentionInterval()
			shortest = min(cmp.Or(shortest, interval), interval)
		}
	}
	return cmp.Or(shortest, retention.DefaultInterval)
}

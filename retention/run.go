package retention

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/pace"
)

// DefaultInterval is the default of log.retention.check.interval.ms.
const DefaultInterval = 5 * time.Minute

// Target is something to run retention on, such as a partition or a topic.Dir.
type Target interface {
	Retain(context.Context) (Result, error)
}

// Run calls Retain on each target in turn, at once and then at each interval, until ctx
// ends. If a target fails or panics, Run passes an error to onError, which may be nil, and
// goes on with the other targets.
//
// If every is not positive, the interval is the shortest that a target's
// RetentionInterval method gives, or else DefaultInterval. For a partition that is
// log.retention.check.interval.ms, and a change to the setting applies within a second.
func Run(ctx context.Context, every time.Duration, onError func(error), targets ...Target) {
	pacer := pace.New(time.Second, 6*time.Hour)
	for {
		began := time.Now()
		for _, target := range targets {
			if ctx.Err() != nil {
				return
			}
			err := retain(ctx, target)
			failed := err != nil && !errors.Is(err, ctx.Err())
			if failed && onError != nil {
				onError(err)
			}
		}
		if !wait(ctx, began, every, targets, pacer) {
			return
		}
	}
}

func retain(ctx context.Context, target Target) (err error) {
	defer errs.Recover("a retention run", &err)
	_, err = target.Retain(ctx)
	return err
}

// wait returns true when the next round is due, and false when ctx ends.
func wait(ctx context.Context, began time.Time, every time.Duration, targets []Target, pacer *pace.Pacer) bool {
	for ctx.Err() == nil {
		left := interval(every, targets) - time.Since(began)
		if left <= 0 {
			return true
		}
		if every <= 0 {
			left = min(left, pacer.Next()) // wake up to see whether a target's interval has changed
		}
		select {
		case <-ctx.Done():
		case <-time.After(left):
		}
	}
	return false
}

func interval(every time.Duration, targets []Target) time.Duration {
	if every > 0 {
		return every
	}
	var wanted []time.Duration
	for _, target := range targets {
		if t, ok := target.(interface{ RetentionInterval() time.Duration }); ok && t.RetentionInterval() > 0 {
			wanted = append(wanted, t.RetentionInterval())
		}
	}
	if len(wanted) == 0 {
		return DefaultInterval
	}
	return slices.Min(wanted)
}

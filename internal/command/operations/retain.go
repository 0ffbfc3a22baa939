package operations

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/errs"
	"github.com/seglog/seglog/internal/serving"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

// Retain runs retention once.
var Retain = Operation[RetainRequest, None, Retained]{"retain", retain}

// RetainRequest names some topics, or else stands for all.
type RetainRequest struct {
	Topics []string
	DryRun bool
	// HasTier means that the command opened the directory with a store, and InService that a service did.
	HasTier, InService bool
}

// Retained is what a run did, or would do.
type Retained struct {
	Dropped           []DropRow
	Bytes             int64
	Uploaded, Evicted int
	Compacted         []CompactedTopic
}

// DropRow is a dropped segment.
type DropRow struct {
	Topic     string           `json:"topic"`
	Partition int              `json:"partition"`
	Base      int64            `json:"base_offset"`
	Next      int64            `json:"next_offset"`
	Bytes     int64            `json:"bytes"`
	Reason    retention.Reason `json:"reason"`
}

// CompactedTopic is a compacted topic after a run.
type CompactedTopic struct {
	Name                     string
	DropsSegments            bool
	Bytes, DirtyBytes, Freed int64
}

func retain(ctx context.Context, d *topic.Dir, r RetainRequest, out Output[None]) (total Retained, err error) {
	run := (*partition.Partition).Retain
	if r.DryRun {
		run = (*partition.Partition).RetainDryRun
	}
	var reports []func() error
	err = inspect.EachReadable(d, r.Topics, func(t *topic.Topic) error {
		if r.HasTier && hasUntieredOwner(d, t) {
			out.notef("nothing is uploaded from the partitions of %s that its service has never tiered, as it could not read them back", t.Name())
		}
		before := sizeOf(t)
		for n, p := range inspect.Present(t) {
			if err := inspect.CheckRetentionConfigured(ctx, t, p); err != nil {
				return err
			}
			wait := startRetention(func() (retention.Result, error) { return run(p, ctx) })
			reports = append(reports, func() error {
				result, err := wait()
				total.add(t.Name(), n, result)
				return err
			})
		}
		if inspect.IsCompacted(t) {
			reports = append(reports, func() error {
				now := sizeOf(t)
				freed := before.Bytes - now.Bytes - (now.DroppedBytes - before.DroppedBytes)
				total.Compacted = append(total.Compacted, CompactedTopic{t.Name(), inspect.DropsSegments(t), now.Bytes, now.DirtyBytes, freed})
				return nil
			})
		}
		return nil
	})
	for _, report := range reports {
		err = errors.Join(err, report())
	}
	purgeDeletedTopics := len(r.Topics) == 0 && !r.DryRun && (r.HasTier || r.InService)
	if purgeDeletedTopics && ctx.Err() == nil {
		err = errors.Join(err, d.Purge(ctx))
	}
	return total, err
}

func (r *Retained) add(name string, n int, result retention.Result) {
	for _, d := range result.Dropped {
		r.Dropped = append(r.Dropped, DropRow{name, n, d.BaseOffset, d.NextOffset, d.Bytes, d.Reason})
	}
	r.Bytes, r.Uploaded, r.Evicted = r.Bytes+result.Bytes, r.Uploaded+result.Uploaded, r.Evicted+result.Evicted
}

func hasUntieredOwner(d *topic.Dir, t *topic.Topic) bool {
	path, err := serving.Dir(d).Path()
	return err == nil && t.Describe().Owned && inspect.AnyPartition(path, t, func(dir string) bool { return !inspect.HasStore(dir) })
}

// startRetention starts one partition's retention run, and waits for it a second at most,
// as topic.Dir.Retain does. If the store hangs, the partitions then time out together and
// not one after another. wait blocks until the run ends, and returns its result.
func startRetention(run func() (retention.Result, error)) (wait func() (retention.Result, error)) {
	wait = sync.OnceValues(func() (_ retention.Result, err error) {
		defer errs.Recover("a retention run", &err)
		return run()
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = wait()
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
	return wait
}

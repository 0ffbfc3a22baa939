package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// checkRetention fails if a setting that was left out would fall back to a default that keeps less
// than the last service did. Retention runs at once, so a forgotten FILE would delete records.
func (s *service) checkRetention(ctx context.Context, given map[string]string) (refusal error) {
	level, _ := settings.Parse(settings.Properties(given)) // configure has checked them
	withoutStore := &app{dir: s.dir, now: s.now}           // which may be down, or have yet to be created
	// Whatever cannot be read is for the writer's Open to report, or to repair.
	_ = withoutStore.withDir(reading, func(d *topic.Dir) error {
		return inspect.EachTopic(d, nil, func(t *topic.Topic) error {
			for _, p := range inspect.Present(t) {
				if refusal == nil {
					refusal = checkDefaults(ctx, t, p, level)
				}
			}
			return nil
		})
	})
	return refusal
}

func checkDefaults(ctx context.Context, t *topic.Topic, p *partition.Partition, given settings.Level) error {
	all, stored := p.Settings(), inspect.Values(p)
	fallsBack := func(key settings.Key) bool {
		_, isGiven := given[key]
		return !isGiven && (all[key].Source == partition.SourceOptions || all[key].Source == partition.SourceDefault)
	}
	refuse := func(had string) error {
		return fmt.Errorf("topic %s was last served with %s, and the default would drop records that this keeps; choose in FILE or with --config", t.Name(), had)
	}
	switch age := stored[settings.RetentionMs]; {
	case !stored.Deletes() && fallsBack(settings.CleanupPolicy):
		return refuse("cleanup.policy=compact")
	case !fallsBack(settings.RetentionMs):
		return nil
	case stored.Deletes() && (age < 0 || age > settings.Resolve()[settings.RetentionMs]):
		return refuse("retention.ms=" + all[settings.RetentionMs].Value)
	}
	if _, err := p.RetainDryRun(ctx); errors.Is(err, partition.ErrOwnerPolicy) {
		return fmt.Errorf("%w, as in retention.ms=-1", refuse("a retention policy in a service's code"))
	}
	return inspect.CheckRetentionConfigured(ctx, t, p)
}

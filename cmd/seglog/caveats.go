package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/internal/sidefile"
	"github.com/seglog/seglog/internal/vfs"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

// A command can succeed and still not do what the operator is after. This file finds those cases.

var (
	totalLimits        = []settings.Key{settings.RetentionMs, settings.RetentionBytes}
	localLimits        = []settings.Key{settings.LocalRetentionMs, settings.LocalRetentionBytes}
	compactionSettings = []settings.Key{settings.DeleteRetentionMs, settings.MinDirtyRatio, settings.MinCompactionLagMs, settings.MaxCompactionLagMs}
	// retentionSettings are the settings that take effect in a retention run.
	retentionSettings = slices.Concat(totalLimits, localLimits, compactionSettings, []settings.Key{settings.CleanupPolicy, settings.CheckIntervalMs})
)

// neverRunsRetention reports whether the partition in dir has a writer that has not run retention.
func neverRunsRetention(dir string) bool {
	lock := vfs.At(filepath.Join(dir, sidefile.LockName))
	held, _ := lock.Locked()
	return held && lock.LockNote() != sidefile.RetentionNote
}

// idleSettings returns a message for each reason why any of keys has no effect on t, which must be
// open read-only.
func (a *app) idleSettings(ctx context.Context, t *topic.Topic, keys []settings.Key) (messages []string) {
	// Each setting is named once, with the first reason that applies to it.
	explain := func(affected []settings.Key, applies func() bool, reason string) {
		var names []string
		for _, key := range affected {
			if slices.Contains(keys, key) {
				names = append(names, settings.Table[key].Name)
			}
		}
		if len(names) > 0 && applies() {
			messages = append(messages, fmt.Sprintf("nothing will come of %s %s", strings.Join(names, " or "), reason))
			keys = slices.DeleteFunc(slices.Clone(keys), func(key settings.Key) bool { return slices.Contains(affected, key) })
		}
	}
	hasPolicy := func() bool {
		return slices.ContainsFunc(inspect.PresentList(t), func(p *partition.Partition) bool {
			_, err := p.RetainDryRun(ctx)
			return errors.Is(err, partition.ErrOwnerPolicy)
		})
	}
	explain(totalLimits, func() bool { return !inspect.DropsSegments(t) }, "while cleanup.policy is compact, which drops no segment; compact,delete does")
	explain(compactionSettings, func() bool { return !inspect.IsCompacted(t) }, "until cleanup.policy has compact")
	explain(totalLimits, hasPolicy, "unless the service's own retention policy, which is in its code, includes retention.Configured")
	explain(retentionSettings, func() bool { return inspect.AnyPartition(a.dir, t, neverRunsRetention) },
		"until the service runs retention, which it has not done since it opened this topic; it must call retention.Run")
	explain(localLimits, func() bool { return !inspect.AnyPartition(a.dir, t, inspect.HasStore) }, "until retention runs with a cold store, which this topic has never had")
	return messages
}

// noteIdleSettings is for a command that shows keys as if they were in force.
func (a *app) noteIdleSettings(ctx context.Context, t *topic.Topic, keys []settings.Key) {
	for _, message := range a.idleSettings(ctx, t, keys) {
		a.note("%s", message)
	}
}

// noteActiveSegment warns of a limit that the active segment, which is never dropped, can exceed.
func (a *app) noteActiveSegment(t *topic.Topic, keys []settings.Key) {
	values := inspect.Values(inspect.PresentList(t)[0])
	for i, roll := range []settings.Key{settings.SegmentMs, settings.SegmentBytes} {
		limit := totalLimits[i]
		if slices.Contains(keys, limit) && values[limit] != settings.Off && values[limit] < values[roll] {
			a.note("records in the active segment stay until it rolls, so lower %s too if %s must hold for them", settings.Table[roll].Name, settings.Table[limit].Name)
		}
	}
}

// noteMovedKeys warns of compaction in a topic where a key's records may be in several partitions.
func (a *app) noteMovedKeys(t *topic.Topic) {
	if warning, applies := inspect.MovedKeysWarning(t); applies {
		a.note("%s", warning)
	}
}

// noteEvicted says that a copy of the partitions does not hold all their records.
func (a *app) noteEvicted(partitions ...*partition.Partition) {
	evicted := 0
	for _, p := range partitions {
		for _, s := range p.Segments() {
			if s.Tier == partition.TierCold {
				evicted++
			}
		}
	}
	if evicted > 0 {
		a.note("the copy lacks %s, which it reads from the store for as long as the original keeps them there", counted(evicted, "evicted segment"))
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/retention"
	"github.com/seglog/seglog/topic"
)

type dropRow struct {
	Topic     string           `json:"topic"`
	Partition int              `json:"partition"`
	Base      int64            `json:"base_offset"`
	Next      int64            `json:"next_offset"`
	Bytes     int64            `json:"bytes"`
	Reason    retention.Reason `json:"reason"`
}

func retainCommand(a *app) *cobra.Command {
	var dryRun bool
	c := leaf("retain [TOPIC...]", "Drop expired segments and compact, by the stored settings; with --tier, also upload and evict", 0, unlimited, func(ctx context.Context, names []string) error {
		need, retain, verb := writing, (*partition.Partition).Retain, "dropped"
		if dryRun {
			need, retain, verb = reading, (*partition.Partition).RetainDryRun, "would drop"
		}
		var rows []dropRow
		var total int64
		var uploaded, evicted int
		var compactions []string
		stop := a.progress(func() string { return "running retention" })
		err := a.withDir(need, func(d *topic.Dir) error {
			var reports []func() error
			failures := eachTopicIn(d, names, ifReadable(func(t *topic.Topic) error {
				untiered := func(dir string) bool { return !hasStore(dir) }
				if a.tier != "" && t.Describe().Owned && a.anyPartition(t, untiered) {
					a.note("nothing is uploaded from the partitions of %s that its service has never tiered, as it could not read them back", t.Name())
				}
				before := sizeOf(t)
				for n, p := range present(t) {
					if err := checkRetentionConfigured(ctx, t, p); err != nil {
						return err
					}
					wait := startRetention(func() (retention.Result, error) { return retain(p, ctx) })
					reports = append(reports, func() error {
						result, err := wait()
						for _, d := range result.Dropped {
							rows = append(rows, dropRow{t.Name(), n, d.BaseOffset, d.NextOffset, d.Bytes, d.Reason})
						}
						total, uploaded, evicted = total+result.Bytes, uploaded+result.Uploaded, evicted+result.Evicted
						return err
					})
				}
				if isCompacted(t) {
					reports = append(reports, func() error {
						compactions = append(compactions, describeCompaction(t, before, dryRun))
						return nil
					})
				}
				return nil
			}))
			for _, report := range reports {
				failures = errors.Join(failures, report())
			}
			return failures
		})
		purgeDeletedTopics := len(names) == 0 && !dryRun && a.tier != ""
		if purgeDeletedTopics && ctx.Err() == nil {
			err = errors.Join(err, a.withDir(writing, func(d *topic.Dir) error { return d.Purge(ctx) }))
		}
		stop()
		show(a, rows, "TOPIC\tPARTITION\tBASE\tNEXT\tSIZE\tREASON", func(r dropRow) []string {
			return []string{r.Topic, number(r.Partition), number(r.Base), number(r.Next), formatBytes(r.Bytes), string(r.Reason)}
		})
		_ = a.out.Flush() // so that the summary follows the table
		if err == nil || len(rows) > 0 {
			a.note("%s %s, %s", verb, counted(len(rows), "segment"), formatBytes(total))
		}
		if uploaded+evicted > 0 {
			a.note("uploaded %s, and evicted %d", counted(uploaded, "segment"), evicted)
		}
		for _, message := range compactions {
			a.note("%s", message)
		}
		return err
	})
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be dropped; works beside a running service")
	return c
}

// describeCompaction says what a retention run has done, or would do, for a compacted topic.
func describeCompaction(t *topic.Topic, before topicSize, dryRun bool) string {
	message, now := "topic "+t.Name()+" is compacted", sizeOf(t)
	if !dropsSegments(t) {
		message += ", and drops no segment by age or size"
	}
	dropped := now.DroppedBytes - before.DroppedBytes
	if freed := before.Bytes - now.Bytes - dropped; freed > 0 && !dryRun {
		message += "; compaction freed " + formatBytes(freed)
	}
	if now.DirtyBytes > 0 {
		message += fmt.Sprintf("; %s of its %s is dirty, which retain compacts once that is due, and seglog compact at once",
			formatBytes(now.DirtyBytes), formatBytes(now.Bytes))
	}
	return message
}

// startRetention starts one partition's retention run, and waits for it a second at most,
// as topic.Dir.Retain does. If the store hangs, the partitions then time out together and
// not one after another. wait blocks until the run ends, and returns its result.
func startRetention(run func() (retention.Result, error)) (wait func() (retention.Result, error)) {
	wait, done := sync.OnceValues(run), make(chan struct{})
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

// checkRetentionConfigured returns an error if a retention run would drop segments by the
// default retention.ms, and no service has stored its settings for the topic. The real
// limit may then be longer: a Kafka broker keeps its settings outside the log directory,
// and a service stores its own only when it opens the topic.
func checkRetentionConfigured(ctx context.Context, t *topic.Topic, p *partition.Partition) error {
	all := p.Settings()
	hasServiceSettings := slices.ContainsFunc(all, func(s partition.Setting) bool { return s.Source == partition.SourceOptions })
	if hasServiceSettings || all[settings.RetentionMs].Source != partition.SourceDefault {
		return nil
	}
	due, _ := p.RetainDryRun(ctx) // the real run reports any error
	dropsByAge := slices.ContainsFunc(due.Dropped, func(d retention.Drop) bool { return d.Reason == retention.ByAge })
	if !dropsByAge || t.Describe().Owned {
		return nil
	}
	return fmt.Errorf("no service has stored its settings for topic %s, and the default would drop what is over 7 days old; "+
		"choose with: seglog configs alter %[1]s --add-config retention.ms=7d (or -1, for no limit)", t.Name())
}

package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
)

func retainCommand(a *app) *cobra.Command {
	var dryRun bool
	c := leaf("retain [TOPIC...]", "Drop expired segments and compact, by the stored settings; with --tier, also upload and evict", 0, unlimited, func(ctx context.Context, names []string) error {
		need, verb := writing, "dropped"
		if dryRun {
			need, verb = previewing, "would drop"
		}
		var result operations.Retained
		stop := a.progress(func() string { return "running retention" })
		err := a.withTarget(need, func(on operations.Target) (err error) {
			request := operations.RetainRequest{Topics: names, DryRun: dryRun, HasTier: on.Dir != nil && a.tier != "", InService: on.Dir == nil}
			result, err = operations.Retain.Call(ctx, on, request, notes(a))
			return err
		})
		stop()
		show(a, result.Dropped, "TOPIC\tPARTITION\tBASE\tNEXT\tSIZE\tREASON", func(r operations.DropRow) []string {
			return []string{r.Topic, number(r.Partition), number(r.Base), number(r.Next), formatBytes(r.Bytes), string(r.Reason)}
		})
		_ = a.out.Flush() // so that the summary follows the table
		if err == nil || len(result.Dropped) > 0 {
			a.note("%s %s, %s", verb, counted(len(result.Dropped), "segment"), formatBytes(result.Bytes))
		}
		if result.Uploaded+result.Evicted > 0 {
			a.note("uploaded %s, and evicted %d", counted(result.Uploaded, "segment"), result.Evicted)
		}
		for _, t := range result.Compacted {
			a.note("%s", describeCompaction(t, dryRun))
		}
		return err
	})
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be dropped")
	return c
}

// describeCompaction says what a retention run has done, or would do, for a compacted topic.
func describeCompaction(t operations.CompactedTopic, dryRun bool) string {
	message := "topic " + t.Name + " is compacted"
	if !t.DropsSegments {
		message += ", and drops no segment by age or size"
	}
	if t.Freed > 0 && !dryRun {
		message += "; compaction freed " + formatBytes(t.Freed)
	}
	if t.DirtyBytes > 0 {
		message += fmt.Sprintf("; %s of its %s is dirty, which retain compacts once that is due, and seglog compact at once",
			formatBytes(t.DirtyBytes), formatBytes(t.Bytes))
	}
	return message
}

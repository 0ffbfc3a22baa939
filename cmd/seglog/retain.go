package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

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
	c := leaf("retain [TOPIC...]", "Drop expired segments, by the owner's stored settings", 0, many, func(ctx context.Context, names []string) error {
		need, pass, verb := writing, (*partition.Partition).Retain, "dropped"
		if dryRun {
			need, pass, verb = reading, (*partition.Partition).RetainDryRun, "would drop"
		}
		var rows []dropRow
		var total int64
		stop := a.progress(func() string { return "running retention" })
		err := a.eachTopic(need, names, func(t *topic.Topic) (failures error) {
			for n, p := range t.Partitions() {
				result, err := pass(p, ctx)
				for _, d := range result.Dropped {
					rows = append(rows, dropRow{t.Name(), n, d.BaseOffset, d.NextOffset, d.Bytes, d.Reason})
				}
				total, failures = total+result.Bytes, errors.Join(failures, err)
			}
			return failures
		})
		stop()
		show(a, rows, "TOPIC\tPARTITION\tBASE\tNEXT\tSIZE\tREASON", func(r dropRow) []string {
			return []string{r.Topic, number(r.Partition), number(r.Base), number(r.Next), formatBytes(r.Bytes), string(r.Reason)}
		})
		if _ = a.out.Flush(); err == nil || len(rows) > 0 {
			a.note("%s %s, %s", verb, counted(len(rows), "segment"), formatBytes(total))
		}
		return err
	})
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would go; works beside a running service")
	return c
}

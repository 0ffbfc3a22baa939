package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/operations"
)

func compactCommand(a *app) *cobra.Command {
	var dryRun bool
	c := leaf("compact [TOPIC...]", "Remove superseded records and expired tombstones from compacted topics, now", 0, unlimited, func(ctx context.Context, names []string) error {
		need := writing
		if dryRun {
			need = reading
		}
		rows, err := callWithProgress(ctx, a, need, operations.Compact, operations.CompactRequest{Topics: names, DryRun: dryRun}, func(c operations.Compacting) string {
			return fmt.Sprintf("compacting %s: freed %s of %s", c.Topic, formatBytes(c.Freed), formatBytes(c.Before))
		})
		a.showCompactions(rows, dryRun)
		if err == nil && len(rows) == 0 {
			a.note("no topic has compact in its cleanup.policy")
		}
		return err
	})
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only show how much has yet to be compacted")
	return c
}

func (a *app) showCompactions(rows []operations.CompactedRow, dryRun bool) {
	if dryRun {
		show(a, rows, "TOPIC\tPARTITION\tSIZE\tUNCOMPACTED", func(r operations.CompactedRow) []string {
			return []string{r.Topic, number(r.Partition), formatBytes(r.Bytes), formatBytes(r.Dirty)}
		})
		return
	}
	show(a, rows, "TOPIC\tPARTITION\tREMOVED\tFREED\tSIZE\tUNCOMPACTED", func(r operations.CompactedRow) []string {
		return []string{r.Topic, number(r.Partition), number(r.Removed), formatBytes(r.Freed), formatBytes(r.Bytes), formatBytes(r.Dirty)}
	})
	_ = a.out.Flush() // so that the summary follows the table
	var removed, freed int64
	for _, r := range rows {
		removed, freed = removed+r.Removed, freed+r.Freed
	}
	if len(rows) > 0 {
		a.note("removed %s, and freed %s", counted(removed, "record"), formatBytes(max(freed, 0)))
	}
}

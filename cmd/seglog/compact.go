package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

type compactionRow struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Removed   int64  `json:"removed_records"`
	Freed     int64  `json:"freed_bytes"`
	// Bytes and Dirty are from after the compaction. Dirty includes the active segment.
	Bytes int64 `json:"bytes"`
	Dirty int64 `json:"uncompacted_bytes"`
}

func compactCommand(a *app) *cobra.Command {
	var dryRun bool
	c := leaf("compact [TOPIC...]", "Remove superseded records and expired tombstones from compacted topics, now", 0, unlimited, func(ctx context.Context, names []string) error {
		need := writing
		if dryRun {
			need = reading
		}
		var rows []compactionRow
		err := a.eachTopic(need, names, func(t *topic.Topic) error {
			if len(names) == 0 && !isCompacted(t) {
				return nil
			}
			a.noteMovedKeys(t)
			before := sizeOf(t).Bytes
			defer a.progress(func() string {
				freed := max(before-sizeOf(t).Bytes, 0)
				return fmt.Sprintf("compacting %s: freed %s of %s", t.Name(), formatBytes(freed), formatBytes(before))
			})()
			more, err := compactTopic(ctx, t, dryRun)
			rows = append(rows, more...)
			return err
		})
		a.showCompactions(rows, dryRun)
		if err == nil && len(rows) == 0 {
			a.note("no topic has compact in its cleanup.policy")
		}
		return err
	})
	c.Flags().BoolVar(&dryRun, "dry-run", false, "only show how much has yet to be compacted; works beside a running service")
	return c
}

func (a *app) showCompactions(rows []compactionRow, dryRun bool) {
	if dryRun {
		show(a, rows, "TOPIC\tPARTITION\tSIZE\tUNCOMPACTED", func(r compactionRow) []string {
			return []string{r.Topic, number(r.Partition), formatBytes(r.Bytes), formatBytes(r.Dirty)}
		})
		return
	}
	show(a, rows, "TOPIC\tPARTITION\tREMOVED\tFREED\tSIZE\tUNCOMPACTED", func(r compactionRow) []string {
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

// compactTopic has a row for each partition, even if some fail.
func compactTopic(ctx context.Context, t *topic.Topic, dryRun bool) (rows []compactionRow, err error) {
	if !isCompacted(t) {
		return nil, fmt.Errorf("topic %s has cleanup.policy=delete, and compaction removes records for good; "+
			"allow it with: seglog configs alter %[1]s --add-config cleanup.policy=compact", t.Name())
	}
	var results []partition.Compaction
	if !dryRun {
		results, err = t.Compact(ctx)
	}
	for n, p := range present(t) {
		stats, segments := p.Stats(), p.Segments()
		row := compactionRow{Topic: t.Name(), Partition: n, Bytes: stats.Bytes, Dirty: stats.DirtyBytes + segments[len(segments)-1].Bytes}
		if n < len(results) {
			row.Removed, row.Freed = results[n].RemovedRecords, results[n].FreedBytes
		}
		rows = append(rows, row)
	}
	return rows, err
}

// topicSize is some of the Stats of a topic's partitions, added up.
type topicSize struct{ Bytes, DirtyBytes, DroppedBytes int64 }

func sizeOf(t *topic.Topic) (sum topicSize) {
	for _, p := range present(t) {
		s := p.Stats()
		sum = topicSize{sum.Bytes + s.Bytes, sum.DirtyBytes + s.DirtyBytes, sum.DroppedBytes + s.DroppedBytes}
	}
	return sum
}

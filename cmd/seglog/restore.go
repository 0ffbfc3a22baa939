package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

func restoreCommand(a *app) *cobra.Command {
	return leaf("restore [TOPIC | PARTITION DESTINATION]", "Restore a topic or a partition from --tier alone, or list what --tier holds", 0, 2, a.restore)
}

const restoreCaveat = "records that were never uploaded are gone, and their offsets will be given out again; " +
	"the others stay in the store, and were not read: check them with seglog verify"

type manifestRow struct {
	Name     string   `json:"name"`
	Start    int64    `json:"start_offset"`
	End      int64    `json:"end_offset"`
	Segments int      `json:"segments"`
	Bytes    int64    `json:"bytes"`
	Time     nullable `json:"time"`
}

func (a *app) restore(ctx context.Context, args []string) error {
	store, err := a.existingStore()
	if err != nil {
		return err
	}
	switch len(args) {
	case 1:
		return a.withDir(creating, func(d *topic.Dir) error {
			t, err := d.Restore(ctx, args[0])
			if err != nil {
				return err
			}
			for n, p := range t.Partitions() {
				a.note("restored %s-%d: it starts at offset %d, and the next is %d", t.Name(), n, p.StartOffset(), p.EndOffset())
			}
			a.note(restoreCaveat)
			return nil
		})
	case 2:
		restored, err := partition.Restore(ctx, store, args[0], args[1])
		if err == nil {
			a.note("restored %s: it starts at offset %d, and the next is %d", args[1], restored.StartOffset, restored.EndOffset)
			a.note(restoreCaveat)
		}
		return err
	}
	archives, err := partition.Archives(ctx, store, "")
	var rows []manifestRow
	for _, r := range archives {
		rows = append(rows, manifestRow{r.Name, r.StartOffset, r.EndOffset, r.Segments, r.Bytes, nullable(formatTime(r.Time))})
	}
	show(a, rows, "PARTITION\tSTART\tEND\tSEGMENTS\tSIZE\tAS OF", func(r manifestRow) []string {
		return []string{r.Name, number(r.Start), number(r.End), number(r.Segments), formatBytes(r.Bytes), string(r.Time)}
	})
	return err
}

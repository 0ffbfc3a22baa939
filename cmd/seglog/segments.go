package main

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/seglog/seglog/internal/command/inspect"
	"github.com/seglog/seglog/internal/settings"
	"github.com/seglog/seglog/partition"
	"github.com/seglog/seglog/topic"
)

type segmentRow struct {
	Partition int      `json:"partition"`
	Base      int64    `json:"base_offset"`
	Next      int64    `json:"next_offset"`
	Bytes     int64    `json:"bytes"`
	Active    bool     `json:"active"`
	Tier      string   `json:"tier"`
	Time      nullable `json:"time"` // the segment's age counts from this time
	Expiry    string   `json:"expiry"`
	ExpiresAt nullable `json:"expires_at"`
	Reason    nullable `json:"reason"` // why it is due

	age, expires string // table cells, which are not in the JSON
}

func segmentsCommand(a *app) *cobra.Command {
	var only option[int]
	c := leaf("segments TOPIC", "Show each segment's tier, size and age, and when it will expire", 1, 1, func(ctx context.Context, args []string) error {
		return a.withTopic(reading, args[0], func(t *topic.Topic) error {
			if _, err := t.Partition(only.value); err != nil && only.given {
				return err
			}
			var rows []segmentRow
			for n, p := range inspect.Present(t) {
				if !only.given || n == only.value {
					rows = append(rows, a.describeSegments(ctx, t, n, p)...)
				}
			}
			largest := int64(1)
			for _, r := range rows {
				largest = max(largest, r.Bytes)
			}
			show(a, rows, "PARTITION\tBASE\tNEXT\tTIER\tAGE\tEXPIRES\tSIZE", func(r segmentRow) []string {
				const width = 20
				bar := strings.Repeat("█", int((r.Bytes*width+largest-1)/largest))
				return []string{number(r.Partition), number(r.Base), number(r.Next), r.Tier, r.age, r.expires, formatBytes(r.Bytes), bar}
			})
			if inspect.AnyPartition(a.dir, t, neverRunsRetention) {
				a.note("nothing expires until the service runs retention, which it has not done since it opened this topic")
			}
			return ctx.Err()
		})
	})
	only.add(c, "partition", "N", atLeast(0), "only this partition")
	return c
}

func (a *app) describeSegments(ctx context.Context, t *topic.Topic, n int, p *partition.Partition) (rows []segmentRow) {
	due, err := p.RetainDryRun(ctx)
	err = cmp.Or(err, inspect.CheckRetentionConfigured(ctx, t, p))
	if err != nil {
		due.Dropped = nil
		a.note("expiry is unknown: %v", err)
	}
	reasons := map[int64]string{}
	for _, d := range due.Dropped {
		reasons[d.BaseOffset] = string(d.Reason)
	}
	now, values := a.now(), inspect.Values(p)
	maxAge := values.Duration(settings.RetentionMs)
	var expiry time.Time // retention drops from the front, so no segment expires before an earlier one
	for _, s := range p.Segments() {
		row := segmentRow{Partition: n, Base: s.BaseOffset, Next: s.NextOffset, Bytes: s.Bytes, Active: s.Active, Tier: string(s.Tier), age: "-"}
		if s.Bytes > 0 {
			row.Time, row.age = nullable(formatTime(s.Time())), formatDuration(now.Sub(s.Time()))
		}
		if own := s.Time().Add(maxAge); own.After(expiry) && reasons[s.BaseOffset] == "" {
			expiry = own
		}
		switch {
		case reasons[s.BaseOffset] != "":
			row.Expiry, row.Reason, row.expires = "due", nullable(reasons[s.BaseOffset]), "next pass, by "+reasons[s.BaseOffset]
		case s.Active:
			row.Expiry, row.expires = "active", "not while active"
		case !values.Deletes():
			row.Expiry, row.expires = "never", "never (compacted)"
		case err != nil:
			row.Expiry, row.expires = "unknown", "unknown"
		case maxAge >= 0 && maxAge < math.MaxInt64:
			row.Expiry, row.ExpiresAt, row.expires = "age", nullable(formatTime(expiry)), "in "+formatDuration(expiry.Sub(now))
		case values[settings.RetentionBytes] != settings.Off:
			row.Expiry, row.expires = "size", "by size only"
		default:
			row.Expiry, row.expires = "never", "never"
		}
		rows = append(rows, row)
	}
	return rows
}
